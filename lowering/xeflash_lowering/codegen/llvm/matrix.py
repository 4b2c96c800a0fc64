"""Unroll a contraction into a worker's matrix operations.

The left operand has its summed axis along the lanes, and the result has its columns there. That is
how DPAS and `mma.sync` take them, so nothing moves between lanes from one product to the next.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from ...ir import index
from ...ir.dtypes import I8
from ...ir.expr import Axis
from ...ir.kernel import Let
from ...ir.matrix_unit import MatrixUnit
from .builder import FLOAT, INT16, INT32, Value
from .machine import Machine
from .registers import Point, Registers, join_bytes, points

_BAND = 16  # the rows of a transpose that one block load serves


@dataclass(frozen=True)
class Product:
    """`start`, plus the product of each pair of operands. They go through the sum together."""

    axis: Axis
    unit: MatrixUnit
    start: Callable[[Point], Value]
    pairs: tuple[tuple[Registers, Registers], ...]
    unsigned: tuple[bool, bool]


def is_turned(let: Let) -> bool:
    """Whether a product has its rows along the lanes, so that the unit makes its transpose."""
    return let.layout is not None and let.layout.lanes is not let.axes[-1]


def multiply(machine: Machine, let: Let, product: Product) -> Callable[[Point], Value]:
    """Gives the result's registers. Nothing is emitted until one of them is asked for."""
    if not is_turned(let):
        rows = index.fixed(let.axes[0].extent) if len(let.axes) == 2 else 1
        totals = cache(partial(_multiply, machine, let, product, range(rows)))
        return lambda point: totals()[point]
    return _multiply_turned(machine, replace(let, axes=let.axes[::-1]), product)


