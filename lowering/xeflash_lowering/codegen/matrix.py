"""Unroll a contraction into subgroup matrix operations.

The left operand has its summed axis along the lanes, and the right operand and the result have
their columns there. That is how DPAS takes them, so nothing moves between lanes.

On 8 lanes, DPAS wants points 2l and 2l + 1 of the sum in lane l, which holds l and l + 8. A sum
may be taken in any order, so both operands are packed in that one.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from ..ir import index
from ..ir.dtypes import DType
from ..ir.expr import Axis
from ..ir.kernel import Let
from .builder import INT16, Value
from .machine import Machine
from .registers import Point, Registers


@dataclass(frozen=True)
class Product:
    """`start`, plus the product of each pair of operands. They go through the sum together."""

    axis: Axis
    dtype: DType
    start: Callable[[Point], Value]
    pairs: tuple[tuple[Registers, Registers], ...]


def multiply(machine: Machine, let: Let, product: Product) -> dict[Point, Value]:
    assert let.layout is not None and let.layout.matrix is not None
    builder, (m, n, k) = machine.builder, let.layout.matrix
    depth, columns = index.fixed(product.axis.extent), index.fixed(let.axes[-1].extent)
    rows = index.fixed(let.axes[0].extent) if len(let.axes) == 2 else 1

    def block(row: int, column: int) -> list[Point]:
        return [(row + r, column)[-len(let.axes) :] for r in range(m)]

    folded = k > n

    @cache
    def a(left: Registers, row: int, step: int) -> Value:
        if not machine.dpas:
            return [left.at(p) for p in block(row, step)]
        if folded:
            halves = (map(left.at, block(row, at)) for at in (step, step + n))
            return builder.vector(list(map(builder.pair, *halves)))
        return builder.vector([builder.bitcast(left.at(p), INT16) for p in block(row, step)])

    def b(right: Registers, step: int, column: int) -> Value:
        if not machine.dpas:
            return [right.at((step + r, column)) for r in range(k)]
        firsts, apart = (range(n), n) if folded else (range(0, k, 2), 1)
        return builder.vector([right.pair(builder, step + r, column, apart) for r in firsts])

    broadcast = cache(machine.broadcast)

    def multiply_add(lefts: Value, rights: Value, total: Value) -> Value:
        if machine.dpas:
            return machine.matrix_multiply(product.dtype, lefts, rights, total)
        for lane, factor in enumerate(rights):
            pairs = zip(lefts, total, strict=True)
            total = [machine.math("fma", broadcast(x, lane), factor, sum_) for x, sum_ in pairs]
        return total

    pack, unpack = (builder.vector, builder.components) if machine.dpas else (list, list)
    totals: dict[tuple[int, int], Value] = {}
    order = list(itertools.product(range(0, depth, k), range(0, columns, n)))
    # The longer dimension goes outermost, so that each stretch of it is soon finished with.
    if machine.dpas and columns >= depth:
        order.sort(key=lambda pair: pair[1])
    for (step, column), (left, right) in itertools.product(order, product.pairs):
        rights = b(right, step, column)
        for row in range(0, rows, m):
            if (row, column) not in totals:
                totals[row, column] = pack([product.start(p) for p in block(row, column)])
            totals[row, column] = multiply_add(a(left, row, step), rights, totals[row, column])
    return {
        point: register
        for corner, total in totals.items()
        for point, register in zip(block(*corner), unpack(total), strict=True)
    }
