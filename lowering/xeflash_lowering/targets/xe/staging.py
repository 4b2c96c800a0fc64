"""Bring the operands that a work-group shares through local memory, a step ahead.

    for t:  k = load(t);  s = q · k
becomes
    stage(first step)
    for t:
        barrier
        next = this work-item's share of load(t + 1)      in flight during the contraction
        s = q · shared[t % 2]
        shared[(t + 1) % 2] = next

A staged tile is stored with the summed axis innermost, in the order in which the matrix operation
takes it, so each lane reads its column with a few wide loads. Where two copies do not fit, there is
one, and a second barrier before it is overwritten.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...ir import index
from ...ir.dtypes import INDEX
from ...ir.expr import ONE, ZERO, Axis, Expr, Load, Reduce, Tensor, as_index
from ...ir.kernel import (
    Barrier,
    For,
    Kernel,
    Layout,
    Let,
    Statement,
    Write,
    contraction,
    let,
    lets_of_step,
    matrix_products,
    tiles_read,
    without_dead_tiles,
)
from ...ir.patterns import guard
from ...ir.program import Store
from ...ir.rewrite import find, replacer, substitute
from ...ir.scalar import all_of, cast, op
from ...memory import Memory, bytes_of
from .runs import RUN_BYTES, in_runs

LOCAL_BYTES = 64 * 1024


def stage_operands(
    kernel: Kernel, lanes: int, group: int, memory: Memory | None, reserved: int
) -> Kernel:
    """`memory` lets the kernel assume aligned rows. `reserved` bytes of local memory are taken."""
    assert kernel.worker is not None
    stager = _Stager(
        kernel, kernel.worker, Axis("lane", lanes), group, memory, LOCAL_BYTES - reserved
    )
    body = without_dead_tiles(stager.block(kernel.body))
    return replace(kernel, body=body, guard=all_of([kernel.guard, *stager.conditions]))


@dataclass(frozen=True)
class _Operand:
    """`value` is that of the tiles, in terms of global memory and the loop's invariants."""

    tiles: list[Let]
    value: Expr
    shared: Tensor


