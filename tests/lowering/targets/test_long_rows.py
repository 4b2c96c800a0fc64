"""Plain kernels and lone products, at sizes that take several tiles and end within one."""

import numpy as np
import pytest

import xeflash
from linalg_writer import Writer
from runtime.tiny_kernels import device_for
from xeflash_runtime.dtypes import numpy_dtype

DEVICES = ["host", "opencl:cpu"]


def integers(*shape, dtype="f32"):
    """Their sums are exact in any order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(numpy_dtype(dtype))


@pytest.mark.parametrize("device", DEVICES)
def test_rows_of_any_length(device):
    w = Writer()
    x, y = w.argument("m", "n"), w.argument("n")
    scaled = w.generic("ij,j->ij", lambda a, b: a * b, x, y)
    text = w.finish(scaled, w.reduce("add", x, 0), w.reduce("max", x))
    program = xeflash.compile(text, device=device_for(device))
    for length in (1, 63, 64, 65, 1024, 2500):
        x, y = integers(5, length), integers(length)
        x[3, -1] = np.nan
        for got, wanted in zip(program(x, y), (x * y, x.sum(0), x.max(1)), strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("device", DEVICES)
def test_a_row_that_is_padded_on_both_sides(device):
    w = Writer()
    x, two = w.argument(3, 700), w.constant(2)
    pad = f"""tensor.pad {x.name} low[1, 90] high[0, 211] {{
        ^bb0(%i: index, %j: index): tensor.yield {two.name} : f32 }} : {x.type} to {{type}}"""
    text = w.finish(w.each(lambda x: x + 1, w.raw(pad, (4, 1001))))
    x = integers(3, 700)
    wanted = np.pad(x, ((1, 0), (90, 211)), constant_values=2) + 1
    np.testing.assert_array_equal(xeflash.compile(text, device=device_for(device))(x), wanted)


@pytest.mark.parametrize("device", [*DEVICES, "sim:xe2", "ptx"])
def test_a_sum_over_two_long_axes_is_shared_out(device):
    w = Writer()
    text = w.finish(w.generic("bij->b", lambda x, total: total + x, w.argument(2, 70, 300)))
    program, x = xeflash.compile(text, device=device_for(device)), integers(2, 70, 300)
    assert program.plan(x)[0].groups[0] > 2
    np.testing.assert_array_equal(program(x), x.sum((1, 2)))


def test_a_sum_over_pairs_of_rows_stores_no_pairs():
    w = Writer()
    a, b = w.argument(300, 64), w.argument(200, 64)
    text = w.finish(w.generic("id,jd->i", lambda x, y, total: total + x.max(y), a, b))
    program, x, y = xeflash.compile(text, device="host"), integers(300, 64), -integers(200, 64)
    assert max(each.workspace for each in program.plan(x, y)) < x.nbytes
    np.testing.assert_array_equal(program(x, y), np.maximum(x[:, None], y).sum((1, 2)))


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(("rows", "depth"), [(401, 270), (401, 271), (3, 1300)])
def test_a_product_reads_nothing_beside_its_operands(rows, depth, dtype):
    w = Writer()
    a, b = (w.argument(n, depth, dtype=dtype) for n in (rows, 70))
    program = xeflash.compile(w.finish(w.contract("ik,jk->ij", a, b, dtype="f32")), device="host")
    a, b = (np.full((n + 9, depth + 9), np.nan, numpy_dtype(dtype))[:n, :depth] for n in (rows, 70))
    a[...], b[...] = integers(rows, depth), integers(70, depth)
    np.testing.assert_array_equal(program(a, b), a.astype("f4") @ b.astype("f4").T)
