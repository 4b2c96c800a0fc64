"""What all of linalg's structured operations share: maps from a loop nest to their operands."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from xdsl.ir.affine import AffineMap

from ...errors import CompileError
from ...ir.dtypes import I1
from ...ir.expr import FALSE, ONE, ZERO, Axis, Carried, Const, Expr, Slot, Tensor, as_index
from ...ir.program import Compute, Store, axes_for, point_of
from ...ir.rewrite import substitute
from ...ir.scalar import equal
from ...ir.windows import bounded_load, within
from ..access import assign, contents, value_of
from ..builder import Builder, any_point
from ..text.syntax import RANK_LIMIT, Value
from ..views import View
from .affine import apply_map, dimensions_of
from .reductions import final_value, needed_slots

# From an element of each operand, the `outs` last, to the new element of each result.
Body: TypeAlias = Callable[[list[Expr]], Sequence[Expr]]


def structured(
    builder: Builder,
    ins: Sequence[Value],
    outs: Sequence[Value],
    maps: Sequence[AffineMap],
    body: Body,
) -> list[Tensor]:
    """Converts the operation, and returns its results. Memrefs among the `outs` are written."""
    inputs = [value_of(builder, builder.meanings[value]) for value in ins]
    targets = [builder.shaped(value) for value in outs]
    inits = [contents(builder, target) for target in targets]
    names = [value.name for value in (*ins, *outs)]
    results = loop_nest(builder, inputs, inits, maps, body, names)
    for target, written in zip(targets, maps[len(ins) :], strict=True):
        for value, read in zip(ins, maps, strict=False):
            if isinstance(target, View) and builder.meanings[value] is target:
                _require_elementwise(value, read, written)
    pairs = zip(targets, results, strict=True)
    return [result for target, new in pairs for result in assign(builder, target, new)]


def _require_elementwise(buffer: Value, read: AffineMap, written: AffineMap) -> None:
    """Otherwise the result would depend on the order in which the loops run."""
    if read != written or not set(dimensions_of(written)) >= set(range(written.num_dims)):
        message = f"{buffer.name} is read while other steps of the same operation write it"
        raise CompileError(message, note="write the result to another memref")


def loop_nest(
    builder: Builder,
    inputs: Sequence[Expr | Tensor],
    inits: Sequence[Tensor],
    maps: Sequence[AffineMap],
    body: Body,
    names: Sequence[str],
) -> list[Tensor]:
    """A result is reduced over the loops that its map leaves out, whatever they are called."""
    if not inits or len(maps) != len(inputs) + len(inits):
        raise CompileError(f"{builder.node.name} needs an `outs`, and a map for each operand")
    shapes = [() if isinstance(x, Expr) else x.shape for x in (*inputs, *inits)]
    axes = axes_for(_extents(builder, shapes, maps, names))
    point = point_of(axes)
    elements = [
        x if isinstance(x, Expr) else _element(x, affine_map, point, name)
        for x, affine_map, name in zip(inputs, maps, names, strict=False)
    ]
    slots = [Slot("acc", init.dtype) for init in inits]
    with builder.looping(point), builder.collecting() as failures:
        updates = dict(zip(slots, body([*elements, *map(Carried, slots)]), strict=True))

    output_maps = dict(zip(slots, maps[len(inputs) :], strict=True))
    tensors = dict(zip(slots, inits, strict=True))
    firsts: dict[Slot, Expr] = {}
    kept: dict[Slot, tuple[Axis, ...]] = {}
    for slot, init in tensors.items():
        used = _stored_dimensions(builder, output_maps[slot], init)
        firsts[slot] = init[tuple(apply_map(output_maps[slot], point))]
        kept[slot] = tuple(a for d, a in enumerate(axes) if d in used)

    def reduced(slot: Slot) -> list[Axis]:
        return [axis for axis in axes if axis not in kept[slot] and axis.extent is not ONE]

    for message, failed in failures.items():
        steps: list[Axis] = []
        if read := [slot for slot in slots if slot in failed.free]:
            flag, steps = Slot("failed", I1), reduced(read[0])
            flagged = updates | {flag: Carried(flag) | failed}
            failed = final_value(flag, steps, firsts | {flag: FALSE}, flagged)
        builder.fail_if(any_point([axis for axis in axes if axis not in steps], failed), message)

    nests: dict[tuple[Axis, ...], list[Store]] = {}
    results = [builder.new(init.dtype, init.shape) for init in inits]
    for (slot, init), result in zip(tensors.items(), results, strict=True):
        if any(reduced(other) != reduced(slot) for other in needed_slots(slot, updates)):
            raise CompileError("a result cannot depend on one that is reduced over other loops")
        value = final_value(slot, reduced(slot), firsts, updates)
        indices = tuple(apply_map(output_maps[slot], axes))
        nests.setdefault(kept[slot], []).append(Store(result, indices, value, outs=init))
    for parallel, stores in nests.items():
        builder.emit(Compute(parallel, tuple(stores), location=builder.node.location))
    return results


def _extents(
    builder: Builder,
    shapes: Sequence[Sequence[Expr]],
    maps: Sequence[AffineMap],
    names: Sequence[str],
) -> list[Expr]:
    rank = maps[0].num_dims
    if rank > RANK_LIMIT:
        raise CompileError(f"{rank} loops are above the limit of {RANK_LIMIT}")
    found: dict[int, tuple[Expr, str]] = {}
    for shape, affine_map, name in zip(shapes, maps, names, strict=True):
        if affine_map.num_dims != rank or affine_map.num_symbols:
            raise CompileError(f"the map {affine_map} must have {rank} dimensions and no symbols")
        if len(affine_map.results) != len(shape):
            raise CompileError(f"{name} has rank {len(shape)}, which does not fit {affine_map}")
        for position, (d, extent) in enumerate(zip(dimensions_of(affine_map), shape, strict=True)):
            if d is None:
                continue
            here = f"dimension {position} of {name}"
            known, there = found.setdefault(d, (extent, here))
            if known is not extent:
                message = f"{here} is {extent}, but must equal {there}, which is {known}"
                builder.require(equal(known, extent), message)
                if isinstance(extent, Const):
                    found[d] = extent, here
    if missing := set(range(rank)) - set(found):
        raise CompileError(f"no operand gives the extent of loop d{min(missing)}")
    return [found[d][0] for d in range(rank)]


def _element(source: Tensor, affine_map: AffineMap, point: Sequence[Expr], name: str) -> Expr:
    indices = apply_map(affine_map, point)
    if None not in dimensions_of(affine_map):
        return source[tuple(indices)]
    axes = [axis for axis in point if isinstance(axis, Axis)]
    if all(isinstance(axis.extent, Const) and axis.extent is not ZERO for axis in axes):
        for corner in ({a: ZERO for a in axes}, {a: a.extent - 1 for a in axes}):
            if within([substitute(x, corner) for x in indices], source.shape) is FALSE:
                raise CompileError(f"the map {affine_map} reads outside {name}")
    return bounded_load(source, indices)


def _stored_dimensions(builder: Builder, affine_map: AffineMap, init: Tensor) -> list[int]:
    message = f"the map {affine_map} of a result must list distinct loops, or 0 where its size is 1"
    dimensions = dimensions_of(affine_map)
    used = [d for d in dimensions if d is not None]
    probe = apply_map(affine_map, axes_for([as_index(2**31)] * affine_map.num_dims))
    for d, index, extent in zip(dimensions, probe, init.shape, strict=True):
        if d is None:
            builder.require(equal(extent, 1) if index is ZERO else FALSE, message)
    if len(set(used)) != len(used):
        raise CompileError(message)
    return used
