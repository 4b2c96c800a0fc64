"""Unroll a contraction into subgroup matrix instructions.

The left operand has its summed axis along the lanes, and the right operand and the result have
their columns there. That is how the instruction takes them, so nothing moves between lanes.
"""

import itertools
from collections.abc import Callable
from functools import cache

from ..ir import index
from ..ir.dtypes import DType
from ..ir.kernel import Let
from .builder import INT16, Value
from .machine import Machine
from .registers import Point, Registers


def multiply(
    machine: Machine,
    let: Let,
    dtype: DType,
    start: Callable[[Point], Value],
    left: Registers,
    right: Registers,
) -> dict[Point, Value]:
    assert let.layout is not None and let.layout.matrix is not None
    builder, (m, n, k) = machine.builder, let.layout.matrix
    depth, columns = (index.fixed(axis.extent) for axis in right.axes)
    rows = index.fixed(let.axes[0].extent) if len(let.axes) == 2 else 1

    def block(row: int, column: int) -> list[Point]:
        return [(row + r, column)[-len(let.axes) :] for r in range(m)]

    @cache
    def a(row: int, step: int) -> Value:
        return builder.vector([builder.bitcast(left.at(p), INT16) for p in block(row, step)])

    totals: dict[tuple[int, int], Value] = {}
    order = list(itertools.product(range(0, depth, k), range(0, columns, n)))
    # The longer dimension goes outermost, so that each stretch of it is soon finished with.
    for step, column in order if depth > columns else sorted(order, key=lambda pair: pair[1]):
        b = builder.vector([right.pair(builder, step + r, column) for r in range(0, k, 2)])
        for row in range(0, rows, m):
            if (row, column) not in totals:
                totals[row, column] = builder.vector([start(p) for p in block(row, column)])
            totals[row, column] = machine.matrix_multiply(
                dtype, a(row, step), b, totals[row, column]
            )
    return {
        point: register
        for corner, total in totals.items()
        for point, register in zip(block(*corner), builder.components(total), strict=True)
    }
