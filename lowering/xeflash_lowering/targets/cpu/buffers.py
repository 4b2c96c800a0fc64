"""Decide where each tile of a CPU kernel lives.

A tile is far larger than the register file, so it gets a private buffer, with its lane axis
innermost. A plain load needs none, since its users can read the tensor itself. A tile takes over
the buffer of one that it reads for the last time, so accumulators are updated in place.
"""

from dataclasses import dataclass, replace

from ...ir import index
from ...ir.dtypes import F32, HALVES
from ...ir.expr import Axis, Expr, Load, Tensor, as_index
from ...ir.kernel import For, Kernel, Let, Statement, map_exprs, new_tile, statements
from ...ir.patterns import narrow
from ...ir.rewrite import find, replacer
from ...ir.scalar import cast
from ..base import round_up


@dataclass(frozen=True)
class Buffer:
    """`axes` are in the order of memory."""

    tensor: Tensor
    axes: tuple[Axis, ...]
    lanes: Axis | None

    @property
    def ref(self) -> Load:
        return self.tensor[self.axes]


def new_buffer(tile: Tensor, axes: tuple[Axis, ...], lanes: Axis | None, width: int) -> Buffer:
    ordered = tuple(sorted(axes, key=lambda axis: axis is lanes))
    sizes = (round_up(index.fixed(a.extent), width if a is ordered[-1] else 1) for a in ordered)
    return Buffer(
        Tensor(tile.name, tile.dtype, tuple(map(as_index, sizes)), "private"), ordered, lanes
    )


def widen_tiles(kernel: Kernel) -> Kernel:
    """Makes each 16-bit tile an f32 one, so that it is converted once and not at every use."""
    wide = {
        each: new_tile(each.tile.name, F32, each.axes)
        for each in statements(kernel.body)
        if isinstance(each, Let) and each.tile.dtype in HALVES
    }
    reads: dict[Expr, Expr] = {}
    for old, tile in wide.items():
        reads[cast(old.ref, F32)] = tile[old.axes]
        reads[old.ref] = cast(tile[old.axes], old.tile.dtype)

    def widened(statement: Statement) -> Statement:
        if isinstance(statement, For):
            return replace(statement, body=tuple(map(widened, statement.body)))
        if isinstance(statement, Let) and statement in wide:
            return Let(wide[statement], statement.axes, cast(statement.value, F32))
        return statement

    return replace(kernel, body=map_exprs(map(widened, kernel.body), replacer(reads)))


def loaded(value: Expr) -> Load | None:
    """The load from global memory that `value` is, perhaps widened."""
    source = narrow(value)
    return source if isinstance(source, Load) and source.tensor.space == "global" else None


def contiguous_axis(value: Expr, axes: tuple[Axis, ...]) -> Axis | None:
    """The axis along which the first load in `value` moves one element at a time."""
    for load in find(Load, value):
        for axis in axes:
            if runs_along(load, axis):
                return axis
    return None


def runs_along(load: Load, axis: Axis) -> bool:
    parts = index.linear(load.indices[-1], axis) if load.indices else None
    others = any(axis in each.varies for each in load.indices[:-1])
    return parts is not None and index.static(parts[0]) == 1 and not others
