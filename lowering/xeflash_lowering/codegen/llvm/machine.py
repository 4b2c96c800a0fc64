"""What a target supplies to the emitter: its lanes, its loads, its shuffles and its matrix op."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...ir import index
from ...ir.dtypes import DType
from ...ir.expr import Axis, Load, Op
from ...ir.kernel import Block, Let, Write
from ...ir.matrix_unit import MatrixUnit
from .builder import INT16, INT32, Builder, Type, Value, constant, shaped


@dataclass(frozen=True)
class Access:
    """One register's worth of memory.

    Attributes:
        pointer: The address of the element, or of lane 0's, or what `offsets` count from.
        offsets: Each lane's element, where they do not simply follow one another.
        mask: Which lanes take part; None for all.
        whole: Whether all of them do, where that is cheaper to tell than by a vote.
        count: The lanes that take part are this many, from the first.
        harmless: An address that may always be read, which spares a masked load its branch.
    """

    pointer: Value
    element: Type
    align: int
    harmless: Value | None
    varying: bool = False
    offsets: Value | None = None
    mask: Value | None = None
    whole: Value | None = None
    count: int | None = None


@dataclass(frozen=True)
class BlockOperands:
    """The operands of a 2D block instruction: `width` and `pitch` in bytes.

    The block's x and y, in elements, are its tile's `origin` plus its own `shift`.
    """

    base: Value
    width: Value
    height: Value
    pitch: Value
    origin: tuple[Value, Value]
    shift: tuple[int, int]


class Machine(ABC):
    """Builds one kernel.

    A register holds a value for each of `lanes` lanes. Where `vectors` is set, the lanes are those
    of an LLVM vector, and a value that they all share is a scalar. Otherwise each lane is a
    work-item, and every value is a scalar.

    Attributes:
        pins: Its compiler would move all of an address into a loop, unless that is `pinned`.
        masks_are_slow: A masked access takes long if its address is not mapped.
        neighbours: As the kernel's.
    """

    builder: Builder
    lanes: int
    vectors: bool
    neighbours = 1
    pins = False
    masks_are_slow = False

    def dealt(self, axis: Axis | None) -> int:
        """The distance between the points that neighbouring lanes hold in one register."""
        return 1 if axis is None or index.fixed(axis.extent) <= self.lanes else self.neighbours

    @abstractmethod
    def start(
        self, name: str, parameters: Sequence[Type | None], group_size: int
    ) -> Sequence[Value]:
        """Opens the kernel and gives its parameters. None stands for a pointer to a buffer."""

    @abstractmethod
    def group(self) -> Value:
        """The number of the work-group, as an i32."""

    @abstractmethod
    def lane(self) -> Value:
        """Each lane's number, as an i32."""

    @abstractmethod
    def math(self, name: str, *operands: Value) -> Value:
        """A floating-point operation that LLVM has no instruction for."""

    @abstractmethod
    def across_lanes(
        self, kind: str, dtype: DType, value: Value, combine: Callable[[Value, Value], Value]
    ) -> Value:
        """The reduction of one register. `combine` does `kind` elementwise."""

    def to_bf16(self, value: Value) -> Value:
        builder = self.builder
        bits = builder.bitcast(value, shaped(INT32, value))
        number = partial(constant, like=bits)
        odd = builder.and_(builder.lshr(bits, number(16)), number(1))
        rounded = builder.add(bits, builder.add(odd, number(0x7FFF)))
        is_nan = builder.fcmp_unordered("uno", value, value)
        high = builder.lshr(builder.select(is_nan, number(0x7FC00000), rounded), number(16))
        return builder.trunc(high, shaped(INT16, value))

    def load(self, access: Access) -> Value:
        builder, pointer = self.builder, access.pointer
        if access.mask is None:
            return builder.load(pointer, typ=access.element, align=access.align)
        zero = access.element(None)
        if access.harmless is not None:
            pointer = builder.select(access.mask, pointer, access.harmless)
            value = builder.load(pointer, typ=access.element, align=access.align)
            return builder.select(access.mask, value, zero)
        before = builder.block
        with builder.if_then(access.mask):
            value, inside = (
                builder.load(pointer, typ=access.element, align=access.align),
                builder.block,
            )
        return builder.merge((before, [zero]), (inside, [value]))[0]

    def store(self, access: Access, value: Value) -> None:
        if access.mask is None:
            self.builder.store(value, access.pointer, align=access.align)
            return
        with self.builder.if_then(access.mask):
            self.builder.store(value, access.pointer, align=access.align)

    def pair(self, low: Value, high: Value) -> Value:
        return self.builder.pair(low, high)

    def free_registers(self) -> None:
        """Comes before a loop whose sums will need most of them."""
        return

    def opaque(self, value: Value) -> Value:
        """The same integer or address, where it helps the back end not to see how it was made."""
        return value

    def uniform(self, value: Value) -> Value:
        """A value that all lanes share, in the form in which the device's compiler knows that."""
        return value

    def agree(self, vote: Value) -> Value:
        """Whether it holds for any of the workers that must take the same branches as this one."""
        return vote

    def finish(self) -> None:
        self.builder.ret_void()

    # A target has the rest only if its own passes ask for it.

    def divide(self, lanes: int) -> None:
        """Makes a worker of every so many lanes of a subgroup."""
        raise NotImplementedError

    def pinned(self, offset: Value) -> Value:
        """The same i64, in a form that the device's compiler cannot work out again."""
        raise NotImplementedError

    def worker(self) -> Value:
        raise NotImplementedError

    def prefetch(self, pointer: Value) -> None:
        raise NotImplementedError

    def advance(self, pointer: Value, count: Value, pitch: Value) -> Value:
        """By the product of two i32, in bytes."""
        raise NotImplementedError

    def start_copy(self, destination: Access, source: Access) -> None:
        """From global to local memory, with zeros where the source is masked."""
        raise NotImplementedError

    def barrier(self) -> None:
        raise NotImplementedError

    def broadcast(self, value: Value, lane: int | Value) -> Value:
        raise NotImplementedError

    def transpose(self, registers: Sequence[Value]) -> list[Value]:
        raise NotImplementedError

    def across_each(
        self, registers: Sequence[Value], combine: Callable[[Value, Value], Value]
    ) -> Value:
        """Lane n gets the reduction of register n."""
        raise NotImplementedError

    def word(self, scalars: Any, x: Op) -> Value:
        """A "pair" or a "quad". `scalars` are the kernel's `Expressions`."""
        raise NotImplementedError

    def in_tile_register(
        self, statement: Let | Write, register: int, address: Callable[[Load], Value]
    ) -> None:
        raise NotImplementedError

    def dot_pairs(self, left: Value, right: Value, total: Value) -> Value:
        raise NotImplementedError

    def dot_bytes(self, unsigned: Value, signed: Value, total: Value) -> Value:
        raise NotImplementedError

    def matrix_multiply(self, unit: MatrixUnit, left: Value, right: Value, total: Value) -> Value:
        raise NotImplementedError

    def load_matrices(self, row: Value, transposed: bool) -> Sequence[Value]:
        """Four 8 x 8 matrices of 16-bit elements. Each work-item points to a `row` of them."""
        raise NotImplementedError

    def block_load(self, block: Block, region: BlockOperands) -> Callable[[int], Value]:
        """Gives a function from an element's number, within a lane, to the element."""
        raise NotImplementedError

    def block_store(self, block: Block, region: BlockOperands, elements: Sequence[Value]) -> None:
        raise NotImplementedError

    def block_prefetch(self, block: Block, region: BlockOperands) -> None:
        raise NotImplementedError
