"""From the arguments of a public function to a call of its operator. Dynamo traces through this."""

from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xeflash_runtime.artifact import Error
from xeflash_runtime.devices import Device

from ..blocks import BlockMask
from ..calls import DEFAULTS
from ..lengths import require_for_pages
from ..options import Options
from ..tensors import SEEDS
from ..tracing import trace
from ..training import Gradients, require_seed, wanted_names
from . import caches, functions, kernels, rules
from .schema import NAMED, Call, as_tensor

_POSITIONAL = {
    name: tuple(
        x.name for x in signature(function).parameters.values() if x.kind is x.POSITIONAL_OR_KEYWORD
    )
    for name, function in kernels.PLAIN.items()
}
_OWN_OPTIONS = {
    "attention": NAMED[:3],
    "attention_varlen": (*NAMED[:3], "cu_seqlens_q", "cu_seqlens_k"),
    "attention_paged": (*NAMED[:3], "cu_seqlens_q", "block_table"),
    "attention_backward": (
        *NAMED[:3],
        "cu_seqlens_q",
        "cu_seqlens_k",
        "dout",
        "lse",
        "dlse",
        "wanted",
    ),
}


def record(
    name: str, arguments: tuple[Any, ...], options: dict[str, Any], by_token: bool = False
) -> Any:
    """What the public function `name` returns, by way of an operator."""
    given = dict(zip(_POSITIONAL[name], arguments, strict=False)) | options
    if len(given) != len(arguments) + len(options):
        raise Error(f"{name} has too many arguments, or one of them twice")
    if not isinstance(given.get(_POSITIONAL[name][0]), Tensor):
        return _outside_graphs(name, arguments, options)
    if isinstance(given.get("device"), Device):
        given["device"] = kernels.device_as_text(given["device"])
    if name == "append":
        return caches.append(**given)
    if name == "quantize":
        return caches.quantize(**given)
    if name == "attention_paged":
        require_for_pages(given.get("kv_lengths"))
        given = {option.removesuffix("_cache"): value for option, value in given.items()}
    for option in given:
        if option not in DEFAULTS and option not in _OWN_OPTIONS[name]:
            raise Error(f"unknown option {option}; expected one of {', '.join(DEFAULTS)}")
    if name == "attention_backward":
        return _backward(DEFAULTS | given)
    return _forward(DEFAULTS | given, by_token)


