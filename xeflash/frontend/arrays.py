"""The caller's kinds of array: how each reaches the runtime without a copy, and comes back."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xeflash_runtime.artifact import Error
from xeflash_runtime.dtypes import HostArray, numpy_dtype

Array: TypeAlias = Any

_NAMES = {"bool": "i1", "float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
_NAMES |= {f"{sign}int{n}": f"{sign or 'i'}{n}" for sign in ("", "u") for n in (8, 16, 32, 64)}
# Deciding whether strided views meet is NP-complete. Past this effort, assume that they do.
_OVERLAP_EFFORT: Any = 100_000


def is_tensor(value: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, type)


def adopt(name: str, value: object) -> Array:
    """A view of `value` that the runtime takes."""
    if is_tensor(value):
        return _from_tensor(name, value)
    if isinstance(value, np.ma.MaskedArray):
        raise Error(f"{name} is a masked array, whose mask would be ignored")
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)  # type: ignore[arg-type]
        if name == "out" and not is_array(value):
            raise TypeError(f"it is a {type(value).__name__}")
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise Error(f"{name} cannot be used as an array: {error}") from None


def _from_tensor(name: str, tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Error(
            f"{name} requires a gradient, but xeflash has no backward pass yet"
            "\nnote: call it under torch.no_grad(), or detach the tensor"
        )
    try:
        if tensor.dtype is torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(numpy_dtype("bf16"))
        return tensor.numpy()
    except (TypeError, RuntimeError) as error:
        raise Error(f"{name} cannot be used as an array: {error}") from None


def _to_tensor(array: HostArray) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.kind == "f":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


def restorer(like: Any) -> Callable[[Array], Any] | None:
    """What turns a result into the kind of array that `like` is, if anything is needed."""
    if is_tensor(like):
        return _to_tensor
    if hasattr(like, "__array_namespace__") and not isinstance(like, np.ndarray):
        restore: Callable[[Array], Any] = like.__array_namespace__().asarray
        return restore
    return None


def on_host(name: str, value: object) -> HostArray:
    array: HostArray = adopt(name, value)
    return array


def without_doubles(array: Array) -> Array:
    """f64 is what NumPy makes of Python's numbers, and what most Intel GPUs lack."""
    if array.dtype != np.float64:
        return array
    largest = np.finfo(np.float32).max  # a finite bias must not become a mask
    return np.where(np.isinf(array), array, np.clip(array, -largest, largest)).astype(np.float32)


def element_type(array: Array) -> str:
    name: str = array.dtype.name
    return _NAMES.get(name, name)


def has_contiguous_rows(array: Array) -> bool:
    return not array.shape or array.shape[-1] < 2 or array.strides[-1] == array.dtype.itemsize


def overlap(a: Array, b: Array) -> bool:
    return bool(np.may_share_memory(a, b, max_work=_OVERLAP_EFFORT))
