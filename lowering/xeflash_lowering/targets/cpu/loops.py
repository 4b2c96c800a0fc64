"""The loops that walk a CPU's tiles a few registers at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Self

from ...ir import index
from ...ir.expr import ZERO, Axis, Expr, Load, Reduce
from ...ir.kernel import Carry, For, Layout, Prefetch, Statement, Write, let, new_tile
from ...ir.patterns import side_by_side
from ...ir.program import Store
from ...ir.rewrite import Substitution, find, replacer, rewrite, substitute
from ...ir.scalar import all_of, identity, load, op, operands
from ...ir.semantics import WORDS
from .bands import Band
from .buffers import is_loaded, reads_in, runs_along

MOST_ROWS_THAT_WAIT = 4  # with more, a block has enough to do while its operand arrives
Place = dict[Axis, Expr]
Words = dict[tuple[Axis, int], Axis]  # the axis whose points are so many of another's each


@dataclass(frozen=True)
class Job:
    """Stores a value at each point of a tile; a `Reduce` at the top is over one more axis."""

    store: Store
    axes: tuple[Axis, ...]
    lanes: Axis | None

    @property
    def reduction(self) -> Reduce | None:
        return self.store.value if isinstance(self.store.value, Reduce) else None

    @property
    def reduces_lanes(self) -> bool:
        return self.reduction is not None and self.reduction.axis is self.lanes

    @property
    def other(self) -> Axis | None:
        """The axis that is walked by a loop."""
        every = self.axes if self.reduction is None else (*self.axes, self.reduction.axis)
        return next((axis for axis in every if axis is not self.lanes), None)


@dataclass
class Loops:
    """
    Attributes:
        width: Lanes in a register.
        accumulators: Registers that a contraction may sum in.
        counts: How much of each trimmed axis matters in the current step.
        starts: Where that begins, if not at the first point.
        band: What trims those further, for each stretch of rows.
        hides: The step is a softmax's, which gives no weight to the points that do not matter.
        free_prefetch: A prefetch is one instruction. Under OpenCL, it halves a contraction's speed.
        lookahead: A vector load from global memory asks for what it will load so many steps on.
        stepping: The counter of those steps.
        lookups: What each number is that comes from a table, such as a step's page.
        words: See `pack_operands`.
    """

    width: int
    accumulators: int
    counts: dict[Axis, Expr] = field(default_factory=dict)
    starts: dict[Axis, Expr] = field(default_factory=dict)
    band: Band | None = None
    words: Words = field(default_factory=dict)
    hides: bool = False
    free_prefetch: bool = False
    lookahead: int = 0
    stepping: Axis | None = None
    lookups: dict[Load, Expr] = field(default_factory=dict)

    def trim(self, axis: Axis, count: Expr, start: Expr = ZERO) -> None:
        counts, starts = {axis: count}, {axis: start}
        for (source, packing), word in self.words.items():
            if source is axis:
                # Halving each limit by itself lets an even one be seen to be even.
                limits = (index.ceil_divide(x, packing) for x in limits_of(count))
                counts[word], starts[word] = reduce(partial(op, "min"), limits), start // packing
        self.starts = {a: n for a, n in (self.starts | starts).items() if n is not ZERO}
        counts = self.counts | counts
        self.counts = {a: n for a, n in counts.items() if n is not a.extent or a in self.starts}

    def packing(self, axis: Axis | None, word: Axis | None) -> int | None:
        """How many points of `axis` make one of `word`, if that is the same axis or its words'."""
        found = (n for (source, n), each in self.words.items() if source is axis and each is word)
        return 1 if word is axis and axis is not None else next(found, None)

    def follow(self, band: Band) -> None:
        """Only a softmax goes a stretch at a time, since its steady steps have no band."""
        self.band = band if self.hides else None
        self.trim(band.span.axis, band.span.count, band.ends((band.rows,), band.rows)[0])

    def within(self, part: tuple[Axis, ...], place: Place) -> Self:
        """For one stretch of lanes. All the loops of a step must cut the rows into the same."""
        if self.band is None or self.band.rows not in place:
            return self
        loops, (start, stop) = replace(self), self.band.ends(part, place[self.band.rows])
        loops.trim(self.band.span.axis, stop, start)
        return loops

    @property
    def narrow(self) -> bool:
        """With few registers, as in AVX2, a block does little with each broadcast value."""
        return self.accumulators < 16

    @property
    def stretch(self) -> int:
        """The most lanes that are worked on at once."""
        halves = self.band and index.fixed(self.band.rows.extent) % (2 * self.width) == 0
        return self.width * (2 if self.narrow or halves else 4)

    def ahead(self, axes: tuple[Axis, ...], value: Expr, layout: Layout) -> list[Statement]:
        """Beside the loads, so that memory is busy all the time and not in bursts."""
        return self.requests(axes, value, layout, self.lookahead) if self.lookahead else []

    def requests(
        self, axes: tuple[Axis, ...], value: Expr, layout: Layout, steps: Expr | int
    ) -> list[Statement]:
        """For what `value` will load so many steps on."""
        step, requests = self.stepping, list[Statement]()
        if step is None:
            return requests
        inlined, later = replacer(self.lookups), Substitution({step: step + steps})
        for read in (side_by_side(x) or x for x in reads_in(value)):
            if not isinstance(read, Load) or read.tensor.space != "global":
                continue
            indices = [inlined(x) for x in read.indices]
            gathers = any(layout.lanes in x.varies for x in find(Load, *indices))
            if not gathers and {step, layout.lanes} <= Load(read.tensor, indices).varies:
                wanted = Load(read.tensor, (rewrite(later(x), _in_bounds) for x in indices))
                spanned = tuple(axis for axis in axes if axis in wanted.varies)
                requests.append(Prefetch(spanned, wanted, layout))
        return requests

    def in_order(
        self, operand: Expr, rows: Axis, columns: Axis, size: int, number: Expr, *each: Axis
    ) -> list[Statement]:
        """Asks for the piece of that `number` in a later step, counting along the operand's rows.

        Memory serves requests in that order faster than in the order of the blocks' loads.
        """
        piece = Axis(columns.name, min(size, index.fixed(columns.extent)))
        pieces = index.ceil_divide(columns.extent, size)
        place = {rows: number // pieces, columns: number % pieces * size + piece}
        return self.ahead((*each, piece), substitute(operand, place), Layout(piece))

    def trimmed(self, axis: Axis) -> Axis:
        """An axis that ends with the points that matter, which makes their masks true."""
        return Axis(axis.name, self.counts[axis]) if axis in self.counts else axis

    def blocks(
        self,
        axis: Axis | None,
        size: int,
        body: Callable[[tuple[Axis, ...], Place], Sequence[Statement]],
        exact: bool = False,
    ) -> list[Statement]:
        """`body` for each block of `size` points. Only `exact` blocks stay within the count."""
        if axis is None:
            return list(body((), {}))
        whole, result = index.fixed(axis.extent), list[Statement]()
        count = self.counts.get(axis, axis.extent)
        start = self.starts.get(axis, ZERO)
        if not exact and whole % size == 0:
            start, count = start // size * size, index.ceil_divide(count, size) * size
        elif not exact:
            start, count = ZERO, axis.extent
        while index.static(left := count - start) != 0:
            step = min(size, index.static(left) or size)
            counter, inner = Axis(f"{axis.name}_block", left // step), Axis(axis.name, step)
            single = index.static(counter.extent) == 1
            statements = body((inner,), {axis: start + inner + (0 if single else counter * step)})
            result += (
                statements if single else [For(counter, ZERO, counter.extent, tuple(statements))]
            )
            start, size = start + counter.extent * step, 1 if index.static(left) is None else size
        return result

    def elementwise(self, jobs: Sequence[Job]) -> list[Statement]:
        """One loop nest for jobs that have the same lanes and the same other axis."""
        lanes, other = jobs[0].lanes, jobs[0].other
        if jobs[0].reduces_lanes:
            return self.blocks(
                other, 1, lambda _, place: self._across_lanes(jobs[0], pinned(place))
            )
        if self.crosswise(jobs[0]):
            return self._transposing(jobs[0])
        return self.blocks(lanes, self.stretch, lambda *at: self.within(*at)._walk(jobs, *at))

    def crosswise(self, job: Job) -> list[Expr]:
        """The loads that run along the wrong axis, and are worth transposing in registers."""
        lanes, other = job.lanes, job.other
        if lanes is None or other is None or job.reduction is not None:
            return []
        if index.fixed(other.extent) < 4:
            return []
        value, reads = job.store.value, reads_in(job.store.value)
        found = [x for x in reads if runs_along(x, other) and _moves(x, lanes)]
        # Two halves are transposed for the price of one, once they are paired.
        return [value] if operands(value, *WORDS) and is_loaded(value) and found == reads else found

    def _walk(self, jobs: Sequence[Job], part: tuple[Axis, ...], place: Place) -> list[Statement]:
        if (other := jobs[0].other) is None:
            return list(self._step(jobs, part, place)[0])
        step = self.trimmed(other)
        loop = self.sweep(jobs, part, place | {other: step}, step)
        loop = replace(loop, start=self.starts.get(other, ZERO))
        return [loop, *self.totals(jobs, part, place, loop)]

    def sweep(
        self,
        jobs: Sequence[Job],
        part: tuple[Axis, ...],
        place: Place,
        step: Axis,
        totals: Sequence[Expr] = (),
    ) -> For:
        """The jobs at each point of `step`. Their reductions go on from `totals`, if given."""
        body, carries = self._step(jobs, part, place)
        if totals:
            carries = tuple(replace(c, init=x) for c, x in zip(carries, totals, strict=True))
        return For(step, ZERO, step.extent, body, carries)

    def totals(
        self, jobs: Sequence[Job], part: tuple[Axis, ...], place: Place, loop: For
    ) -> list[Statement]:
        """Stores the reductions that a `sweep` has finished."""
        stores = (job.store for job in jobs if job.reduction is not None)
        return [
            Write(
                part,
                replace(store, value=c.result[part]).map(Substitution(place)),
                along_first(part),
            )
            for store, c in zip(stores, loop.carries, strict=True)
        ]

    def _step(
        self, jobs: Sequence[Job], part: tuple[Axis, ...], place: Place
    ) -> tuple[tuple[Statement, ...], tuple[Carry, ...]]:
        layout, at = along_first(part), Substitution(place)
        body: list[Statement] = []
        carries: list[Carry] = []
        held: dict[Expr, Expr] = {}  # what this step has just stored is still in registers
        for job in jobs:
            if job.reduction is None:
                store = job.store.map(at)
                value = let(store.tensor.name, part, replacer(held)(store.value), layout)
                held[store.tensor[store.indices]] = value.ref
                body += [value, Write(part, replace(store, value=value.ref), layout)]
                continue
            kind, dtype = job.reduction.kind, job.reduction.dtype
            total = new_tile(kind, dtype, part)
            update = op(kind, total[part], replacer(held)(at(job.reduction.body)))
            carries.append(
                Carry(total, part, identity(kind, dtype), update, replace(total), layout)
            )
        return tuple(body), tuple(carries)

    def _across_lanes(self, job: Job, place: Place) -> list[Statement]:
        store = job.store.map(Substitution(place))
        assert isinstance(store.value, Reduce)
        total = let(store.value.kind, (), store.value, Layout(store.value.axis))
        return [total, Write((), replace(store, value=total.ref), Layout())]

    def _transposing(self, job: Job) -> list[Statement]:
        def square(
            down: tuple[Axis, ...], across: tuple[Axis, ...], place: Place
        ) -> list[Statement]:
            at, axes = Substitution(place), (*down, *across)
            lets = {x: let("square", axes, at(x), along_first(down)) for x in self.crosswise(job)}
            turned = replacer({each.value: each.ref for each in lets.values()})
            store = job.store.map(at)
            write = Write(axes, replace(store, value=turned(store.value)), along_first(across))
            asking = (
                x for y in lets.values() for x in self.ahead(axes, y.value, along_first(down))
            )
            return [*asking, *lets.values(), write]

        return self.blocks(
            job.lanes,
            self.width,
            lambda across, outer: self.blocks(
                job.other, self.width, lambda down, inner: square(down, across, outer | inner)
            ),
        )


def limits_of(count: Expr) -> tuple[Expr, ...]:
    """It is the least of these."""
    return tuple(x for each in operands(count, "min") for x in limits_of(each)) or (count,)


def pinned(place: Place) -> Place:
    """For blocks of one point, which need no axis of their own."""
    return {
        axis: substitute(
            x, {each: ZERO for each in find(Axis, x) if index.static(each.extent) == 1}
        )
        for axis, x in place.items()
    }


def along_first(axes: tuple[Axis, ...]) -> Layout:
    return Layout(axes[0] if axes else None)


def _moves(read: Expr, axis: Axis) -> bool:
    return any(axis in x.varies for load in find(Load, read) for x in load.indices)


def _in_bounds(node: Expr) -> Expr | None:
    """A prefetch may be of any address, but a table that gives the address is really read."""
    if not (isinstance(node, Load) and node.tensor.space == "global"):
        return None
    sizes = zip(node.indices, node.tensor.shape, strict=True)
    return load(node.tensor, node.indices, all_of((x >= 0) & (x < size) for x, size in sizes))
