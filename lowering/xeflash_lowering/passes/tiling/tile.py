"""Cut a kernel's axes into tiles, so that no value spans more than two short axes.

    o[i, d] = sum(k < 4096) a[i, k] * b[k, d]
becomes, for each 16 x 64 tile (I, D) of o,
    o[16*I + i, 64*D + d] = fold(t) acc + sum(k < 32) a[16*I + i, 32*t + k] * b[32*t + k, 64*D + d]

Producers and consumers are already part of the expression, so they are tiled with it. Where a
tile overhangs its axis, loads and stores get a mask.
"""

from dataclasses import replace

from ...ir import folds, index
from ...ir.affine import is_affine
from ...ir.dtypes import F32
from ...ir.expr import Axis, Carried, Expr, Fold, Reduce, Slot
from ...ir.patterns import (
    Chunks,
    is_float_sum,
    loop_limits,
    matrix_operands,
    sums_bytes,
    typical,
    zero_unless,
)
from ...ir.program import Compute, Store, Tiling
from ...ir.rewrite import find, rebuild, substitute
from ...ir.scalar import all_of, identity, op, reduction, select
from ...schedule.nest import Nest
from ...schedule.tiles import Schedule, round_up
from ..masks.live import live_conditions

_STRETCH = 512


def tile(compute: Compute, nest: Nest, schedule: Schedule) -> Compute:
    rows, columns = (nest.columns, nest.rows) if schedule.transposed else (nest.rows, nest.columns)
    grid = [axis for axis in compute.axes if axis is not rows and axis is not columns]
    cuts = {
        axis: Chunks(axis, size)
        for axis, size in ((rows, schedule.rows), (columns, schedule.columns))
        if axis is not None
    }
    grid += [cut.outer for cut in cuts.values() if not cut.single]
    for axis, cut in cuts.items():
        compute = _cut(compute, axis, cut)
    # A statistic is computed once, and then serves every tile that lacks one of its own.
    totals = [] if nest.products else find(Reduce, *nest.compute.exprs)
    lacked = [a for a in nest.compute.axes if any(a not in each.varies for each in totals)]
    outer = (cuts[axis].outer if axis in cuts else axis for axis in lacked)
    # A loop that also sums along the axis has to run for each tile anyway.
    spread = {*compute.untiled, *(x for each in find(Fold, *compute.exprs) for x in each.free)}
    serial = tuple(axis for axis in outer if axis in grid and axis not in spread)
    tiling = Tiling(rows and cuts[rows].inner, columns and cuts[columns].inner, serial)

    tile_axes = [axis for axis in (tiling.rows, tiling.columns) if axis is not None]
    reductions = _Reductions(schedule, tiling.rows, bool(nest.products))
    compute = compute.map(lambda x: reductions.visit(x, frozenset(tile_axes)))
    return replace(compute, axes=(*grid, *tile_axes), tiling=tiling)


def _cut(compute: Compute, axis: Axis, cut: Chunks) -> Compute:
    def masked(store: Store) -> Store:
        new = store.map(cut)
        spans = any(axis in each.varies for each in store.indices)
        return replace(new, mask=new.mask & cut.inside) if spans else new

    return replace(compute, stores=tuple(map(masked, compute.stores)))


class _Reductions:
    """Makes each reduction a contraction of two tiles, a reduction of one tile, or a loop."""

    def __init__(self, schedule: Schedule, rows: Axis | None, contracts: bool) -> None:
        self.schedule, self.rows, self.contracts = schedule, rows, contracts
        self.done: dict[tuple[Expr, frozenset[Axis]], Expr] = {}
        self.chunks: dict[Axis, Chunks] = {}

    def visit(self, node: Expr, tiled: frozenset[Axis]) -> Expr:
        """`tiled` holds the tile axes in scope."""
        key = node, tiled & node.free
        if key not in self.done:
            if isinstance(node, Reduce):
                self.done[key] = self._reduce(node, key[1])
            else:
                self.done[key] = rebuild(node, [self.visit(x, key[1]) for x in node.children])
        return self.done[key]

    def _reduce(self, node: Reduce, tiled: frozenset[Axis]) -> Expr:
        columns = (tiled & node.varies) - {self.rows}
        operands = self._operands(node, *columns) if len(columns) == 1 else None
        bounds_a_loop = any(node.axis in limit.varies for limit in loop_limits(node.body))
        if (columns and not operands) or bounds_a_loop:
            return self._scan(node, tiled)

        cut = self._chunks(node.axis)
        inside = tiled - {node.axis} | {cut.inner}
        if operands:
            left, right = (self.visit(zero_unless(cut.inside, cut(x)), inside) for x in operands)
            step = Reduce("add", cut.inner, left * right)
        else:
            body = select(cut.inside, cut(node.body), identity(node.kind, node.dtype))
            step = Reduce(node.kind, cut.inner, self.visit(body, inside))
        if cut.single:
            return step
        slot = Slot("total", node.dtype, "sum" if is_float_sum(node) else None)
        update = op(node.kind, Carried(slot), step)
        live = map(cut, live_conditions(node.body) if is_float_sum(node) else ())
        # Searching each step of a mask that is data would cost as much as summing it.
        bounding = (x for x in live if is_affine(x, inside, cut.outer))
        needed = reduction("or", cut.inner, all_of([cut.inside, *bounding]))
        start = identity(node.kind, node.dtype)
        return folds.fold(cut.outer, [slot], [start], [update], needed=needed)[0]

    def _scan(self, node: Reduce, tiled: frozenset[Axis]) -> Expr:
        """One point at a time. A long sum goes in stretches, so that its error stays small."""
        axis, start = node.axis, identity(node.kind, node.dtype)
        if is_float_sum(node) and typical(axis.extent) > _STRETCH:
            outer = Axis(axis.name, index.ceil_divide(axis.extent, _STRETCH))
            inner = Axis(axis.name, op("min", axis.extent - outer * _STRETCH, _STRETCH))
            body = self.visit(
                substitute(node.body, {axis: outer * _STRETCH + inner}), tiled - {axis}
            )
            stretch = folds.scan(inner, "total", start, lambda total: total + body)
            return folds.scan(outer, "total", start, lambda total: total + stretch)
        body = self.visit(node.body, tiled - {axis})
        return folds.scan(axis, "total", start, lambda total: op(node.kind, total, body))

    def _operands(self, node: Reduce, column: Axis) -> tuple[Expr, Expr] | None:
        of_bytes = self.schedule.multiplies_bytes and sums_bytes(node)
        if not self.contracts or node.kind != "add" or not (node.dtype is F32 or of_bytes):
            return None
        left, right = matrix_operands(node.body, column)
        separate = self.rows not in right.varies
        return (left, right) if separate and node.axis in left.varies & right.varies else None

    def _chunks(self, axis: Axis) -> Chunks:
        if axis not in self.chunks:
            schedule, bound = self.schedule, index.upper_bound(axis.extent, self.schedule.depth)
            size = schedule.chunk if bound is None else round_up(bound, schedule.multiple)
            self.chunks[axis] = Chunks(axis, max(size, 1), whole=bound is not None)
        return self.chunks[axis]
