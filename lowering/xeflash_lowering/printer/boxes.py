"""Recognises a load or a store that covers a box.

x[b, 16*I + i, d] if 16*I + i < M      is      x[b : 1, 16*I : min(16, M - 16*I), 0 : D]
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..ir.dtypes import INDEX
from ..ir.expr import ONE, ZERO, Axis, Expr
from ..ir.index import linear, margin, static
from ..ir.program import Window
from ..ir.scalar import cast, conjuncts, op


@dataclass(frozen=True)
class Box:
    """`axes` are what the dimensions of `window` run along: None for a single index."""

    window: Window
    axes: tuple[Axis | None, ...]

    @property
    def kept(self) -> list[Axis]:
        return [axis for axis in self.axes if axis is not None]

    @property
    def sizes(self) -> list[Expr]:
        return list(self.window.shape)


def strided(indices: Sequence[Expr], axes: Collection[Axis]) -> Box | None:
    """The box that the indices sweep, if each follows at most one of `axes`, all different."""
    along: list[Axis | None] = []
    offsets, strides = [], []
    for index in indices:
        axis = next((axis for axis in axes if axis in index.varies), None)
        line = (ONE, index) if axis is None else linear(index, axis)
        if line is None or (static(line[0]) or 0) < 1 or not line[1].varies.isdisjoint(axes):
            return None
        if axis is not None and axis in along:
            return None
        along.append(axis)
        strides.append(line[0])
        offsets.append(line[1])
    sizes = tuple(ONE if axis is None else axis.extent for axis in along)
    dropped = frozenset(d for d, axis in enumerate(along) if axis is None)
    return Box(Window(tuple(offsets), sizes, tuple(strides), dropped), tuple(along))


def masked(indices: Sequence[Expr], mask: Expr, axes: Collection[Axis]) -> Box | None:
    """The part of that box where `mask` holds, if the mask only cuts dimensions short."""
    box = strided(indices, axes)
    if box is None:
        return None
    sizes, dropped = list(box.window.sizes), box.window.dropped
    for condition in conjuncts(mask):
        cut = [axis for axis in axes if axis in condition.varies]
        if not cut and sizes:
            dimension = box.axes.index(box.kept[0]) if box.kept else 0
            sizes[dimension] *= cast(condition, INDEX)
            dropped -= {dimension}
            continue
        slack = margin(condition)
        if slack is None or len(cut) != 1 or cut[0] not in box.axes:
            return None
        line = linear(slack, cut[0])
        if line is None or static(line[0]) != -1:
            return None
        dimension = box.axes.index(cut[0])
        sizes[dimension] = op("min", sizes[dimension], op("max", line[1] + 1, ZERO))
    return Box(Window(box.window.offsets, tuple(sizes), box.window.strides, dropped), box.axes)
