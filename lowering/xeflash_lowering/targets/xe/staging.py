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
    statements,
    tiles_read,
    without_dead_tiles,
)
from ...ir.patterns import guard
from ...ir.program import Store
from ...ir.rewrite import find, replacer, substitute
from ...ir.scalar import all_of, cast, op
from ...memory import Memory
from .runs import RUN_BYTES, in_runs

LOCAL_BYTES = 64 * 1024
_GROUP = 16  # points of the sum in one matrix operation


def stage_operands(kernel: Kernel, lanes: int, memory: Memory | None, reserved: int) -> Kernel:
    """`memory` lets the kernel assume aligned rows. `reserved` bytes of local memory are taken."""
    assert kernel.worker is not None
    stager = _Stager(kernel, kernel.worker, Axis("lane", lanes), memory, LOCAL_BYTES - reserved)
    body = without_dead_tiles(stager.block(kernel.body))
    return replace(kernel, body=body, guard=all_of([kernel.guard, *stager.conditions]))


@dataclass(frozen=True)
class _Operand:
    """`value` is that of the tile, in terms of global memory and of what the loop does not change."""

    tile: Let
    value: Expr
    shared: Tensor


class _Stager:
    def __init__(
        self, kernel: Kernel, worker: Axis, lane: Axis, memory: Memory | None, budget: int
    ):
        self.worker, self.lane, self.memory, self.budget = worker, lane, memory, budget
        self.conditions: list[Expr] = []
        lets = (each for each in statements(kernel.body) if isinstance(each, Let))
        products = (contraction(each.value) for each in lets if set(each.axes) - {kernel.rows})
        self.rights = {parts.right.tensor for parts in products if parts}

    def block(self, body: tuple[Statement, ...]) -> tuple[Statement, ...]:
        return tuple(new for each in body for new in self._statement(each))

    def _statement(self, loop: Statement) -> list[Statement]:
        if not isinstance(loop, For) or (
            loop.counter.extent is ONE and tiles_read([replace(loop, body=(), carries=())])
        ):
            return [loop]  # a barrier cannot stand under a condition that a subgroup voted on
        sources = list(self._sources(loop))
        sizes = [
            _row_length(tile) * index.fixed(tile.tile.shape[1]) * tile.tile.dtype.bytes
            for tile, _ in sources
        ]
        if not sources or sum(sizes) > self.budget:
            return [replace(loop, body=self.block(loop.body))]
        nested = any(isinstance(s, For) and s.counter.extent is not ONE for s in loop.body)
        copies = (
            2
            if 2 * sum(sizes) <= self.budget // (1 + nested) and loop.counter.extent is not ONE
            else 1
        )
        self.budget -= copies * sum(sizes)
        operands = [
            _Operand(
                tile,
                value,
                Tensor(
                    "shared",
                    value.dtype,
                    tuple(map(as_index, (copies, tile.tile.shape[1], _row_length(tile)))),
                    "local",
                ),
            )
            for tile, value in sources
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
            _reading_shared(loop.body, {x.tile: self._read(x, t % copies) for x in operands})
        )
        last: list[Statement] = [Barrier()] * (copies == 1 and t.extent is not ONE)
        for operand in operands if t.extent is not ONE else ():
            loads, writes = self._fetch(
                operand, t, op("min", t + 1, loop.stop - 1), (t + 1) % copies
            )
            user = max(n for n, each in enumerate(body) if operand.tile.tile in tiles_read([each]))
            body[user : user + 1] = [*loads, body[user], *(writes if copies == 2 else ())]
            last += writes if copies == 1 else ()
        runs = cast(loop.start < loop.stop, INDEX)
        prologue = first if runs is ONE else [For(Axis("any_steps", 1), ZERO, runs, tuple(first))]
        return [*prologue, replace(loop, body=(Barrier(), *body, *last))]

    def _slot(self, k: Expr) -> Expr:
        """Where point k of the sum is stored. See `codegen.matrix` for the order on 8 lanes."""
        lanes = index.fixed(self.lane.extent)
        return k if lanes == _GROUP else k // _GROUP * _GROUP + k % lanes * 2 + k // lanes % 2

    def _read(self, operand: _Operand, copy: Expr) -> Let:
        k, n = operand.tile.axes
        layout = Layout(n, run=RUN_BYTES // operand.shared.dtype.bytes)
        return replace(operand.tile, value=operand.shared[copy, n, self._slot(k)], layout=layout)

    def _fetch(
        self, operand: _Operand, counter: Axis, step: Expr, copy: Expr
    ) -> tuple[list[Statement], list[Statement]]:
        """Each work-item takes pieces that are a run long in both memories."""
        (k, n), size = operand.tile.axes, operand.shared.dtype.bytes
        value = substitute(operand.value, {counter: step})
        along_k = any(k in load.indices[-1].varies for load in find(Load, value) if load.indices)
        deep = _GROUP if index.fixed(self.lane.extent) < _GROUP else RUN_BYTES // size
        down, across = Axis(k.name, deep), Axis(n.name, 1 if along_k else 4 // min(size, 4))
        counts = index.fixed(k.extent) // deep, index.fixed(n.extent) // index.fixed(across.extent)
        items = index.fixed(self.worker.extent * self.lane.extent)
        axes = (self.lane, across, down)

        loads: list[Statement] = []
        writes: list[Statement] = []
        for first in range(0, counts[0] * counts[1], items):
            piece = first + self.worker * self.lane.extent + self.lane
            a, b = (
                (piece % counts[0], piece // counts[0])
                if along_k
                else (piece // counts[1], piece % counts[1])
            )
            inside = piece < counts[0] * counts[1]
            place = {
                k: a * deep + down,
                n: b * across.extent + (ZERO if across.extent is ONE else across),
            }
            named: dict[Expr, Expr] = {}
            own = guard(substitute(value, place), inside, self.lane)
            for load in find(Load, own):
                if (
                    load.tensor.space == "global"
                    and {down, self.lane} <= load.varies
                    and not find(Load, *load.children)
                ):
                    wide, run, conditions = in_runs(load, down if along_k else across, self.memory)
                    self.conditions += conditions
                    loads.append(
                        flight := let("next", axes, wide, Layout(self.lane, run=run, early=True))
                    )
                    named[load] = flight.ref
            store = Store(
                operand.shared,
                (copy, place[n], a * deep + self._slot(down)),
                replacer(named)(own),
                inside,
            )
            writes.append(Write(axes, store, Layout(self.lane, run=RUN_BYTES // size)))
        return loads, writes


def _row_length(tile: Let) -> int:
    """One run more than is needed, so that neighbouring lanes read different banks."""
    return index.fixed(tile.tile.shape[0]) + RUN_BYTES // tile.tile.dtype.bytes


def _reading_shared(body: tuple[Statement, ...], reads: dict[Let, Let]) -> tuple[Statement, ...]:
    return tuple(
        replace(each, body=_reading_shared(each.body, reads))
        if isinstance(each, For)
        else reads.get(each, each)
        if isinstance(each, Let)
        else each
        for each in body
    )
