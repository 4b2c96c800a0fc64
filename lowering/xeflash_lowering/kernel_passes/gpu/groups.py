"""Gather the workers into work-groups."""

from dataclasses import replace

from ...ir import index
from ...ir.expr import Axis
from ...ir.kernel import Kernel, map_exprs, when
from ...ir.patterns import typical
from ...ir.rewrite import Substitution
from ...ir.scalar import op
from ...schedule.tiles import power_of_two


def form_groups(kernel: Kernel, most: int) -> Kernel:
    """Neighbouring tiles share a work-group, and so a cache for their common operands."""
    if not kernel.grid:
        return kernel
    *outer, tiles = kernel.grid
    count = power_of_two(typical(tiles.extent), most)
    if count == 1:
        return kernel
    group, worker = (
        Axis("group", index.ceil_divide(tiles.extent, count)),
        Axis("subgroup", count),
    )
    tile = group * count + worker
    body = map_exprs(kernel.body, Substitution({tiles: tile}))
    if not index.nonnegative(tiles.extent - 1 - tile):
        body = (when("busy", tile < tiles.extent, body),)
    busy = op("min", tiles.extent - group * count, count)
    return replace(kernel, grid=(*outer, group), worker=worker, busy=busy, body=body)
