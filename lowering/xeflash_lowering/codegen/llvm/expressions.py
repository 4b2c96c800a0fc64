"""Emit scalar expressions, one register at a time.

By the time that an expression gets here, its tile axes are constants, or a constant plus `lane`.
So emitting is a memoised walk, and equal subexpressions of different registers are emitted once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from llvmlite import ir

from ...ir import index
from ...ir.dtypes import I1, INDEX
from ...ir.expr import TRUE, ZERO, Axis, Const, Expr, Load, Op, Tensor
from ...ir.interning import remembered
from ...ir.rewrite import axes_in, substitute, walk
from ...ir.scalar import all_of, conjuncts, op
from ...ir.semantics import CONVERSIONS
from ..memory import contiguous
from . import arithmetic
from .builder import (
    INT8,
    INT32,
    INT64,
    LOCAL_SPACE,
    Type,
    Value,
    constant,
    element_type,
    is_vector,
)
from .machine import Access, Machine

Locate = Callable[[Tensor], tuple[Value, Sequence[Expr]]]
Read = Callable[[Sequence[Expr]], Value]


class Expressions:
    """
    Attributes:
        tiles: How to read a register of each tile that is in scope.
        changing: The global tensors whose buffers the kernel writes.
        innermost: On a CPU, the counter of the current loop, if that has no loop in it.
        locate: The first element of a global tensor, and its strides.
    """

    def __init__(self, machine: Machine, locate: Locate) -> None:
        self.machine, self.builder, self.locate = machine, machine.builder, locate
        self.lane = Axis("lane", machine.lanes)
        self.tiles: dict[Tensor, Read] = {}
        self._known: dict[object, Value] = {}
        self._outer: list[dict[object, Value]] = []  # what the enclosing scopes know
        self.changing: set[Tensor] = set()
        self.innermost: Axis | None = None
        self._volatile: list[object] = []
        self._pinned: dict[Axis, dict[tuple[Value, Expr], Value]] = {}
        self._private: dict[Tensor, Value] = {}
        self.bind(self.lane, machine.lane())

    def bind(self, symbol: Expr, value: Value) -> None:
        """Gives an axis or a launch parameter its value."""
        self._known[symbol] = value

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is emitted inside does not dominate what follows."""
        self._outer.append(self._known)
        self._known = self._known.copy()
        yield
        self._known = self._outer.pop()

    def remember(self, key: object, emit: Callable[[], Value]) -> Value:
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = emit()
            if self._volatile:
                self._volatile.append(key)
        return known

    def is_ready(self, x: Expr) -> bool:
        """Whether every axis and tile that `x` reads has its value by now."""
        nodes = [
            node for node in walk(x, into=lambda n: n not in self._known) if node not in self._known
        ]
        tiles = all(node.tensor in self.tiles for node in nodes if isinstance(node, Load))
        return tiles and not any(isinstance(node, Axis) for node in nodes)

    def note_read(self, load: Load) -> None:
        """Call it before emitting a load, so that `forget_scratch` covers what is made of that."""
        self._volatile += [] if load.tensor.space == "global" else [load]

    def forget_scratch(self) -> None:
        """Private memory changes, so drop all that was emitted since it was first read."""
        for known in (*self._outer, self._known):
            for key in known.keys() & self._volatile:
                del known[key]
        self._volatile.clear()

    def value(self, x: Expr) -> Value:
        if x.dtype is INDEX:
            return self.integer(x, INT64)
        return self.remember(x, partial(self._value, x))

    def register(self, x: Expr) -> Value:
        """As `value`, but with a place for each lane even where they all agree."""
        return self.spread(self.value(x))

    def spread(self, value: Value) -> Value:
        if not self.machine.vectors or is_vector(value):
            return value
        return self.remember(
            ("splat", value), lambda: self.builder.splat(value, self.machine.lanes)
        )

    def apply(self, name: str, like: Expr, *values: Value) -> Value:
        """The operation on values that have the type of `like`."""
        if any(map(is_vector, values)):
            first = values[:1] if name == "select" and not is_vector(values[0]) else ()
            values = (*first, *map(self.spread, values[len(first) :]))
        return arithmetic.operation(self.machine, name, like.dtype, *values)

    def _value(self, x: Expr) -> Value:
        match x:
            case Const():
                return arithmetic.literal(x.value, x.dtype)
            case Load(tensor=Tensor(space="tile")):
                return self.tiles[x.tensor](x.indices)
            case Load():
                self.note_read(x)
                value = self.machine.load(self.access(x.tensor, x.indices, x.mask))
                return (
                    self.builder.icmp_unsigned("!=", value, constant(0, value))
                    if x.dtype is I1
                    else value
                )
            case Op(name="pair" | "quad"):
                return self.machine.word(self, x)
            case Op(name="dot4us" | "dot4su"):
                left, right, total = map(self.register, x.children)
                ordered = (left, right) if x.name == "dot4us" else (right, left)
                total = self.machine.dot_bytes(*ordered, total)
                return total if self.lane in x.varies else self.builder.component(total, 0)
            case Op(name="dot2"):
                return self.machine.dot_pairs(*map(self.register, x.children))
            case Op(children=(source,)) if x.name in CONVERSIONS:
                value = self.exact(source)[0] if source.dtype is INDEX else self.value(source)
                return arithmetic.convert(self.machine, x.name, value, source.dtype, x.dtype)
            case Op(children=(first, *_)) if first.dtype is INDEX:
                return self._compare(x)
        assert isinstance(x, Op), f"{x} is not bound"
        return self.apply(x.name, x.children[-1], *map(self.value, x.children))

    def run_word(self, load: Load, run: int) -> tuple[Value, int]:
        """The word that holds the element, out of one load of its `run`, and its place there."""
        start, position = run_start(load.indices, run)

        def words() -> list[Value]:
            access = self.run_access(load.tensor, start, load.mask, run)
            return self.builder.components(self.machine.load(access))

        self.note_read(load)
        number, place = divmod(position, 4 // load.dtype.bytes)
        return self.remember((load.tensor, start, load.mask), words)[number], place

    def run_access(self, tensor: Tensor, start: Sequence[Expr], mask: Expr, run: int) -> Access:
        """A run moves as 32-bit words. Only local memory is known to be aligned to more."""
        size = run * tensor.dtype.bytes
        words = INT32 if size == 4 else ir.VectorType(INT32, size // 4)
        align = min(size, 16) if tensor.space == "local" else 4
        return replace(self.access(tensor, start, mask), element=words, align=align)

    # Indices. 64-bit arithmetic is slow on GPUs and halves a CPU's lanes, so avoid it if possible.

    def exact(self, *indices: Expr) -> list[Value]:
        """The indices, all at the least width that holds them."""
        width = INT32 if all(index.fits(x, 32) for x in indices) else INT64
        return [self.integer(x, width) for x in indices]

    def integer(self, x: Expr, width: Type) -> Value:
        """The low bits of an index."""
        return self.remember((x, width), partial(self._integer, x, width))

    def _integer(self, x: Expr, width: Type) -> Value:
        if x in self._known:
            return self.builder.resize(self._known[x], width)
        match x:
            case Const():
                return width(
                    (x.value + 2 ** (width.width - 1)) % 2**width.width - 2 ** (width.width - 1)
                )
            case Load():
                return self.builder.resize(self.remember(x, partial(self._value, x)), width)
            case Op(name="add" | "mul"):
                return self.apply(x.name, x, *(self.integer(child, width) for child in x.children))
            case Op(name="select", children=(condition, *sides)):
                values = (self.integer(side, width) for side in sides)
                return self.apply("select", x, self.value(condition), *values)
            case Op(children=(source,)) if x.name in CONVERSIONS:
                value = arithmetic.convert(
                    self.machine, x.name, self.value(source), source.dtype, INDEX
                )
            case Op(name="floordiv", children=(a, Const(value=by))) if (
                by > 0 and by.bit_count() == 1
            ):
                (value,) = self.exact(a)
                value = self.builder.ashr(value, constant(by.bit_length() - 1, value))
            case Op(name="floordiv") if all(map(index.nonnegative, x.children)):
                value = self.apply("divu", x, *self.exact(*x.children))
            case Op(name="floordiv" | "min" | "max"):
                value = self.apply(x.name, x, *self.exact(*x.children))
            case _:
                assert isinstance(x, Op), f"{x} is not bound"
                value = self.apply(x.name, x, *map(self.value, x.children))
        return self.builder.resize(value, width)

    def _compare(self, x: Op) -> Value:
        slack = index.margin(x)
        difference = x.children[0] if x.name == "eq" and x.children[1] is ZERO else slack
        sides = {} if difference is None else index.terms(difference)
        if sorted(sides.values()) == [-1, 1] and all(len(side) == 1 for side in sides):
            # Their difference would need a wider type than they do.
            (low,), (high,) = sorted(sides, key=sides.__getitem__)
            if self.lane not in (low, high):
                return self.apply(x.name, low, *self.exact(low, high))
        parts = None if slack is None else index.linear(slack, self.lane)
        slope = None if parts is None else index.static(parts[0])
        if parts is None or not slope or abs(slope) > 2**20:
            return self.apply(x.name, x.children[0], *self.exact(*x.children))
        # Only the lane's own part is per lane, and that is the same for every register.
        rest = parts[1]
        if not index.fits(rest, 32):
            near = index.terms(rest).get((), 0)  # what tells the registers apart stays outside
            near = near if abs(near) <= 2**20 else 0
            rest = op("max", op("min", rest - near, 2**30), -(2**30)) + near
        return self.apply("le", rest, *self.exact(self.lane * -slope, rest))

    # Memory

    def access(self, tensor: Tensor, indices: Sequence[Expr], mask: Expr, step: int = 1) -> Access:
        """The lanes follow one another if they are `step` elements apart."""
        element = INT8 if tensor.dtype is I1 else element_type(tensor.dtype)
        first, strides = self._first_element(tensor, element)
        position = index.dot(indices, strides)
        at = partial(self.address, first, element=element)
        harmless = None if tensor in self.changing else first
        plain = partial(Access, element=element, align=tensor.dtype.bytes, harmless=harmless)
        if not self.machine.vectors or self.lane not in position.varies | mask.varies:
            return plain(at(position), mask=None if mask is TRUE else self.value(mask))

        parts = index.linear(position, self.lane)
        count = self._prefix(mask)
        masks = {} if mask is TRUE else {"mask": self.register(mask), "count": count}
        if parts is None or index.static(parts[0]) != step:
            uniform = ZERO if parts is None else parts[1]
            return plain(
                at(uniform), varying=True, offsets=self.register(position - uniform), **masks
            )
        if mask is not TRUE and count is None and (whole := self._everywhere(mask)) is not None:
            masks["whole"] = self.value(whole)
        return plain(self._redirected(at(parts[1]), first, mask), varying=True, **masks)

    def _redirected(self, pointer: Value, first: Value, mask: Expr) -> Value:
        """A row that is wholly masked may lie in a page that is not there, which x86 is slow at."""
        shared = all_of(x for x in conjuncts(mask) if self.lane not in x.varies)
        if shared is TRUE or not self.machine.masks_are_slow:
            return pointer
        return self.builder.select(self.value(shared), pointer, first)

    def pin(self, load: Load, counter: Axis) -> None:
        """Before a loop, works out the part of the address that its steps do not change."""
        element = INT8 if load.dtype is I1 else element_type(load.dtype)
        first, strides = self.locate(load.tensor)
        _, rest = _by_step(index.dot(load.indices, strides), counter)
        pinned = self._pinned.setdefault(counter, {})
        if (first, rest) not in pinned and self.is_ready(rest):
            offset = self.machine.pinned(self.integer(rest, INT64))
            pinned[first, rest] = self.builder.offset(first, offset, element)

    def unpin(self, counter: Axis) -> None:
        self._pinned.pop(counter, None)

    def pointer(self, load: Load) -> Value:
        return self.access(load.tensor, load.indices, TRUE).pointer

    def address(self, first: Value, position: Expr, element: Type) -> Value:
        """Adds last what tells neighbouring registers apart, which is the same in every step.

        The other way round, each register's address would be kept, per lane, outside the loop.
        """
        terms = index.terms(position)
        for counter, pinned in self._pinned.items():
            moving, rest = _by_step(position, counter)
            if (first, rest) in pinned:
                return self._advance(pinned[first, rest], moving, element)
        if self.innermost is not None and self.innermost in position.varies:
            moving, rest = _by_step(position - terms.get((), 0), self.innermost)
            if len(index.terms(rest)) > 1:
                start = partial(self.address, first, rest, element)
                first = self.remember((first, rest, "start"), lambda: self.machine.opaque(start()))
                terms = index.terms(position - rest)
        shared = {m: factor for m, factor in terms.items() if _has_axis(m)}
        pointer = first
        for part in (shared, *({m: factor} for m, factor in terms.items() if m not in shared)):
            step = index.from_terms(part)
            pointer = self.remember((pointer, step), partial(self._advance, pointer, step, element))
        return pointer

    def _advance(self, pointer: Value, step: Expr, element: Type) -> Value:
        width = INT32 if pointer.type.addrspace == LOCAL_SPACE else INT64
        return (
            pointer
            if step is ZERO
            else self.builder.offset(pointer, self.integer(step, width), element)
        )

    def _first_element(self, tensor: Tensor, element: Type) -> tuple[Value, Sequence[Expr]]:
        if tensor.space == "global":
            return self.locate(tensor)
        if tensor not in self._private:
            count = index.fixed(index.product(tensor.shape))
            reserve = self.builder.shared if tensor.space == "local" else self.builder.scratch
            self._private[tensor] = reserve(element, count)
        return self._private[tensor], contiguous(tensor)

    def _everywhere(self, mask: Expr) -> Expr | None:
        """An inequality that is affine in the lane holds for all if it does for the outer two."""
        for condition in conjuncts(mask):
            slack = index.margin(condition)
            if self.lane in condition.varies and not (
                slack is not None and index.linear(slack, self.lane)
            ):
                return None
        return all_of(substitute(mask, {self.lane: end}) for end in (ZERO, self.lane.extent - 1))

    def _prefix(self, mask: Expr) -> int | None:
        slack = index.margin(mask)
        return None if slack is None else index.static(slack + self.lane + 1)


@remembered
def _has_axis(monomial: index.Monomial) -> bool:
    return any(axes_in(atom.varies) for atom in monomial)


def _by_step(position: Expr, counter: Axis) -> tuple[Expr, Expr]:
    """The terms that change with the counter, and the others."""
    terms = index.terms(position).items()
    moving = index.from_terms({m: c for m, c in terms if any(counter in x.varies for x in m)})
    return moving, position - moving


def run_start(indices: Sequence[Expr], run: int) -> tuple[tuple[Expr, ...], int]:
    """The indices of the first element in this one's run, and how far into the run it is."""
    position = index.fixed(indices[-1] % run)
    return (*indices[:-1], indices[-1] - position), position
