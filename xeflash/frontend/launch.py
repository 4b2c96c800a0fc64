"""The path of every call. What follows from its shapes and options alone is worked out once."""

import re
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xeflash_runtime.artifact import Error
from xeflash_runtime.devices import Device
from xeflash_runtime.program import Program

from ..compiling import cached_artifact, resolve
from . import lengths
from .arrays import Array, adopt, overlap, restorer
from .describe import SIZE_LIMIT, Sizes, describe, measure, window_of
from .options import Options
from .spec import Form, Spec, Step

if TYPE_CHECKING:
    from xeflash_lowering.ir.program import Function

    from .tracing import Traces

_MOST_PLANS = 1024
_MOST_PROGRAMS = 256
_NO_MODS: tuple[tuple[Step, ...], tuple[Step, ...]] = ((), ())


class _Plan(NamedTuple):
    """`extra` holds the arguments that follow from the options."""

    spec: Spec
    sizes: Sizes
    device: Device
    extra: tuple[Array, ...]
    program: Program


_plans: dict[Hashable, _Plan] = {}
_device_named = cache(resolve)


def run(
    form: Form, arrays: dict[str, Any], options: tuple[Any, ...], traces: "Traces | None"
) -> Any:
    """`arrays` starts with "q", and `options` has the fields of `Options`."""
    like, out = arrays["q"], arrays.get("out")
    mods = _NO_MODS if traces is None else traces.steps
    signature: list[object] = [form, options, mods]
    for name, array in arrays.items():
        if type(array) is not np.ndarray:
            array = arrays[name] = adopt(name, array)
        signature += name, array.dtype, array.shape, array.strides
    key = tuple(signature)
    try:
        plan = _plans[key]
    except (KeyError, TypeError):  # an option that has no hash fails its check
        plan = _plan(form, arrays, Options(*options), mods)
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        _plans[key] = plan

    if out is not None or traces is not None or "kv_lengths" in arrays:
        _check_contents(plan, arrays, traces)
    try:
        results: Any = plan.program(*arrays.values(), *plan.extra)
    except Error as error:
        names = [argument.name for argument in plan.spec.arguments]
        raise Error(re.sub(r"\barg(\d+)", lambda at: names[int(at[1])], str(error))) from None

    if type(like) is not np.ndarray and results is not None and (restore := restorer(like)):
        results = tuple(map(restore, results)) if type(results) is tuple else restore(results)
    if out is None:
        return results
    return out if results is None else (out, results)


def _plan(
    form: Form,
    arrays: dict[str, Array],
    options: Options,
    mods: tuple[tuple[Step, ...], tuple[Step, ...]],
) -> _Plan:
    options.check()
    sizes = measure(form, arrays)
    device = _device_named(options.device)
    extra = {}
    if (window := window_of(options)) != (None, None):
        widths = (min(side or 0, SIZE_LIMIT - 1) for side in window)
        extra["window"] = lengths.carrying(*widths)
    spec = describe(form, arrays | extra, sizes, options, mods, device)
    return _Plan(spec, sizes, device, tuple(extra.values()), _program(spec, device))


@lru_cache(_MOST_PROGRAMS)
def _program(spec: Spec, device: Device) -> Program:
    def function() -> "Function":
        from .graph import build

        return build(spec)

    return Program(cached_artifact(function, (repr(spec),), device), device)


def _check_contents(plan: _Plan, arrays: dict[str, Array], traces: "Traces | None") -> None:
    """The checks that a call with the same shapes as the last can still fail."""
    sizes, valid = plan.sizes, arrays.get("kv_lengths")
    if valid is not None:
        lengths.check_lengths(valid, arrays["spans"][:, 3] if "spans" in arrays else sizes.keys)
    if valid is not None and "block_table" in arrays:
        pages = arrays["k_cache"].shape[0]
        lengths.check_pages(arrays["block_table"], valid, pages, plan.spec.page_length)
    if traces is not None:
        traces.check_reach(sizes if valid is None else sizes._replace(keys=valid.max(initial=0)))
    if "out" in arrays:
        for name, array in arrays.items():
            if name != "out" and overlap(arrays["out"], array):
                raise Error(f"out overlaps {name}; it needs memory of its own")
