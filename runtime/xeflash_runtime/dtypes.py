"""The artifact format's element types in NumPy."""

import functools
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xeflash_runtime.artifact import ITEM_SIZES, Error

HostArray: TypeAlias = NDArray[Any]

# The types that NumPy itself lacks, with their names in ml_dtypes and in PyTorch.
ML_DTYPES = {"bf16": "bfloat16", "f8e4m3fn": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}


@functools.cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype in ML_DTYPES:
        import ml_dtypes  # Slow to import.

        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, ML_DTYPES[dtype]))
        return found
    return np.dtype(bool if dtype == "i1" else f"{dtype[0]}{ITEM_SIZES[dtype]}")


def host_array(name: str, value: object) -> HostArray:
    if _is_traced(value):
        raise Error(
            f"{name} is a tensor that PyTorch is tracing or transforming, "
            "but this call is not one of its operators"
        )
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{name} cannot be read as a NumPy array: {error}") from None
    if array.dtype.kind in "OSU":
        raise Error(f"{name} must be an array of numbers, not {type(value).__name__}")
    return array


def _is_traced(value: object) -> bool:
    """A functional tensor's memory is not its data, and a tracer takes a result for a constant."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, getattr(torch, "Tensor", ())):
        return False
    has_proxies = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    return bool(has_proxies or torch._C._is_tracing() or torch._is_functional_tensor(value))


def is_dtype(actual: np.dtype[Any], dtype: str) -> bool:
    """Whether an array of `actual` can stand for `dtype`. MLIR's integers have no sign."""
    expected = numpy_dtype(dtype)
    if actual.kind == "u":
        return expected.kind == "i" and actual.itemsize == expected.itemsize
    return actual == expected
