"""The path of every call. What follows from its shapes and options alone is worked out once."""

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from numpy import ndarray

from xeflash_runtime.arguments import Argument, may_overlap
from xeflash_runtime.artifact import Error
from xeflash_runtime.devices import Device
from xeflash_runtime.program import Program
from xeflash_runtime.recent import MAX_ENTRIES, Recent
from xeflash_runtime.resident import DeviceArray

from ..programs.compiling import cached_artifact, target_of
from . import lengths
from .arrays import adopt, restorer
from .blocks import check_lists
from .classes import classify, worthwhile
from .describe import (
    SIZE_LIMIT,
    Shape,
    Sizes,
    describe,
    measure,
    result_types,
    sizes_of,
    window_of,
    without_lengths,
)
from .options import Options
from .placement import automatic_device, device_for, settled_scores
from .spec import NO_MODS, AnySpec, Form, Mods, Spec
from .tensors import is_tensor, new_like

if TYPE_CHECKING:
    from xeflash_lowering.ir.program import Function

    from .tracing import Traces


class Description(NamedTuple):
    """`extra` holds the arguments that follow from the options."""

    spec: Spec
    sizes: Sizes
    device: Device
    extra: tuple[Argument, ...]


# Runs a program on a sequence of arrays.
_Call: TypeAlias = Callable[[Sequence[Any]], Any]


class _Kind(NamedTuple):
    """What calls share that differ only in their lengths.

    Attributes:
        first: The call that was examined.
        settled: A call of up to so many scores has the same device.
        alike: For `Program.trusting`.
        precision: As it was asked for.
    """

    first: Description
    program: Program
    settled: float
    alike: Recent[Any]
    precision: str | None


_plans: Recent[tuple[Description, _Call]] = Recent()
_alike: Recent[_Kind] = Recent()


def run(
    form: Form,
    arrays: dict[str, Any],
    options: tuple[Any, ...],
    traces: "Traces | None",
    on_cpu: bool = False,
) -> Any:
    """`arrays` starts with "q", and `options` has the fields of `Options`.

    With `on_cpu`, "auto" moves no host array, as it never does when "q" is a tensor.
    """
    like, out = arrays["q"], arrays.get("out")
    mods = NO_MODS if traces is None else traces.steps
    key: tuple[object, ...] = form, options, mods, type(like), on_cpu
    home = None  # of the first resident array
    for name, array in arrays.items():
        kind = type(array)
        if kind is not ndarray:
            if kind is not DeviceArray:
                array = arrays[name] = adopt(name, array)
                kind = type(array)
            if home is None and kind is DeviceArray:
                home = array.storage.device
                key = key, home
        key = key, name, kind, array.dtype, array.shape, array.strides  # nesting copies nothing
    try:
        plan = _plans.get(key)
    except TypeError:  # an option that has no hash fails its check
        plan = None
    is_new = plan is None
    if plan is None:
        on_cpu = on_cpu or is_tensor(like)
        plan = _recall(form, arrays, options, mods, on_cpu, home)
    called, call = plan
    if out is not None or traces is not None or "kv_lengths" in arrays or "block_counts" in arrays:
        _check_contents(called, arrays, traces)

    values = [*arrays.values(), *called.extra]
    try:
        if type(like) is ndarray or type(like) is DeviceArray:
            results = call(values)
        else:
            types = partial(result_types, called.spec, values)
            results = _results_like(like, types, call, values)
    except Error as error:
        # A call that was recalled has skipped these checks, which have the better messages.
        examine(form, arrays, Options(*options), mods, on_cpu or is_tensor(like))
        raise Error(_with_names(str(error), called.spec)) from None
    if is_new:
        _plans.add(key, plan)
    if out is None:
        return results
    return out if results is None else (out, results)


def run_beside(
    spec: AnySpec,
    arrays: dict[str, Argument],
    device: str | Device,
    like: Any = None,
    types: Sequence[tuple[Shape, str]] = (),
) -> Any:
    """Runs a function that does little arithmetic, so "auto" is wherever the arrays are.

    `types` has the shape and the element type of each result, which are the kind that `like` is.
    """
    if not isinstance(device, str | Device):
        raise Error(f"device must be a name such as 'auto', not {device!r}")
    values, no_scores = tuple(arrays.values()), Sizes((), 0, 0, 0)
    try:
        program = _program(spec, device_for(device, {"q": values[0]} | arrays, no_scores, True))
        return _results_like(like, lambda: types, program.checking, values)
    except Error as error:
        raise Error(_with_names(str(error), spec)) from None