def _multiply_turned(machine: Machine, let: Let, product: Product) -> Callable[[Point], Value]:
    """`let` has the axes of the transpose."""
    # A result that is larger than the operands is made in bands, each used before the next.
    rows = index.fixed(let.axes[0].extent)
    band = _BAND if rows >= index.fixed(product.axis.extent) else rows
    bands = [range(top, min(top + band, rows)) for top in range(0, rows, band)]
    steps = range(0, index.fixed(product.axis.extent), product.unit.k)
    order = [(row, step) for each in bands for step in steps for row in each[::_BAND]]

    def streamed(tile: Registers) -> Registers:
        """Reading it loads the next blocks too. The other operand has no registers for that."""

        def read(point: Point) -> Value:
            for later in order[order.index(point) :][: 1 + tile.ahead] if point in order else ():
                tile.force(later)
            return tile.at(point)

        registers = Registers(tile.axes, tile.lanes, read)
        registers.in_pairs = tile.in_pairs
        return registers

    transpose = Product(
        product.axis,
        product.unit,
        start=lambda point: product.start(point[::-1]),
        pairs=tuple((streamed(right.turned()), left.turned()) for left, right in product.pairs),
        unsigned=product.unsigned[::-1],
    )
    for _, right in transpose.pairs:
        right.ahead = 0
    totals = cache(partial(_multiply, machine, let, transpose))
    return lambda point: totals(bands[point[1] // band])[point[::-1]]


def _multiply(machine: Machine, let: Let, product: Product, rows: range) -> dict[Point, Value]:
    kind = _ByteDpas if product.unit.operands is I8 else _UNITS[product.unit.instruction]
    unit = kind(machine, let, product)
    depth, columns = index.fixed(product.axis.extent), index.fixed(let.axes[-1].extent)
    lefts = cache(unit.left)
    totals: dict[tuple[int, int], Value] = {}
    order = list(itertools.product(range(0, depth, unit.k), unit.columns(columns)))
    # The longer dimension goes outermost, so that each stretch of it is soon finished with.
    if isinstance(unit, _Dpas) and columns >= depth:
        order.sort(key=lambda pair: pair[1])
    for (at, (step, column)), (left, right) in itertools.product(enumerate(order), product.pairs):
        for point in order[at : at + 1 + right.ahead] if right.ahead else ():
            right.force(point)
        rights = unit.right(right, step, column)
        for row in rows[:: unit.m]:
            if (row, column) not in totals:
                totals[row, column] = unit.pack([product.start(p) for p in unit.block(row, column)])
            totals[row, column] = unit.add(lefts(left, row, step), rights, totals[row, column])
    return {
        point: register
        for corner, total in totals.items()
        for point, register in zip(unit.block(*corner), unit.unpack(total), strict=True)
    }


class _Unit(ABC):
    """How one operation of M x N x K takes its operands from a lane's registers."""

    def __init__(self, machine: Machine, let: Let, product: Product) -> None:
        unit = product.unit
        self.machine, self.builder, self.unit = machine, machine.builder, unit
        self.m, self.n, self.k, self.rank = unit.m, unit.n, unit.k, len(let.axes)

    def columns(self, count: int) -> list[int]:
        """The first register of each operation's columns."""
        axis = Axis("n", count)
        return [at for (at,) in points([axis], axis, self.n, self.unit.neighbours)]

    def block(self, row: int, column: int) -> list[Point]:
        """The registers of a result, or of a left operand's first columns."""
        return [(row + r, column)[-self.rank :] for r in range(self.m)]

    def pack(self, registers: list[Value]) -> Value:
        return registers

    def unpack(self, total: Value) -> list[Value]:
        return list(total)

    @abstractmethod
    def left(self, tile: Registers, row: int, step: int) -> Value: ...

    @abstractmethod
    def right(self, tile: Registers, step: int, column: int) -> Value: ...

    def add(self, left: Value, right: Value, total: Value) -> Value:
        return self.machine.matrix_multiply(self.unit, left, right, total)


class _Fma(_Unit):
    """Each element of the left operand is broadcast from the lane that holds it."""

    def __init__(self, machine: Machine, let: Let, product: Product) -> None:
        super().__init__(machine, let, product)
        self.broadcast = cache(machine.broadcast)

    def left(self, tile: Registers, row: int, step: int) -> Value:
        return [tile.at(point) for point in self.block(row, step)]

    def right(self, tile: Registers, step: int, column: int) -> Value:
        return [tile.at((step + r, column)) for r in range(self.k)]

    def add(self, left: Value, right: Value, total: Value) -> Value:
        for lane, factor in enumerate(right):
            pairs = zip(left, total, strict=True)
            total = [self.machine.math("fma", self.broadcast(x, lane), factor, y) for x, y in pairs]
        return total


class _Dpas(_Unit):
    """On 8 lanes, lane l holds columns 2l and 2l + 1 of every 16, as the left operand must.

    So one operation makes the even columns of a result, and another the odd ones.
    """

    def pack(self, registers: list[Value]) -> Value:
        return self.builder.vector(registers)

    def unpack(self, total: Value) -> list[Value]:
        return self.builder.components(total)

    def left(self, tile: Registers, row: int, step: int) -> Value:
        if self.unit.neighbours > 1:
            halves = (map(tile.at, self.block(row, at)) for at in (step, step + 1))
            return self.pack(list(map(self.builder.pair, *halves)))
        return self.pack([self.builder.bitcast(tile.at(p), INT16) for p in self.block(row, step)])

    def right(self, tile: Registers, step: int, column: int) -> Value:
        rows = range(step, step + self.k, self.unit.packing)
        return self.pack([tile.word(self.builder, row, column, self.unit.packing) for row in rows])


class _ByteDpas(_Dpas):
    """Lane l gives points 2l and 2l + 1 of the left operand, which a block load can bring.

    Any other tile has points l and l + 16 there. The right operand then follows that order.
    """

    def __init__(self, machine: Machine, let: Let, product: Product) -> None:
        super().__init__(machine, let, product)
        first, second = product.unsigned  # the two lowest bits of the code say "signed"
        self.unit = replace(self.unit, code=self.unit.code - first - 2 * second)
        self.in_order = product.pairs[0][0].in_pairs

    def columns(self, count: int) -> list[int]:
        return list(range(0, count, self.n))

    def left(self, tile: Registers, row: int, step: int) -> Value:
        if self.in_order:
            return self.pack(list(map(tile.at, self.block(row, step))))
        halves = (map(tile.at, self.block(row, at)) for at in (step, step + self.n))
        return self.pack(
            [
                self.builder.trunc(join_bytes(self.builder, pair), INT16)
                for pair in zip(*halves, strict=True)
            ]
        )

    def right(self, tile: Registers, step: int, column: int) -> Value:
        if self.in_order:
            return super().right(tile, step, column)
        held = [tile.at((step + at + half, column)) for at in range(self.n) for half in (0, self.n)]
        return self.pack(
            [join_bytes(self.builder, held[at : at + 4]) for at in range(0, self.k, 4)]
        )


class _Mma(_Unit):
    """m16n8k16, as one of a warp's eight workers sees it: two rows, or one and a row of zeros.

    Lane l of its four holds columns 2l and 2l + 1 of every eight. See `fragments` for the right
    operand.
    """

    def columns(self, count: int) -> list[int]:
        return list(range(0, count, self.n))

    def block(self, row: int, column: int) -> list[Point]:
        places = itertools.product(range(self.m), range(self.unit.neighbours))
        return [(row + r, column + c)[-self.rank :] for r, c in places]

    def pack(self, registers: list[Value]) -> Value:
        return [*registers, FLOAT(0), FLOAT(0)][:4]

    def unpack(self, total: Value) -> list[Value]:
        return list(total[: 2 * self.m])

    def left(self, tile: Registers, row: int, step: int) -> Value:
        words = []
        for half in (step, step + 8):
            held = [tile.at(point) for point in self.block(row, half)]
            words += [*map(self.machine.pair, held[::2], held[1::2]), INT32(0)][:2]
        return words

    def right(self, tile: Registers, step: int, column: int) -> Value:
        return [tile.word(self.builder, half, column) for half in (step, step + 8)]


_UNITS: dict[str, type[_Dpas | _Mma | _Fma]] = {"dpas": _Dpas, "mma": _Mma, "fma": _Fma}
