"""The schedules of the targets with 2D block IO, where operands are bytes or are converted."""

from dataclasses import replace
from functools import partial

from xeflash_runtime.artifact import WORKSPACE

from ...ir.dtypes import I8
from ...ir.patterns import sums_bytes
from ...kernel_passes.gpu.split_floats import permits_tf32
from ...passes.softmax.bytes import has_byte_weights
from ...schedule.nest import Nest
from ...schedule.operands import Operands
from ...schedule.tiles import Schedule, even_tile, power_of_two
from .block_io import LANES

_DEPTH = 32  # of one DPAS on bytes
_SUBGROUPS = 16  # half of a core's threads, so that another work-group runs during a barrier


def byte_schedule(nest: Nest, operands: Operands, usual: Schedule) -> Schedule:
    """Adapts `usual`, a schedule that ignores whether operands are bytes or are converted."""
    if not nest.products:
        return _quantising(nest, usual) if _makes_operands(nest, operands) else usual
    if any(sums_bytes(each.total) for each in nest.products):
        return _of_integers(nest, usual)
    if usual.speculates and nest.streamed and all(x.dtype.bits == 8 for x in nest.streamed):
        return _sharing(nest, usual) or usual
    if _holds_pieces(nest) and not operands.fallback and permits_tf32(*nest.compute.exprs):
        held = replace(usual, rows=8, depth=128, stretch=None, speculates=True, reload=False)
        return _sharing(nest, held) or usual
    return usual


def _makes_operands(nest: Nest, operands: Operands) -> bool:
    result = nest.compute.stores[0].tensor
    is_plain = not (operands.fallback or operands.gathered)
    return is_plain and result.dtype is I8 and operands.memory[result].buffer == WORKSPACE


def _quantising(nest: Nest, usual: Schedule) -> Schedule:
    """It does so little with each element that it wants a large tile."""
    rows = power_of_two(nest.size(nest.rows), 16)
    return replace(
        usual, rows=rows, columns=even_tile(nest.size(nest.columns), 128, LANES), depth=128
    )


def _of_integers(nest: Nest, usual: Schedule) -> Schedule:
    base = partial(Schedule, multiple=_DEPTH, multiplies_bytes=True)
    columns = nest.size(nest.columns)
    if nest.rows is not None and has_byte_weights(each.total for each in nest.products):
        width = even_tile(columns, 128, LANES)
        return base(
            rows=LANES, columns=width, keys=64, depth=256, chunk=64, reload=width > 64, turned=True
        )
    rows = power_of_two(nest.size(nest.rows), 8 if nest.chained else 32)
    width = usual.columns if nest.chained else even_tile(columns, 64, LANES)
    steps = partial(base, keys=_DEPTH, depth=_DEPTH, chunk=_DEPTH)
    return steps(rows=rows, columns=width, stretch=usual.stretch, reload=nest.chained)


def _holds_pieces(nest: Nest) -> bool:
    """Whether registers hold two pieces of the queries beside the accumulator."""
    inner, outer = nest.inner_products, nest.outer_products
    return len(inner) == len(outer) == 1 and nest.size(inner[0].axis) <= 128


def _sharing(nest: Nest, alone: Schedule) -> Schedule | None:
    """For several subgroups that convert their operands together, each with the tile `alone`."""
    subgroups = power_of_two(-(-nest.size(nest.rows) // alone.rows), _SUBGROUPS)
    if subgroups == 1:
        return None
    rows = alone.rows * subgroups
    return replace(alone, rows=rows, subgroups=subgroups, staged=True, surveys=True)
