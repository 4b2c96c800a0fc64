"""Kernels: what one worker does, as statements over tiles of at most two dimensions.

A worker is a subgroup on a GPU, and a thread on a CPU. The statements hold the same scalar
expressions as a program does, but `Fold`s have become loops, and a `Reduce` stands only at the
top of a `Let`, in one of two forms:

    reduce<j>(x)                                  a reduction
    acc + add<k>(f32(a[i, k]) * f32(b[k, j]))     a contraction of two tiles; see `Contraction`

A contraction of two i8 tiles is summed in i32 instead.

On a CPU, a `Write` may hold a contraction too, which it adds to what is in memory.

A tile is read at exactly the axes that it spans. The `vector` stage has only tiles and global
memory, and no layouts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from .dtypes import INDEX, DType
from .expr import ONE, TRUE, ZERO, Axis, Expr, Load, Op, Reduce, Role, Tensor
from .matrix_unit import MatrixUnit
from .patterns import tensors_read
from .program import Function, Store
from .rewrite import find, replacer
from .scalar import cast, const, operands
from .semantics import DOTS


@dataclass(frozen=True)
class Block:
    """One 2D block instruction. `width` and `height` are in memory, in elements of `bytes`.

    The surface runs on through the `stacked` dimensions, each of which has its stride in rows.
    """

    kind: Literal["plain", "transform", "transpose"]
    bytes: int
    width: int
    height: int
    count: int = 1
    stacked: tuple[tuple[int, Expr], ...] = ()


@dataclass(frozen=True)
class Layout:
    """How a statement maps onto the hardware.

    `lanes` is the axis that is dealt out over the lanes, round robin; with None, every lane holds
    everything. A 16 x 32 tile with `lanes` along its columns, on 16 lanes, is 32 registers, and
    register (r, b) of lane l holds element [r, 16*b + l].

    Attributes:
        block: Moves a load or a store with 2D block instructions.
        only_if: A store moves in blocks where the call meets this, and else element by element.
        matrix: The instruction that does a contraction, with the rows that it takes here.
        run: Each lane moves that many neighbouring elements at once, from where the last index is
            a multiple of it. They share their mask.
        verbatim: The store's value is a load, whose runs move as they are, from any address.
        early: A load is issued where it stands, and not where it is first used. A store is a copy
            to local memory that lands by the next barrier.
        across: The right operand of NVIDIA's matrix instruction belongs to eight workers
            together, and has this axis dealt out over them.
        register: The CPU's tile register that holds the whole value.
    """

    lanes: Axis | None = None
    block: Block | None = None
    only_if: Expr = TRUE
    matrix: MatrixUnit | None = None
    run: int = 1
    verbatim: bool = False
    early: bool = False
    across: Axis | None = None
    register: int | None = None


@dataclass(frozen=True, eq=False)
class Let:
    """Defines `tile[axes] = value`."""

    tile: Tensor
    axes: tuple[Axis, ...]
    value: Expr
    layout: Layout | None = None

    @property
    def ref(self) -> Load:
        return self.tile[self.axes]


@dataclass(frozen=True, eq=False)
class Write:
    """Does `store` at every point of `axes`."""

    axes: tuple[Axis, ...]
    store: Store
    layout: Layout | None = None


@dataclass(frozen=True, eq=False)
class Prefetch:
    """Asks for what `load` would read over `axes` to be brought into the cache."""

    axes: tuple[Axis, ...]
    load: Load
    layout: Layout


@dataclass(frozen=True, eq=False)
class Barrier:
    """Waits for the whole work-group, and for what it has written to local memory."""


@dataclass(frozen=True, eq=False)
class Carry:
    """`tile` holds `init` in a loop's first step, then `update`; `result` is its last value."""

    tile: Tensor
    axes: tuple[Axis, ...]
    init: Expr
    update: Expr
    result: Tensor
    layout: Layout | None = None
    role: Role = None


@dataclass(frozen=True)
class Span:
    """The points of a tile axis that matter in a step. The others may be computed or left out.

    Attributes:
        count: No later point matters.
        band: A point matters to a row only where these inequalities hold, which are affine in both.
    """

    axis: Axis
    count: Expr
    band: Expr = TRUE

    def map(self, change: Callable[[Expr], Expr]) -> Span:
        return Span(self.axis, change(self.count), change(self.band))


