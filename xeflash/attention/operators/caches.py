"""The operators `xeflash::quantize` and `xeflash::append`, which have no derivative."""

from typing import Any

import torch
from torch import Tensor

from xeflash_runtime.artifact import Error

from ..caches import quantised_name
from ..tensors import refuse_tangent
from . import kernels
from .rules import one_by_one
from .schema import as_tensor


def quantize(array: Tensor, dtype: Any = "int8", device: str | None = "auto") -> Any:
    name = quantised_name(dtype)
    _refuse_derivatives("quantize", {"array": array})
    return _quantize(array, name, device)


def append(
    rotary: Any = None, interleaved: bool = False, device: str | None = "auto", **arrays: Any
) -> None:
    arrays["cos"], arrays["sin"] = (None, None) if rotary is None else rotary
    tensors = dict.fromkeys(("block_table", "cu_seqlens", "k_scale", "v_scale"))
    tensors |= {name: as_tensor(name, array) for name, array in arrays.items()}
    _refuse_derivatives("append", tensors)
    _append(**tensors, interleaved=bool(interleaved), device=device)


def _refuse_derivatives(function: str, tensors: dict[str, Any]) -> None:
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        if tensor.requires_grad and torch.is_grad_enabled():
            raise Error(
                f"{name} requires a gradient, but none flows through {function}"
                "\nnote: call it under torch.no_grad(), or detach the tensor"
            )
        refuse_tangent(name, tensor)


def _quantize_plainly(array: Tensor, dtype: str, device: str | None) -> tuple[Tensor, Tensor]:
    quantised, scale = kernels.PLAIN["quantize"](
        array, dtype, device=kernels.device_from_text(device)
    )
    return quantised, scale


def _quantize_types(array: Tensor, dtype: str, device: str | None) -> tuple[Tensor, Tensor]:
    scale = array.new_empty(array.shape[:-1], dtype=torch.float32)
    return array.new_empty(array.shape, dtype=getattr(torch, dtype)), scale


def _quantize_mapped(info: Any, dimensions: Any, array: Tensor, *others: Any) -> Any:
    return _quantize(array.movedim(dimensions[0], 0), *others), (0, 0)


def _append_plainly(
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor,
    v: Tensor,
    kv_lengths: Tensor,
    block_table: Tensor | None,
    cu_seqlens: Tensor | None,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    cos: Tensor | None,
    sin: Tensor | None,
    interleaved: bool,
    device: str | None,
) -> None:
    arrays = k_cache, v_cache, k, v, kv_lengths, block_table, cu_seqlens, k_scale, v_scale
    rotary = None if cos is None else (cos, sin)
    kernels.PLAIN["append"](*arrays, rotary, interleaved, device=kernels.device_from_text(device))


def _append_mapped(info: Any, dimensions: Any, *arguments: Any) -> tuple[None, None]:
    if None in dimensions[:2]:
        raise Error("under vmap, append needs caches that are mapped too")
    one_by_one(lambda *each: _append(*each) or ())(info, dimensions, *arguments)
    return None, None


_quantize = torch.library.custom_op("xeflash::quantize", _quantize_plainly, mutates_args=())
_quantize.register_fake(_quantize_types)
_quantize.register_vmap(_quantize_mapped)

_append = torch.library.custom_op(
    "xeflash::append", _append_plainly, mutates_args=("k_cache", "v_cache", "k_scale", "v_scale")
)
_append.register_vmap(_append_mapped)
