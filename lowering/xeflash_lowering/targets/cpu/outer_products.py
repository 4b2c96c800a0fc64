"""Sum outer products in a block of registers: one operand is loaded, and one broadcast.

    for each block of keys:
        for each quarter of the sum:
            a few errands, and a few exponentials of the block before
            for k in that quarter:  total += broadcast(k[j, k]) * q[k, i]

In one run, that other work would fill the core's queues, and leave its multipliers idle.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ...ir import index
from ...ir.expr import ZERO, Axis, Expr, as_index
from ...ir.kernel import Carry, For, Prefetch, Statement, Write, new_tile, when
from ...ir.patterns import tensors_read
from ...ir.rewrite import Substitution, rebuild, replacer
from ...ir.scalar import const, op, operands
from ...schedule.tiles import power_of_two_within
from .chores import Chores
from .epilogue import MOST_ROWS, Epilogue
from .loops import MOST_ROWS_THAT_WAIT, Job, Loops, Place, along_first

_MOST_PIECES = 8


@dataclass(frozen=True)
class OuterProducts:
    """
    Attributes:
        axis: The summed one.
        first: The first step: an operation on the two operands and the starting total. In the job's
            value it stands for the whole sum.
        errands: Dealt out over the blocks, where that can be done. See `add_errands`.
    """

    loops: Loops
    job: Job
    axis: Axis
    first: Expr
    errands: Sequence[Prefetch | Job] = ()
    epilogue: Epilogue | None = None

    def statements(self) -> list[Statement]:
        apart = (x for x in self.errands if isinstance(x, Job) and not self._deals(x))
        before = [x for job in apart for x in self.loops.elementwise([job])]
        return before + self.loops.blocks(self._lanes, self._stretch, self._stripe)

    def has_whole_words(self, packing: int) -> bool:
        """Whether every block begins and ends at a multiple of so many points."""
        fixed = self.job.other not in self.loops.counts or self._overruns
        sizes = (self._rows, *self._heights)
        return packing == 1 or (fixed and all(size % packing == 0 for size in sizes))

    def _deals(self, errand: Job) -> bool:
        packing = self.loops.packing(self.job.other, errand.other)
        is_plain = not (self.loops.band or self.loops.crosswise(errand))
        return is_plain and packing is not None and self.has_whole_words(packing)

    @property
    def _lanes(self) -> Axis:
        assert self.job.lanes is not None
        return self.job.lanes

    @property
    def _rows(self) -> int:
        return 1 if self.job.other is None else index.fixed(self.job.other.extent)

    @property
    def _stretch(self) -> int:
        loops = self.loops
        if self._rows > loops.accumulators // 3 or loops.band:
            return loops.stretch
        # One block, which reads the other operand just once.
        return loops.width * power_of_two_within(min(loops.accumulators // self._rows, 8))

    def _height(self, lanes: int) -> int:
        """A little less than the registers allow, if that leaves no rows over."""
        wide, registers = -(-lanes // self.loops.width), self.loops.accumulators
        if self.epilogue:  # which needs registers of its own
            return min(registers * 3 // 4 // wide // 2 * 2, MOST_ROWS)
        most = min(registers // wide, 12 if wide > 1 else MOST_ROWS)
        heights = range(most, most - most // 6 - 1, -1)
        return next((height for height in heights if self._rows % height == 0), most)

    @cached_property
    def _heights(self) -> set[int]:
        lanes = index.fixed(self._lanes.extent)
        return {self._height(x) for x in (min(lanes, self._stretch), lanes % self._stretch) if x}

    @property
    def _is_even(self) -> bool:
        return all(self._rows % height == 0 for height in self._heights)

    @cached_property
    def _overruns(self) -> bool:
        """Whether a trimmed step's last block is whole too, and repeats the last point."""
        if self.job.other not in self.loops.counts or self.job.store.tensor.space != "private":
            return False
        if not (self.epilogue and self.epilogue.totals):
            return self._is_even
        # The repeats must be hidden from the totals.
        return self._is_even and self.loops.hides and not self.epilogue.reads_earlier_tiles

    @property
    def _late(self) -> Epilogue | None:
        """The epilogue, if it goes a block late. That pays where products are quickest."""
        whole = self._is_even and self.loops.counts.keys().isdisjoint({self.job.other, self.axis})
        return self.epilogue if whole and self.epilogue and self.epilogue.packing > 1 else None

    def _stripe(self, across: tuple[Axis, ...], outer: Place) -> list[Statement]:
        loops = self.loops.within(across, outer)
        height = self._height(index.fixed(across[0].extent))
        block = partial(self._block, loops, across, outer)
        blocks = loops.blocks(self.job.other, height, block, exact=not self._overruns)
        if self._late:
            blocks.append(self._late.last(height, across[0], outer))
        return self.epilogue.around(blocks, across, outer) if self.epilogue else blocks

    def _block(
        self,
        loops: Loops,
        across: tuple[Axis, ...],
        outer: Place,
        down: tuple[Axis, ...],
        inner: Place,
    ) -> list[Statement]:
        *factors, start = self.first.children
        # A float start is added last, so that the products are not each rounded to its last place.
        zero = const(0, start.dtype)
        early, late = (zero, start) if start.dtype.is_float else (start, zero)
        axes, layout, step = (*down, *across), along_first(across), loops.trimmed(self.axis)
        place = outer | inner | {self.axis: step}
        ends = {a: op("min", x, loops.counts[a] - 1) for a, x in inner.items() if self._overruns}
        at, total = Substitution(place), new_tile("total", start.dtype, axes)
        update = rebuild(self.first, [*map(Substitution(place | ends), factors), total[axes]])
        carry = Carry(total, axes, at(early), update, replace(total), layout)
        store = self.job.store.map(replacer({self.first: late + carry.result[axes]}))
        write = Write(axes, replace(store, value=_fused(store.value)).map(at), layout)

        first_lane = outer[self._lanes] - across[0]
        before, between, beside = self._chores(down, inner, step, first_lane)
        if self._rows <= MOST_ROWS_THAT_WAIT:
            done = first_lane // self._stretch * self.axis.extent + step
            beside += loops.in_order(factors[1], self.axis, self._lanes, self._stretch, done)
        else:
            beside += loops.ahead(axes, update, layout)
        loop = For(step, loops.starts.get(self.axis, ZERO), step.extent, tuple(beside), (carry,))
        if self._late:
            pieces, kept = self._late.lagging(write, outer | inner)
            return [*before, *_in_pieces(loop, between, pieces), kept]
        after = self.epilogue.after(write, outer | inner) if self.epilogue else [write]
        summing = _in_pieces(loop, between) if self._is_busy else [*between, loop]
        return [*before, *summing, *after]

    @property
    def _is_busy(self) -> bool:
        """Whether a block has chores enough for pieces to repay their time in the compiler."""
        packs = any(isinstance(errand, Job) for errand in self.errands)
        return not self.loops.band and (packs or self._is_short)

    @property
    def _is_short(self) -> bool:
        """With few rows along the lanes, the keys take about as long to arrive as to use."""
        return 2 * index.fixed(self._lanes.extent) <= self.loops.stretch

    def _chores(
        self, down: tuple[Axis, ...], inner: Place, step: Axis, first_lane: Expr
    ) -> tuple[list[Statement], list[Statement], list[Statement]]:
        """To do before the block's sum, to spread over it, and to do at each `step` of it."""
        if (other := self.job.other) is None:
            return [], [], []
        # Where all the keys fit one trimmed step, working out their addresses costs more.
        are_early = self._is_short or other not in self.loops.counts
        chores = Chores(self.loops, other, down[0], inner[other] - down[0], are_early)
        broadcast = [x for x in self.first.children[:-1] if self._lanes not in x.varies]
        beside = chores.in_each_step(broadcast, self.axis, step)
        if index.nonnegative(first_lane - 1):  # the first stretch of lanes has done the rest
            return [], [], beside
        dealt = [x for x in self.errands if isinstance(x, Prefetch) or self._deals(x)]
        read = tensors_read(*broadcast)
        own = [x for x in dealt if isinstance(x, Job) and x.store.tensor in read]
        before = chores.by_rows([], own, self.axis)
        between = chores.by_rows(broadcast, [x for x in dealt if x not in own], self.axis)
        once = partial(when, "first", first_lane <= 0)
        return [*map(once, before)], [*map(once, between)], beside


def _in_pieces(loop: For, *others: Sequence[Statement]) -> list[Statement]:
    """The loop, with each list of `others` spread evenly over it."""
    length = index.static(loop.stop - loop.start) or 0
    count = min(len(others[0]) or len(others[-1]), _MOST_PIECES, length // 4)
    if count < 2:
        return [*(x for each in others for x in each), loop]
    (carry,), body = loop.carries, list[Statement]()
    init = carry.init
    for n in range(count):
        for each in others:
            body += each[len(each) * n // count : len(each) * (n + 1) // count]
        result = carry.result if n == count - 1 else replace(carry.result)
        start, stop = (as_index(length * end // count) for end in (n, n + 1))
        own = replace(carry, init=init, result=result)
        body.append(replace(loop, start=start, stop=stop, carries=(own,)))
        init = result[carry.axes]
    return body


def _fused(x: Expr) -> Expr:
    """With one rounding, if it adds something to a product of floats."""
    first, second = operands(x, "add") or (x, x)
    product = operands(first, "mul") if first is not x and x.dtype.is_float else ()
    return op("fma", *product, second) if product else x
