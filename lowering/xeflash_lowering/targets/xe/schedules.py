"""The schedule of the targets with 2D block IO.

A subgroup holds its rows' accumulators in registers for the whole loop, and loads its operands
straight to registers, with no local memory. So the tile follows from a count of registers.
"""

from functools import partial

from ...ir.expr import Load
from ...ir.patterns import Chunks
from ...ir.rewrite import axes_in
from ...ir.surface import surface
from ...passes.softmax.match import first_softmax
from ...schedule.gpu import plain_schedule
from ...schedule.nest import Nest
from ...schedule.operands import Operands
from ...schedule.registers import footprint
from ...schedule.tiles import (
    Schedule,
    even_tile,
    power_of_two,
    round_up,
)
from ...schedule.units import Units, native_unit, piecewise_stretch
from .block_io import LANES, need_of

_REGISTER = 64  # bytes, and a subgroup has 256 registers


def block_schedule(nest: Nest, operands: Operands, units: Units) -> Schedule:
    rows, columns = nest.size(nest.rows), nest.size(nest.columns)
    if not nest.products:
        return plain_schedule(nest, LANES, lean=operands.fallback)

    native = native_unit(units, nest.operand_types)
    longest = next((keys for keys in (32, 16) if _streams_in_blocks(nest, keys, operands)), 0)
    if not native or not longest:
        # Addresses, or the pieces of an f32, take the registers that a larger tile would need.
        width = even_tile(columns, 128 if nest.chained else 64, LANES)
        summed = width * len(nest.outer_products)
        stretch = None if native else piecewise_stretch(nest)
        if longest:
            most = 16 if summed <= 64 and len(nest.inner_products) < 2 else 8
        else:
            crowded = stretch or (nest.chained and not first_softmax(nest.compute))
            most = 8 if summed <= (64 if crowded else 128) else 4
        return Schedule(
            rows=power_of_two(rows, most),
            columns=width,
            keys=16,
            depth=16,
            chunk=16,
            multiple=LANES,
            stretch=stretch,
            reload=True,
        )
    if not nest.chained:
        tall, wide = power_of_two(rows, 32), even_tile(columns, 64, LANES)
        return Schedule(rows=tall, columns=wide, keys=32, depth=32, chunk=32, multiple=LANES)

    width = even_tile(columns, 256 // len(nest.outer_products), LANES)
    rows = power_of_two(rows, 16 if width * len(nest.outer_products) <= 128 else 8)
    held = partial(footprint, nest, rows=rows, columns=width, multiple=LANES)
    # With a longer step, Intel's compiler has too few registers left to load ahead.
    roomy = (
        width * len(nest.outer_products) <= 128
        and held(keys=32).accumulators + held(keys=32).scores <= 160 * _REGISTER
        and len(nest.inner_products) == 1
    )
    keys = min(32 if roomy else 16, longest, round_up(nest.size(nest.long_axis), LANES)) or LANES
    return Schedule(
        rows=rows,
        columns=width,
        keys=keys,
        depth=256,
        chunk=keys,
        multiple=LANES,
        speculates=True,
        separates=columns * len(nest.outer_products) > 128,
        reload=held(keys=keys).in_registers > 176 * _REGISTER,
    )


def _streams_in_blocks(nest: Nest, step: int, operands: Operands) -> bool:
    """Whether block loads can bring the operands that change in each step of `step` keys."""
    assert nest.long_axis is not None
    keys = Chunks(nest.long_axis, step)
    tiled = {nest.rows, nest.columns, keys.inner, *(each.axis for each in nest.products)}
    for load in map(keys, nest.streamed):
        assert isinstance(load, Load)
        axes = [axis for axis in axes_in(load.varies) if axis in tiled]
        if len(axes) > 1:
            box = surface(load.tensor, load.indices, load.mask, axes)
            if box is None or not operands.allows(need_of(box, operands), at_any_price=True):
                return False
    return True