def _recall(
    form: Form,
    arrays: dict[str, Argument],
    options: tuple[Any, ...],
    mods: Mods,
    on_cpu: bool,
    home: Device | None,
) -> tuple[Description, _Call]:
    """What `examine` gives, and its program: both from an earlier call, if only lengths differ.

    The program itself checks that the lengths of the arrays agree.
    """
    kind = form, options, mods, on_cpu, home, *without_lengths(form, arrays)
    try:
        earlier = _alike.get(kind)
    except TypeError:
        earlier = None
    if earlier is not None:
        (spec, _, device, extra), program, settled, alike, asked = earlier
        batch, heads, queries, keys = sizes = sizes_of(form, arrays)
        heads *= math.prod(batch)
        group = spec.group
        typical = classify(heads // group, group, queries, keys, device, bool(spec.gradients))
        same_precision = asked is None or worthwhile(asked, queries, group) == spec.precision
        if (
            typical == spec.typical
            and same_precision
            and (
                heads * queries * keys <= settled
                or automatic_device(arrays, sizes, on_cpu) is device
            )
        ):
            return Description(spec, sizes, device, extra), program.trusting(alike)
    named = Options(*options)
    called = examine(form, arrays, named, mods, on_cpu)
    try:
        program = _program(called.spec, called.device)
    except Error as error:
        raise Error(_with_names(str(error), called.spec)) from None
    may_move = named.device == "auto" and home is None and not on_cpu
    settled = settled_scores(called.device, called.spec.head_size) if may_move else math.inf
    alike = _alike.add(kind, _Kind(called, program, settled, Recent(), named.precision)).alike
    return called, program.trusting(alike)


def examine(
    form: Form, arrays: dict[str, Argument], options: Options, mods: Mods, on_cpu: bool = False
) -> Description:
    """Makes every check that reads no element. With `on_cpu`, "auto" moves no host array."""
    options.check()
    sizes = measure(form, arrays)
    device = device_for(options.device, arrays, sizes, on_cpu)
    extra = {}
    if (window := window_of(options)) != (None, None):
        widths = (min(side or 0, SIZE_LIMIT - 1) for side in window)
        extra["window"] = lengths.carrying(*widths)
    spec = describe(form, arrays | extra, sizes, options, mods, device)
    return Description(spec, sizes, device, tuple(extra.values()))


def _check_contents(called: Description, arrays: dict[str, Any], traces: "Traces | None") -> None:
    """The checks that a call with the same shapes as the last can still fail."""
    spec, sizes, valid = called.spec, called.sizes, arrays.get("kv_lengths")
    if isinstance(valid, ndarray):
        lengths.check_lengths(valid, arrays["spans"][:, 3] if spec.form == "varlen" else sizes.keys)
        if isinstance(table := arrays.get("block_table"), ndarray):
            lengths.check_pages(table, valid, arrays["k_cache"].shape[0], spec.page_length)
    if spec.block_size is not None:
        lists = arrays["block_indices"], arrays["block_counts"]
        if all(isinstance(each, ndarray) for each in lists):
            check_lists(*lists, key_blocks=-(-sizes.keys // spec.block_size[1]))
    if traces is not None:
        if valid is not None:  # how far lengths on a device reach is not known
            sizes = sizes._replace(keys=valid.max(initial=0) if type(valid) is ndarray else 0)
        traces.check_reach(sizes)
    if "out" in arrays:
        out = arrays["out"]
        for name, array in arrays.items():
            if name != "out" and may_overlap(out, array):
                raise Error(f"out overlaps {name}; it needs memory of its own")


@lru_cache(MAX_ENTRIES)
def _program(spec: AnySpec, device: Device) -> Program:
    def function() -> "Function":
        from .graph import build

        return build(spec, target_of(device).units)

    return Program(cached_artifact(function, (repr(spec),), device), device)


def _results_like(
    q: Any,
    types: Callable[[], Sequence[tuple[Shape, str]]],
    call: _Call,
    values: Sequence[Any],
) -> Any:
    if type(values[0]) is ndarray:
        results, restore = call(values), restorer(q)
        if restore is None or results is None:
            return results
        return tuple(map(restore, results)) if type(results) is tuple else restore(results)
    if not is_tensor(q):
        return call(values)  # the runtime gives resident results the kind of its first argument
    results = tuple([new_like(q, *each) for each in types()])
    call([*values, *[adopt("a result", each) for each in results]])
    return results[0] if len(results) == 1 else results or None


def _with_names(message: str, spec: AnySpec) -> str:
    names = {f"arg{number}": argument.name for number, argument in enumerate(spec.arguments)}
    return re.sub(r"\barg\d+", lambda found: names.get(found[0], found[0]), message)
