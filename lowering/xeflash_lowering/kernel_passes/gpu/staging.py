"""Bring the operands that a work-group shares through local memory, a step ahead.

    for t:  k = load(t);  s = q · k
becomes
    stage(first step)
    for t:
        barrier
        next = this work-item's share of load(t + 1)      in flight during the contraction
        s = q · shared[t % 2]
        shared[(t + 1) % 2] = next

Where two copies do not fit, there is one, and a second barrier before it is overwritten.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from ...codegen.memory import bytes_of
from ...ir import index
from ...ir.dtypes import I32, INDEX
from ...ir.expr import ONE, TRUE, ZERO, Axis, Expr, Load, Op, Reduce, Tensor, as_index
from ...ir.kernel import (
    Barrier,
    Carry,
    For,
    Kernel,
    Layout,
    Let,
    Statement,
    Write,
    contraction,
    copied_rows,
    let,
    lets_of_step,
    matrix_products,
    new_tile,
    rewrite_statements,
    tiles_read,
    when,
    without_dead_tiles,
)
from ...ir.patterns import guard
from ...ir.program import Store
from ...ir.rewrite import Substitution, find, replacer, rewrite, substitute
from ...ir.scalar import all_of, cast, conjuncts, const, is_const, op
from ...schedule.operands import Need, Operands
from .runs import RUN_BYTES, in_runs, local_run


@dataclass(frozen=True)
class LocalMemory:
    """A tile is stored with its summed axis innermost, so a lane reads its column in wide loads.

    Attributes:
        size: The bytes that are free.
        direct: Instead, a tile keeps the order that it has in global memory, and is copied from
            there without passing through registers.
    """

    size: int
    direct: bool = False


def stage_operands(kernel: Kernel, lanes: int, local: LocalMemory, arrays: Operands) -> Kernel:
    assert kernel.worker is not None
    stager = Stager(kernel, kernel.worker, Axis("lane", lanes), local, arrays)
    return replace(kernel, body=without_dead_tiles(stager.block(kernel.body)))


# What starts a fetch, and what ends it.
Fetch: TypeAlias = tuple[list[Statement], list[Statement]]


@dataclass(frozen=True)
class Staged:
    """`value` is that of the tiles, in terms of global memory and the loop's invariants.

    `axes` are theirs, and the first is innermost in `shared`.
    """

    tiles: list[Let]
    value: Expr
    axes: tuple[Axis, ...]
    shared: Tensor


class Stager:
    def __init__(
        self, kernel: Kernel, worker: Axis, lane: Axis, local: LocalMemory, arrays: Operands
    ):
        self.worker, self.lane, self.arrays = worker, lane, arrays
        self.budget, self.direct = local.size, local.direct
        self.together = 1 if local.direct else kernel.neighbours  # points of the sum in a word
        self.rights = {parts.right.tensor for parts in matrix_products(kernel.body)}

    def block(self, body: tuple[Statement, ...]) -> tuple[Statement, ...]:
        return tuple(new for each in body for new in self._statement(each))

    def _statement(self, loop: Statement) -> list[Statement]:
        if not isinstance(loop, For):
            return [loop]
        once = loop.counter.extent is ONE
        if once and find(Load, loop.stop):
            return [loop]  # a barrier cannot stand under a condition that a subgroup voted on
        alike: dict[tuple[tuple[Axis, ...], Expr], list[Let]] = {}
        for tile, value in self._sources(loop):  # a steady step has a copy of each
            alike.setdefault((tile.axes, value), []).append(tile)

        def operands(copies: int) -> list[Staged]:
            return [self._operand(tiles, value, copies) for (_, value), tiles in alike.items()]

        size = sum(index.fixed(bytes_of(each.shared)) for each in operands(1))
        if not alike or size > self.budget:
            return [replace(loop, body=self.block(loop.body))]
        nested = any(isinstance(s, For) and s.counter.extent is not ONE for s in loop.body)
        copies = 2 if not once and 2 * size * (1 + nested) <= self.budget else 1
        self.budget -= copies * size
        return self._pipeline(replace(loop, body=self.block(loop.body)), operands(copies), copies)

    def _operand(self, tiles: list[Let], value: Expr, copies: int) -> Staged:
        """Its rows are a run longer than they need be, so that neighbours use other banks."""
        k, n = tiles[0].axes
        inner, outer = (n, k) if self.direct and not _runs_along(k, n, value) else (k, n)
        shape = (as_index(copies), outer.extent, inner.extent + RUN_BYTES // value.dtype.bytes)
        return Staged(tiles, value, (inner, outer), Tensor("shared", value.dtype, shape, "local"))

    def _sources(self, loop: For) -> Iterator[tuple[Let, Expr]]:
        """The right operands of a step that can be computed a step ahead."""
        inlined: dict[Expr, Expr] = {}
        changing = {carry.tile for carry in loop.carries}
        for each in lets_of_step(loop.body):
            value = rewrite(replacer(inlined)(each.value), _zero_already)
            tiles = {load.tensor for load in find(Load, value) if load.tensor.space == "tile"}
            if (
                isinstance(each.value, Reduce)
                or contraction(each.value)
                or any(t.shape or t in changing for t in tiles)
            ):
                changing.add(each.tile)
                continue
            inlined[each.ref] = value
            if each.tile in self.rights and self.worker not in value.varies:
                yield each, value

    def _pipeline(self, loop: For, operands: list[Staged], copies: int) -> list[Statement]:
        # Worked out from the counter, the side would cost a register for each address.
        t, side = loop.counter, new_tile("side", I32, ())
        turn = Carry(side, (), const(0, I32), op("xor", side[()], 1), replace(side), Layout())
        now, later = (cast(x & 1, INDEX) if copies == 2 else ZERO for x in (side[()], turn.update))
        first: list[Statement] = [Barrier()]  # an earlier pass of an outer loop may still read
        for operand in operands:
            loads, writes = self._fetch(operand, t, loop.start, ZERO, free=True)
            first += [*loads, *writes]

        reads: dict[Statement, Let] = {
            tile: self._read(tile, x, now) for x in operands for tile in x.tiles
        }
        body = list(rewrite_statements(loop.body, reads.get))
        # A single copy is overwritten only once every worker has read it.
        last: list[Statement] = [Barrier()] if copies == 1 and t.extent is not ONE else []
        for operand in operands if t.extent is not ONE else ():
            loads, writes = self._fetch_next(operand, loop, later, free=copies == 2)
            readers = {each.tile for each in operand.tiles}
            users = [n for n, each in enumerate(body) if readers & tiles_read([each])]
            if copies == 2:
                body[users[-1] + 1 : users[-1] + 1] = writes
            else:
                last += writes
            body[users[0] : users[0]] = loads
        runs = loop.start < loop.stop
        prologue = first if runs is TRUE else [when("any_steps", runs, first)]
        carries = (*loop.carries, turn) if copies == 2 else loop.carries
        return [*prologue, replace(loop, body=(Barrier(), *body, *last), carries=carries)]

    def _fetch_next(self, operand: Staged, loop: For, copy: Expr, free: bool) -> Fetch:
        """In a loop that starts at its ragged end, no later step needs the masks for that end."""
        t, (k, n) = loop.counter, operand.axes
        keys = n if _runs_along(k, n, operand.value) else k
        later = Substitution({t: loop.start + 1 + Axis("later", t.extent)})
        first_point = Substitution({t: loop.start, keys: ZERO})
        masks = (x for load in find(Load, operand.value) for x in conjuncts(load.mask))
        needless = {x: TRUE for x in masks if t in x.varies and later(x) is first_point(x) is TRUE}
        if needless and not self.direct:
            # A lone step fetches itself again, and then only its first point is sure to exist.
            several = cast(loop.start < loop.stop - 1, INDEX)
            value = substitute(replacer(needless)(operand.value), {keys: several * keys})
            operand = replace(operand, value=value)
        return self._fetch(operand, t, op("min", t + 1, loop.stop - 1), copy, free)

    def _read(self, tile: Let, operand: Staged, copy: Expr) -> Let:
        inner, outer = operand.axes
        run = 1 if self.direct else local_run(operand.shared.dtype)
        value = operand.shared[copy, outer, inner]
        return replace(tile, value=value, layout=Layout(tile.axes[-1], run=run))

    def _fetch(self, operand: Staged, counter: Axis, step: Expr, copy: Expr, free: bool) -> Fetch:
        """Each work-item takes pieces that are whole runs of global memory.

        The `copy` may be `free` from the start.
        """
        (k, n), lanes = operand.axes, index.fixed(self.lane.extent)
        value = substitute(operand.value, {counter: step})
        sources = [load for load in find(Load, value) if {k, n} <= load.varies]
        along_k = _runs_along(k, n, value)
        wide = RUN_BYTES // max((load.dtype.bytes for load in sources), default=4)
        deep = self.together * (wide if along_k else 1)
        deep = math.gcd(deep, index.fixed(k.extent))
        down, across = Axis(k.name, deep), Axis(n.name, 1 if along_k else wide)
        depth = index.fixed(k.extent) // deep
        pieces = depth * index.fixed(n.extent // across.extent)
        axes, run = (self.lane, across, down), min(deep, RUN_BYTES // operand.shared.dtype.bytes)

        loads: list[Statement] = []
        writes: list[Statement] = []
        for first in range(0, pieces, index.fixed(self.worker.extent) * lanes):
            piece = first + self.worker * lanes + self.lane
            a, inside = piece % depth, piece < pieces
            row = a * deep + down
            column = piece // depth * across.extent + (ZERO if along_k else across)
            own = guard(substitute(value, {k: row, n: column}), inside, self.lane)
            store = Store(operand.shared, (copy, column, row), own, inside)
            flights = self._flights(own, down if along_k else across, axes)
            whole = flights.get(own) if self.direct and free and along_k else None
            if whole and whole.layout and whole.layout.run > 1 and self._may_copy(whole.value):
                loads.append(Write(axes, replace(store, value=whole.value), whole.layout))
                continue
            loads += flights.values()
            arrived = replacer({load: flight.ref for load, flight in flights.items()})
            writes.append(Write(axes, store.map(arrived), Layout(self.lane, run=run)))
        return loads, writes

    def _may_copy(self, source: Expr) -> bool:
        """A direct copy's pitches must fit 32 bits. If they are likely to, that is assumed."""
        assert isinstance(source, Load)
        tensor, strides = source.tensor, self.arrays.memory[source.tensor].strides
        rows = copied_rows(source, self.worker)
        pitches = [strides[n] * source.dtype.bytes for n in rows]
        # In a copy of the array, no pitch exceeds the padded size of the later dimensions.
        padded = (*tensor.shape[:-1], tensor.shape[-1] + 64)
        packed = [index.product(padded[n + 1 :]) * source.dtype.bytes for n in rows]
        fit = [(pitch >= -(2**31)) & (pitch < 2**31) for pitch in (*pitches, *packed)]
        need = Need(tensor, TRUE, sizes=all_of(fit))
        if allowed := self.arrays.allows(need):
            self.arrays.assume(need)
        return allowed

    def _flights(self, x: Expr, along: Axis, axes: tuple[Axis, ...]) -> dict[Expr, Let]:
        """The loads of `x`, in runs. One by one, they would take too many registers."""
        flights: dict[Expr, Let] = {}
        for load in find(Load, x):
            if along in load.varies and load.tensor.space == "global":
                whole, run = in_runs(load, along, self.arrays, aligned=self.direct)
                if run == 1 and self.arrays.fallback:
                    continue
                flights[load] = let("next", axes, whole, Layout(self.lane, run=run, early=True))
        return flights


def _zero_already(node: Expr) -> Expr | None:
    """`x`, if the masks of its loads do all that `select(condition, x, 0)` does."""
    choice = node.children if isinstance(node, Op) and node.name == "select" else ()
    if not choice or not is_const(choice[2], 0):
        return None
    loads = (x for x in find(Load, choice[1]) if {*conjuncts(choice[0])} <= {*conjuncts(x.mask)})
    elsewhere = replacer({load: const(0, load.dtype) for load in loads})(choice[1])
    return choice[1] if is_const(elsewhere, 0) else None


def _runs_along(k: Axis, n: Axis, value: Expr) -> bool:
    """Whether `k` is the last dimension of a tensor that the tile is read from."""
    sources = (load for load in find(Load, value) if {k, n} <= load.varies)
    return any(k in x.varies for load in sources for x in load.indices[-1:])
