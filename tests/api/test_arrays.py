"""Each kind of array goes in without a copy, and results come back in the same kind."""

import numpy as np
import pytest

import xeflash
from api.reference import assert_close, inputs, reference
from runtime.tiny_kernels import device_for
from xeflash.frontend.arrays import adopt
from xeflash_runtime.resident import DeviceArray, to_device


class Exported:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def test_dlpack(one_device):
    q, k, v = inputs()
    assert np.shares_memory(adopt("q", Exported(q[:, ::2])), q)
    actual = xeflash.attention(*map(Exported, (q, k, v)), device=one_device)
    assert_close(actual, reference(q, k, v)[0])


@pytest.mark.parametrize("spec", ["opencl:cpu", "sim:xe2"])
def test_a_cache_that_stays_on_the_device(spec):
    q, k, v = inputs(queries=1)
    there = [to_device(x, device_for(spec)) for x in (q, k, v)]
    there[1][:, :, 50] = k[:, :, 50] = 2
    out = xeflash.attention(there[0], there[1][:, :, :51], there[2][:, :, :51])
    assert isinstance(out, DeviceArray) and out.device == there[0].device
    assert_close(out.numpy(), reference(q, k[:, :, :51], v[:, :, :51])[0])
    with pytest.raises(xeflash.Error, match="out overlaps k"):
        xeflash.attention(*there, out=there[1].reshape(2, 4, 45, 16)[:, :, :1])
    with pytest.raises(xeflash.Error, match="q is on"):
        xeflash.attention(*there, device="sim:cpu")


def test_strided_dpnp_arrays(dpnp):
    q, k, v = inputs(queries=140)
    there = [dpnp.asarray(x, device="cpu") for x in (q, k, v)]
    views = there[0][:, :, ::2], there[1][:, ::-1], there[2] * 2
    interface = there[0].__sycl_usm_array_interface__
    assert adopt("q", views[0]).storage.address == interface["data"][0]

    lengths = dpnp.asarray([90, 31], device="cpu")
    results = xeflash.attention(*views, kv_lengths=lengths, return_lse=True)
    wanted = reference(q[:, :, ::2], k[:, ::-1], v * 2, kv_lengths=[90, 31])
    for actual, expected in zip(results, wanted, strict=True):
        assert isinstance(actual, dpnp.ndarray) and actual.sycl_queue == there[0].sycl_queue
        assert_close(dpnp.asnumpy(actual), expected)