class _Stager:
    def __init__(
        self,
        kernel: Kernel,
        worker: Axis,
        lane: Axis,
        group: int,
        memory: Memory | None,
        budget: int,
    ):
        self.worker, self.lane, self.memory, self.budget = worker, lane, memory, budget
        self.group = group  # points of the sum in one matrix operation
        self.conditions: list[Expr] = []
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
        size = sum(index.fixed(bytes_of(_shared(tiles[0], 1))) for tiles in alike.values())
        if not alike or size > self.budget:
            return [replace(loop, body=self.block(loop.body))]
        nested = any(isinstance(s, For) and s.counter.extent is not ONE for s in loop.body)
        copies = 2 if not once and 2 * size * (1 + nested) <= self.budget else 1
        self.budget -= copies * size
        operands = [
            _Operand(tiles, x, _shared(tiles[0], copies)) for (_, x), tiles in alike.items()
        ]
        return self._pipeline(replace(loop, body=self.block(loop.body)), operands, copies)

    def _sources(self, loop: For) -> Iterator[tuple[Let, Expr]]:
        """The right operands of a step that can be computed a step ahead."""
        inlined: dict[Expr, Expr] = {}
        changing = {carry.tile for carry in loop.carries}
        for each in lets_of_step(loop.body):
            value = replacer(inlined)(each.value)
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

    def _pipeline(self, loop: For, operands: list[_Operand], copies: int) -> list[Statement]:
        t = loop.counter
        first: list[Statement] = [
            Barrier()
        ]  # an earlier pass of an outer loop may still be reading
        for operand in operands:
            loads, writes = self._fetch(operand, t, loop.start, loop.start % copies)
            first += [*loads, *writes]

        body = list(
            _reading_shared(
                loop.body,
                {tile: self._read(tile, x, t % copies) for x in operands for tile in x.tiles},
            )
        )
        last: list[Statement] = [Barrier()] * (copies == 1 and t.extent is not ONE)
        for operand in operands if t.extent is not ONE else ():
            loads, writes = self._fetch(
                operand, t, op("min", t + 1, loop.stop - 1), (t + 1) % copies
            )
            readers = {each.tile for each in operand.tiles}
            user, *_, end = 2 * [n for n, each in enumerate(body) if readers & tiles_read([each])]
            body[user : end + 1] = [*loads, *body[user : end + 1], *(writes if copies == 2 else ())]
            last += writes if copies == 1 else ()
        runs = cast(loop.start < loop.stop, INDEX)
        prologue = first if runs is ONE else [For(Axis("any_steps", 1), ZERO, runs, tuple(first))]
        return [*prologue, replace(loop, body=(Barrier(), *body, *last))]

    def _slot(self, k: Expr) -> Expr:
        """Where point k of the sum is stored. See `codegen.matrix` for the order on 8 lanes."""
        lanes = index.fixed(self.lane.extent)
        return (
            k
            if lanes == self.group
            else k // self.group * self.group + k % lanes * 2 + k // lanes % 2
        )

    def _read(self, tile: Let, operand: _Operand, copy: Expr) -> Let:
        k, n = tile.axes
        layout = Layout(n, run=RUN_BYTES // operand.shared.dtype.bytes)
        return replace(tile, value=operand.shared[copy, n, self._slot(k)], layout=layout)

    def _fetch(
        self, operand: _Operand, counter: Axis, step: Expr, copy: Expr
    ) -> tuple[list[Statement], list[Statement]]:
        """Each work-item takes pieces that are whole runs of global memory."""
        (k, n), lanes = operand.tiles[0].axes, index.fixed(self.lane.extent)
        value = substitute(operand.value, {counter: step})
        sources = [load for load in find(Load, value) if {k, n} <= load.varies]
        along_k = any(k in x.varies for load in sources for x in load.indices[-1:])
        wide = RUN_BYTES // max((load.dtype.bytes for load in sources), default=4)
        together = (
            self.group // lanes
        )  # neighbours in local memory that are `lanes` apart in the sum
        deep = together if not along_k else self.group if together > 1 else wide
        down, across = Axis(k.name, deep), Axis(n.name, 1 if along_k else wide)
        depth = index.fixed(k.extent) // deep
        pieces = depth * index.fixed(n.extent // across.extent)
        axes, run = (self.lane, across, down), min(deep, RUN_BYTES // operand.shared.dtype.bytes)

        loads: list[Statement] = []
        writes: list[Statement] = []
        for first in range(0, pieces, index.fixed(self.worker.extent) * lanes):
            piece = first + self.worker * lanes + self.lane
            a, inside = piece % depth, piece < pieces
            row, slot = a * deep + down, a * deep + self._slot(down)
            if not along_k and together > 1:
                row, slot = a // lanes * self.group + a % lanes + down * lanes, a * deep + down
            column = piece // depth * across.extent + (ZERO if along_k else across)
            own = guard(substitute(value, {k: row, n: column}), inside, self.lane)
            named: dict[Expr, Expr] = {}
            # Loaded one by one, the elements would take too many registers while in flight.
            for load in find(Load, own):
                if (
                    self.memory
                    and (down if along_k else across) in load.varies
                    and load.tensor.space == "global"
                ):
                    whole, length, conditions = in_runs(
                        load, down if along_k else across, self.memory
                    )
                    self.conditions += conditions
                    layout = Layout(self.lane, run=length, early=True)
                    loads.append(flight := let("next", axes, whole, layout))
                    named[load] = flight.ref
            store = Store(operand.shared, (copy, column, slot), replacer(named)(own), inside)
            writes.append(Write(axes, store, Layout(self.lane, run=run)))
        return loads, writes


def _shared(tile: Let, copies: int) -> Tensor:
    """Its rows are a run longer than they need be, so that neighbouring lanes use other banks."""
    (k, n), dtype = tile.tile.shape, tile.tile.dtype
    return Tensor("shared", dtype, (as_index(copies), n, k + RUN_BYTES // dtype.bytes), "local")


def _reading_shared(body: tuple[Statement, ...], reads: dict[Let, Let]) -> tuple[Statement, ...]:
    return tuple(
        replace(each, body=_reading_shared(each.body, reads))
        if isinstance(each, For)
        else reads.get(each, each)
        if isinstance(each, Let)
        else each
        for each in body
    )
