"""The operators, each with what it computes and with the types of its results."""

from functools import cache
from inspect import unwrap
from typing import Any

import torch
from torch import Tensor

from xeflash_runtime.artifact import Error
from xeflash_runtime.devices import Device, find_device

from .. import api, caches, training
from ..blocks import BlockMask
from .functions import decode
from .schema import NAMED, SCHEMA, Call

chosen_device = "auto"  # by `xeflash.torch.set_device`

# The public functions, without their way back to the operators.
PLAIN: dict[str, Any] = {
    function.__name__: unwrap(function)
    for function in (
        *(api.attention, api.attention_varlen, api.attention_paged),
        *(training.attention_backward, caches.append, caches.quantize),
    )
}

_LITERALS = ("scale", "softcap", "dropout", "precision")
_find_device = cache(find_device)


def device_as_text(device: Device) -> str:
    """An operator takes no objects. The target is kept, since the caller may have overridden it."""
    return device.spec if device.target is None else f"{device.spec}@{device.target}"


def device_from_text(text: str | None) -> str | Device:
    """What the public functions take for an operator's `device`."""
    if text and "@" in text:
        return _find_device(*text.split("@", 1))
    return text or chosen_device


def new_result(q: Tensor, v: Tensor, by_token: bool) -> Tensor:
    if not by_token:
        return q.new_empty((*q.shape[:-1], v.shape[-1]))
    *batch, heads, length, _ = q.shape
    return q.new_empty((*batch, length, heads, v.shape[-1])).transpose(-3, -2)


def _options(call: Call) -> dict[str, Any]:
    """The public functions' arguments after Q, K and V."""
    options = {name: getattr(call, name) for name in (*NAMED[3:], *_LITERALS)}
    options |= decode(call.functions, call.captured)
    options["causal"] = "top_left" if call.top_left else call.causal
    options["window"] = call.left, call.right
    options["device"] = device_from_text(call.device)
    lists = options.pop("block_indices"), options.pop("block_counts")
    if call.block_size is not None:
        rows, columns = call.block_size
        options["blocks"] = BlockMask(*lists, (rows, columns), options.pop("block_mod", None))
    return {name: value for name, value in options.items() if value is not None}


def _attend(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = Call(*arguments)
    name = "attention"
    if call.block_table is not None:
        name = "attention_paged"
    elif call.cu_seqlens_k is not None:
        name = "attention_varlen"
    out = new_result(call.q, call.v, by_token=True) if call.by_token else None
    results = PLAIN[name](*call[:3], out=out, return_lse=call.return_lse, **_options(call))
    if not call.return_lse:
        return results, call.q.new_empty(0, dtype=torch.float32)
    return results[0], results[1]


def _attend_types(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = Call(*arguments)
    lse = call.q.new_empty(call.q.shape[:-1] if call.return_lse else 0, dtype=torch.float32)
    return new_result(call.q, call.v, call.by_token), lse


def _differentiate(
    dout: Tensor, out: Tensor, lse: Tensor, dlse: Tensor | None, wanted: list[int], *arguments: Any
) -> list[Tensor]:
    """The gradients of those of `Call.tensors()` whose positions are `wanted`.

    A compiler traces the backward pass along with the forward one, even if it never runs. So what
    has no gradient is refused here, and not in the derivative rule.
    """
    call = Call(*arguments)
    if call.block_table is not None:
        raise Error(
            "no gradient can flow through attention_paged, whose cache is written in place"
            "\nnote: train with attention or attention_varlen"
        )
    options, tensors = _options(call), call.tensors()
    learnable = len(options["score_mod"].arrays) if "score_mod" in options else 0
    names = [NAMED[n] if n < len(NAMED) else n - len(NAMED) for n in wanted]
    for name in names:
        if isinstance(name, str) and name not in training.Gradients._fields:
            raise Error(f"{name} requires a gradient, which xeflash cannot give it; detach it")
    asked = [name for name in names if isinstance(name, str) or name < learnable]
    found = PLAIN["attention_backward"](dout, *call[:3], out, lse, dlse, wanted=asked, **options)
    by_name = found._asdict() | dict(enumerate(found.captured))
    gradients = []
    for name, position in zip(names, wanted, strict=True):
        like, gradient = tensors[position], by_name.get(name)
        assert like is not None
        if gradient is None:  # only a mask depends on it
            gradient = like.new_zeros(like.shape)
        gradients.append(gradient.to(like.device, like.dtype))
    return gradients


def _differentiate_types(*arguments: Any) -> list[Tensor]:
    wanted, tensors = arguments[4], Call(*arguments[5:]).tensors()
    return [x.new_empty(x.shape) for n in wanted if (x := tensors[n]) is not None]


attention = torch.library.custom_op(
    "xeflash::attention", _attend, mutates_args=(), schema=f"({SCHEMA}) -> (Tensor, Tensor)"
)
attention.register_fake(_attend_types)

attention_backward = torch.library.custom_op(
    "xeflash::attention_backward",
    _differentiate,
    mutates_args=(),
    schema=f"(Tensor dout, Tensor out, Tensor lse, Tensor? dlse, int[] wanted, {SCHEMA})"
    " -> Tensor[]",
)
attention_backward.register_fake(_differentiate_types)