@torch.compiler.disable(reason="xeflash has operators for tensors, and not for other arrays")  # type: ignore[untyped-decorator]
def _outside_graphs(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return kernels.PLAIN[name](*arguments, **options)


def _forward(options: dict[str, Any], by_token: bool) -> Any:
    call = _call(options, by_token)
    out, lse = _run(call, options, None)
    if options["out"] is not None:
        out = _written(options["out"], out)
    return (out, lse) if call.return_lse else out


def _backward(options: dict[str, Any]) -> Gradients:
    require_seed(options)
    wanted = wanted_names(options.get("wanted"))
    if any(name not in Gradients._fields for name in wanted):
        raise Error(
            "while PyTorch follows the call, wanted can only name q, k, v, bias, sinks and "
            "alibi_slopes\nnote: autograd gives the gradients of captured tensors"
        )
    call = _call(options, by_token=False)._replace(return_lse=True)
    inputs = {name: getattr(call, name) for name in NAMED if name in wanted}
    names = [name for name, x in inputs.items() if x is not None and x.dtype.itemsize > 1]
    results = [as_tensor(name, options.get(name)) for name in ("dout", "out", "lse", "dlse")]
    found = _run(call, options, (*results, [NAMED.index(name) for name in names]))
    return Gradients(**dict(zip(names, found, strict=True)))


def _written(out: Any, result: Tensor) -> Tensor:
    if not isinstance(out, Tensor) or (out.shape, out.dtype) != (result.shape, result.dtype):
        raise Error(f"out must be a tensor of shape {tuple(result.shape)} and {result.dtype}")
    return out.copy_(result)


def _call(options: dict[str, Any], by_token: bool) -> Call:
    """All but the traced functions."""
    if not torch.compiler.is_dynamo_compiling():
        _check(options)
    causal, dropout, blocks = options["causal"], options["dropout"], options["blocks"]
    if causal not in (False, True, "top_left"):
        raise Error(f"causal must be False, True or 'top_left', not {causal!r}")
    arrays = options | {"seed": _seed(options["seed"]) if dropout else None}
    if blocks is not None:
        if not isinstance(blocks, BlockMask):
            raise Error(f"blocks must be a xeflash.BlockMask, not {type(blocks).__name__}")
        if options.get("cu_seqlens_q") is None and options.get("block_table") is None:
            blocks.check_lengths(options["q"].shape, options["k"].shape)
        arrays |= {"block_indices": blocks.indices, "block_counts": blocks.counts}
    left, right = options["window"] or (None, None)
    return Call(
        **{name: as_tensor(name, arrays.get(name)) for name in NAMED},
        captured=[],
        scale=options["scale"],
        softcap=options["softcap"],
        dropout=dropout,
        causal=bool(causal),
        top_left=causal == "top_left",
        left=left if left is None else min(left, 2**31),
        right=right if right is None else min(right, 2**31),
        block_size=None if blocks is None else blocks.sizes(),
        precision=options["precision"],
        device=options["device"],
        return_lse=bool(options["return_lse"]),
        by_token=by_token,
    )


def _seed(seed: Any) -> Any:
    if seed is None:
        return torch.randint(SEEDS, (), device="cpu")  # the draw that `fresh_seed` makes
    if isinstance(seed, np.integer):
        seed = int(seed)
    if not isinstance(seed, int | torch.SymInt):
        return seed
    if not 0 <= seed < 2**64:
        raise Error(f"seed must be a whole number from 0 to 2**64 - 1, not {seed!r}")
    return torch.full((), seed - 2**64 if seed >= 2**63 else seed, dtype=torch.int64, device="cpu")


def _check(options: dict[str, Any]) -> None:
    """The dispatcher would convert a wrong option, or refuse it in its own words."""

    def example(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(example, value))
        is_size = isinstance(value, Tensor) and torch.jit.is_tracing()
        return 1 if is_size or isinstance(value, torch.SymInt | torch.SymFloat) else value

    options = options | {"device": options["device"] or "auto"}
    Options(**{name: example(options[name]) for name in Options._fields if name in options}).check()


def _run(call: Call, options: dict[str, Any], backward: tuple[Any, ...] | None) -> Any:
    """Adds the traced functions. `backward` holds the first arguments of the backward operator."""
    mods = {"score_mod": options["score_mod"], "mask_mod": options["mask_mod"]}
    if options["blocks"] is not None:
        mods["block_mod"] = options["blocks"].mask_mod
    mods = {name: function for name, function in mods.items() if function is not None}
    if not (mods and torch.compiler.is_dynamo_compiling()):
        return _operate(_traced(call, mods), backward)
    parameters = functions.parameters_for_dynamo(call.q)
    carriers = {name: functions.capture(x, _taken_by(name, parameters)) for name, x in mods.items()}
    if any(carrier is None for carrier in carriers.values()):
        return _run_between_graphs(call, mods, backward)
    return _run_with_subgraphs(tuple(call), carriers, parameters, backward)


@torch.compiler.disable(reason="Dynamo cannot trace a score_mod or a mask_mod")  # type: ignore[untyped-decorator]
def _run_between_graphs(call: Call, mods: dict[str, Any], backward: tuple[Any, ...] | None) -> Any:
    return _operate(_traced(call, mods), backward)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _run_with_subgraphs(
    arguments: tuple[Any, ...],
    carriers: dict[str, Tensor],
    parameters: list[Tensor],
    backward: tuple[Any, ...] | None,
) -> Any:
    call = Call(*arguments)
    mods = {
        name: functions.captured_function(carrier, _taken_by(name, parameters))
        for name, carrier in carriers.items()
    }
    if None in mods.values():
        return _operate(call._replace(functions=functions.UNTRACED), backward)
    return _operate(_traced(call, mods), backward)


def _taken_by(name: str, parameters: list[Tensor]) -> list[Tensor]:
    return parameters if name == "score_mod" else parameters[1:]


def _operate(call: Call, backward: tuple[Any, ...] | None) -> Any:
    return rules.attend(call) if backward is None else rules.differentiate(*backward, *call)


def _traced(call: Call, mods: dict[str, Any]) -> Call:
    if not mods:
        return call
    traces = {
        name: trace("score_mod" if name == "score_mod" else "mask_mod", function, call.q)
        for name, function in mods.items()
    }
    captured = [as_tensor("a captured array", x) for each in traces.values() for x in each.arrays]
    return call._replace(functions=functions.encode(traces), captured=captured)