@dataclass(frozen=True, eq=False)
class For:
    """Runs `body` for `counter` in `range(start, stop)`. All lanes agree on the bounds.

    A counter of extent 1 makes it an `if`. `following`, which only a target's passes set, is the
    counter's value in the next step, if that is not one more.
    """

    counter: Axis
    start: Expr
    stop: Expr
    body: tuple[Statement, ...]
    carries: tuple[Carry, ...] = ()
    span: Span | None = None
    following: Expr | None = None


Statement: TypeAlias = Let | Write | Prefetch | Barrier | For
# Gives the statement or statements to put in the place of one, or None to leave it as it is.
StatementRule: TypeAlias = Callable[[Statement], Statement | Iterable[Statement] | None]


@dataclass(frozen=True, eq=False)
class Kernel:
    """
    Attributes:
        grid: One work-group runs for each point of these axes; the last one changes fastest.
        worker: Counts the workers of a work-group, where there are several.
        busy: How many of those, from the first, have a tile.
        rows: The tile axis that all contractions share, if there is one.
        guard: What the kernel assumes of a call's sizes, strides and alignment.
        lanes: How many a worker has, where that is only part of a subgroup. The workers of a
            subgroup then take the same branches.
        neighbours: How many points in a row each lane is dealt, of an axis longer than the lanes.
    """

    name: str
    grid: tuple[Axis, ...]
    body: tuple[Statement, ...]
    rows: Axis | None = None
    worker: Axis | None = None
    busy: Expr = ONE
    guard: Expr = TRUE
    lanes: int | None = None
    neighbours: int = 1


@dataclass(frozen=True, eq=False)
class Module:
    """A function with its kernels, which stand for the `Compute`s of its body, in order.

    Each launch lists its variants, most demanding first. The `vector` stage has one each.
    """

    function: Function
    launches: tuple[tuple[Kernel, ...], ...]


@dataclass(frozen=True)
class Contraction:
    """`accumulator + add<axis>(left * right)`. The operands may be narrower than the sum."""

    accumulator: Expr
    axis: Axis
    left: Load
    right: Load
    step: str = "fma"  # the operation that adds one point's product to a total
    unsigned: tuple[bool, bool] = (False, False)  # how each operand's integers are read


def contraction(value: Expr) -> Contraction | None:
    """The parts of a `Let`'s value, if it is a contraction."""
    accumulator: Expr = const(0, value.dtype)
    if isinstance(value, Op) and value.name == "add":
        accumulator, value = value.children
    match value:
        case Reduce(kind="add", body=Op(name="mul", children=factors)):
            left, right = ((operands(x, "cast", "castu") or (x,))[0] for x in factors)
            first, second = (bool(operands(x, "castu")) for x in factors)
            if isinstance(left, Load) and isinstance(right, Load) and left is not right:
                return Contraction(accumulator, value.axis, left, right, unsigned=(first, second))
        case Reduce(body=Op(name=step, children=(Load() as left, Load() as right, _))):
            if step in DOTS:
                return Contraction(accumulator, value.axis, left, right, step)
    return None


def accumulates(statement: Statement) -> bool:
    """Whether it adds a contraction to what is in memory."""
    return isinstance(statement, Write) and contraction(statement.store.value) is not None


def matrix_products(body: Iterable[Statement]) -> Iterator[Contraction]:
    """The contractions that have been given to the matrix operation."""
    for each in statements(body):
        if isinstance(each, Let) and each.layout and each.layout.matrix:
            yield from filter(None, [contraction(each.value)])


def copied_rows(source: Load, worker: Axis) -> list[int]:
    """The dimensions of an early store's source whose strides, in bytes, must fit 32 bits."""
    return [n for n, index in enumerate(source.indices[:-1]) if worker in index.varies]


