"""A process that calls xeflash for a long time, or asks it for more than there is."""

import gc
import resource
import sys

import numpy as np
import pytest

import xeflash
from linalg_writer import Writer, attention
from runtime.tiny_kernels import device_for


def leaked(call, count):
    """Python objects and resident bytes that `count` calls add, after a tenth as many."""

    def usage():
        gc.collect()
        with open("/proc/self/statm") as status:
            pages = int(status.read().split()[1])
        return np.array([sys.getallocatedblocks(), pages * resource.getpagesize()])

    for number in range(count // 10):
        call(number)
    before = usage()
    for number in range(count):
        call(number)
    return usage() - before


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("spec", "count"), [("host", 100_000), ("opencl:cpu", 5000)])
@pytest.mark.parametrize("interface", ["attention", "compile"])
def test_many_calls_leak_nothing(interface, spec, count):
    device, x = device_for(spec), np.ones((1, 40, 16), "f4")
    if interface == "compile":
        call = xeflash.compile(attention(1, "keys", 16, batch=(1,)), device=device)
    else:

        def call(*arrays):
            return xeflash.attention(*arrays, device=device)

    objects, nbytes = leaked(lambda n: call(x[:, :1], *[x[:, : 20 + n % 20]] * 2), count)
    assert objects < count / 20 and nbytes < 2**20


@pytest.mark.parametrize("spec", ["host", "opencl:cpu", "sim:xe2"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"], ids=["result", "copy"])
def test_an_allocation_that_cannot_fit_is_an_error(spec, dtype):
    device, w = device_for(spec), Writer()
    program = xeflash.compile(w.finish(w.each(lambda x: x + x, w.argument("m", "n"))), None, device)
    with pytest.raises(xeflash.Error, match=r"(needs|cannot allocate) [\d,]{20,} bytes"):
        program(np.broadcast_to(np.ones((), dtype), (2**28, 2**28)))
    assert program(np.ones((1, 1), dtype)) == 2


@pytest.mark.parametrize("dtype", ["<f4", ">f4"], ids=["result", "copy"])
def test_attention_that_cannot_fit_is_an_error(dtype):
    x = np.broadcast_to(np.ones((), dtype), (2**24, 1, 2**28, 16))
    with pytest.raises(xeflash.Error, match=r"(needs|cannot allocate) [\d,]{20,} bytes"):
        xeflash.attention(x, x, x, device="host")
