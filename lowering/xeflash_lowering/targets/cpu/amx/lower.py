"""Which kernels use AMX, with what tiles, and the passes that take them there."""

from dataclasses import dataclass, replace
from functools import partial

from ....ir import index
from ....ir.dtypes import I8
from ....ir.kernel import For, Kernel, Span, Statement, rewrite_kernel
from ....kernel_passes.steady import add_steady_branches
from ....kernel_passes.steady.match import find_softmax
from ....schedule.nest import Nest
from ....schedule.tiles import Choices, Schedule, even_tile, even_tiles, worth_trying
from ....schedule.units import Units, native_unit
from ..blocking import block_registers
from ..producers import produce_words
from ..products import ProductLoops
from ..words import pack_operands
from .operands import hoist_operands, sharing_axes
from .products import BLOCK, SIDE, TileLoops
from .sharing import share_steps

_LEAST = 8  # a tile that is less than half full gains too little to repay its packing


@dataclass(frozen=True, kw_only=True)
class StripSchedule(Schedule):
    """`rows` is a strip. `speculates` is off, since `share_steps` chooses the steps' order.

    `multiple` is the points of a sum that one instruction takes.
    """


def strip_schedule(nest: Nest, units: Units) -> StripSchedule | None:
    """None where vector code is the faster."""
    rows, columns = nest.size(nest.rows), nest.size(nest.columns)

    tiles = [unit for unit in units if unit.instruction == "amx"]
    deep = (each for each in nest.products if nest.size(each.axis) >= _LEAST)
    suited = [unit for each in deep if (unit := native_unit(tiles, each.operand_types))]
    if rows <= _LEAST or not suited:
        return None
    depth = max(unit.k for unit in suited)
    if not nest.chained and columns < _LEAST:
        return None
    # The result of a lone matmul is contiguous along its columns, so those take the lanes.
    transposed = not nest.chained and columns >= SIDE
    rows, columns = (columns, rows) if transposed else (rows, columns)
    length = nest.size(nest.long_axis)
    return StripSchedule(
        rows=even_tile(rows, BLOCK, SIDE),
        columns=even_tile(columns, 256, SIDE),
        keys=even_tile(length, 128, depth),
        depth=256,
        chunk=even_tile(length, 256, depth),
        multiple=depth,
        multiplies_bytes=I8 in nest.operand_types and native_unit(tiles, [I8]) is not None,
        trims=True,
        transposed=transposed,
    )


def strip_choices(nest: Nest, default: StripSchedule) -> Choices:
    rows, columns = nest.tile_extents(default)
    return {
        "rows": even_tiles(rows, (32, 64), SIDE),
        "columns": even_tiles(columns, (128, 256), SIDE),
        "keys": worth_trying((32, 64, 96, 128, 192, 256), nest.size(nest.long_axis)),
        "chunk": (128, 256),
    }


def lower_strips(
    kernel: Kernel, depth: int, loops: ProductLoops, units: Units, workers: int, fallback: bool
) -> Kernel:
    """`workers` is several for each thread, and a team counts for two."""
    carrying = (each for each in kernel.body if isinstance(each, For) and each.carries)
    online = [each.counter for each in carrying if find_softmax(each)]
    kernel = kernel if fallback else add_steady_branches(kernel)
    kernel = hoist_operands(rewrite_kernel(kernel, partial(_whole_depths, depth)))
    loop, sharers = sharing_axes(kernel)
    # As in `bound_loops`: a softmax's first step must rescale, and its last keys need a mask.
    backwards = loop is not None and loop.counter in online
    loops = TileLoops(loops.width, loops.accumulators)
    kernel = produce_words(pack_operands(kernel, units, loops.words), loops.words)
    kernel = block_registers(kernel, loops, rows_along_lanes=True)
    return share_steps(kernel, loop, sharers, workers // 2, backwards)


def _whole_depths(depth: int, statement: Statement) -> Statement:
    """An instruction cannot stop short, so a trimmed step goes on, masked, to the end of one."""
    if not isinstance(statement, For) or statement.span is None:
        return statement
    axis, count = statement.span.axis, statement.span.count
    if index.fixed(axis.extent) % depth == 0:
        count = index.ceil_divide(count, depth) * depth
    return replace(statement, span=Span(axis, count))