def statements(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, in order; a loop comes before its body."""
    for statement in body:
        yield statement
        if isinstance(statement, For):
            yield from statements(statement.body)


def rewrite_statements(body: Iterable[Statement], rule: StatementRule) -> tuple[Statement, ...]:
    """Applies `rule` to every statement, in order, and to a loop after its body."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, For):
            statement = replace(statement, body=rewrite_statements(statement.body, rule))
        new = rule(statement)
        result += [statement] if new is None else new if isinstance(new, Iterable) else [new]
    return tuple(result)


def rewrite_kernel(kernel: Kernel, rule: StatementRule) -> Kernel:
    return replace(kernel, body=rewrite_statements(kernel.body, rule))


def lets_of_step(body: Iterable[Statement]) -> Iterator[Let]:
    """The definitions in `body` that are in no inner loop, though they may be under an `if`."""
    for each in body:
        if isinstance(each, Let):
            yield each
        elif isinstance(each, For) and each.counter.extent is ONE:
            yield from lets_of_step(each.body)


def exprs_of(statement: Statement) -> list[Expr]:
    """The statement's own expressions, without those of a loop's body."""
    match statement:
        case Let():
            return [statement.value]
        case Write():
            return list(statement.store.exprs)
        case Prefetch():
            return [statement.load]
        case Barrier():
            return []
    ends = [expr for carry in statement.carries for expr in (carry.init, carry.update)]
    ends += [] if statement.following is None else [statement.following]
    ends += [] if statement.span is None else [statement.span.count, statement.span.band]
    return [statement.start, statement.stop, *ends]


def tiles_read(body: Iterable[Statement]) -> set[Tensor]:
    """By these statements, or by the bodies of their loops."""
    exprs = (expr for statement in statements(body) for expr in exprs_of(statement))
    return {load.tensor for load in find(Load, *exprs) if load.tensor.space == "tile"}


def without_dead_tiles(body: tuple[Statement, ...]) -> tuple[Statement, ...]:
    while True:
        read = tiles_read(body)
        unread = (x for x in statements(body) if isinstance(x, Let) and x.tile not in read)
        dead: dict[Statement, tuple[()]] = dict.fromkeys(unread, ())
        if not dead:
            return body
        body = rewrite_statements(body, dead.get)


def with_own_copies(statement: Statement, definitions: Iterable[Let]) -> list[Statement]:
    """The statement, after a fresh copy of each of `definitions` that it reads."""
    read = tiles_read([statement])
    copies = {old: replace(old, tile=replace(old.tile)) for old in definitions if old.tile in read}
    reread = replacer({old.ref: new.ref for old, new in copies.items()})
    return [*copies.values(), *map_exprs([statement], reread)]


def tensors_of(kernel: Kernel) -> list[Tensor]:
    """Every tensor that it reads or writes."""
    every = list(statements(kernel.body))
    read = tensors_read(*(expr for statement in every for expr in exprs_of(statement)))
    return list(dict.fromkeys(read + [s.store.tensor for s in every if isinstance(s, Write)]))


def when(name: str, condition: Expr, body: Iterable[Statement]) -> For:
    """An `if` that carries nothing."""
    return For(Axis(name, 1), ZERO, cast(condition, INDEX), tuple(body))


def new_tile(name: str, dtype: DType, axes: Iterable[Axis]) -> Tensor:
    return Tensor(name, dtype, tuple(axis.extent for axis in axes), "tile")


def let(name: str, axes: tuple[Axis, ...], value: Expr, layout: Layout | None = None) -> Let:
    return Let(new_tile(name, value.dtype, axes), axes, value, layout)


def map_exprs(body: Iterable[Statement], change: Callable[[Expr], Expr]) -> tuple[Statement, ...]:
    def changed(statement: Statement) -> Statement:
        match statement:
            case Let():
                return replace(statement, value=change(statement.value))
            case Write():
                return replace(statement, store=statement.store.map(change))
            case Prefetch():
                load = change(statement.load)
                assert isinstance(load, Load)
                return replace(statement, load=load)
            case Barrier():
                return statement
        return For(
            statement.counter,
            change(statement.start),
            change(statement.stop),
            map_exprs(statement.body, change),
            tuple(
                replace(c, init=change(c.init), update=change(c.update)) for c in statement.carries
            ),
            statement.span and statement.span.map(change),
            statement.following and change(statement.following),
        )

    return tuple(map(changed, body))
