"""Every elementwise operation and conversion in C gives what the interpreter does."""

from dataclasses import replace

import numpy as np
import pytest

from opencl_devices import pocl
from xeflash_lowering.interpreter import interpret
from xeflash_lowering.ir.dtypes import BF16, F16, F32, F64, I1, I8, I64
from xeflash_lowering.ir.expr import Axis, Tensor, as_index
from xeflash_lowering.ir.program import Compute, Function, Store
from xeflash_lowering.ir.scalar import cast, op
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.targets.registry import TARGETS
from xeflash_runtime.program import Program

LOGIC = ["and", "or", "xor"]
NUMBERS = ["add", "sub", "mul", "max", "min", "eq", "lt", "le"]
INTEGERS = [*NUMBERS, *LOGIC, "floordiv", "truncdiv", "divu", "ltu"]
FLOATS = [*NUMBERS, "div", "fmod", "maxnum", "minnum", "copysign"]


def expressions(a, b):
    dtype = a.dtype
    if dtype is I1:
        return [*(op(name, a, b) for name in LOGIC), ~a, cast(a, F16), cast(a, I8)]
    results = [op(name, a, b) for name in (FLOATS if dtype.is_float else INTEGERS)]
    results += [-a, op("abs", a)]
    if dtype.is_float:
        results += [op(name, a) for name in ("floor", "ceil", "trunc", "roundeven")]
        return results + [cast(a, other) for other in (F16, BF16, F32, F64) if other is not dtype]
    results += [~a, *(op(name, a, b & 7) for name in ("shl", "shr", "shru"))]
    others = (other for other in (I8, I64, F32) if other is not dtype)
    return results + [cast(a, other, name) for other in others for name in ("cast", "castu")]


def values(dtype):
    if dtype.is_float:
        return np.array([-2.5, 0.375, 3, 1.5, -np.inf, np.nan], "f4").astype(dtype.numpy)
    if dtype is I1:
        return np.array([False, True])
    limits = np.iinfo(dtype.numpy)
    return np.array([limits.min + 1, -7, -1, 2, 5, limits.max], dtype.numpy)


@pytest.mark.parametrize("dtype", [I1, I8, I64, BF16, F32], ids=str)
def test_operations(dtype):
    inputs = [each.ravel() for each in np.meshgrid(values(dtype), values(dtype))]
    i, shape = Axis("i", len(inputs[0])), (as_index(len(inputs[0])),)
    a, b = Tensor("a", dtype, shape), Tensor("b", dtype, shape)
    stores = [Store(Tensor("r", x.dtype, shape), (i,), x) for x in expressions(a[i], b[i])]
    function = Function(
        "f", (a, b), (Compute((i,), tuple(stores)),), tuple(s.tensor for s in stores)
    )
    compilation = Compilation(replace(function, fused=True), TARGETS["xe-lp"])  # one kernel
    results = Program(compilation.artifact_with_source, pocl("xe-lp"))(*inputs)
    for store, got, wanted in zip(stores, results, interpret(function, inputs), strict=True):
        if got.dtype.kind in "ib":
            np.testing.assert_array_equal(got, wanted, str(store.value))
        else:
            got, wanted = got.astype("f8"), wanted.astype("f8")
            np.testing.assert_allclose(got, wanted, rtol=1e-6, err_msg=str(store.value))
