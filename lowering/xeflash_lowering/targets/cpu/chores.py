"""What one block of a contraction does besides its sum: it packs operands, and asks for memory.

Long keys and values come from beyond the core's caches, in an order that it cannot guess.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ...ir import index
from ...ir.expr import Axis, Expr, Load
from ...ir.kernel import Layout, Prefetch, Statement, Write
from ...ir.rewrite import Substitution, substitute
from .buffers import reads_in, runs_along
from .loops import Job, Loops

_KEYS_AHEAD = 8  # a whole step's would drive this step's out of the first-level cache


@dataclass(frozen=True)
class Chores:
    """The block holds the points `start + down` of `keys`.

    Attributes:
        are_early: Rows that follow one another are asked for too.
    """

    loops: Loops
    keys: Axis
    down: Axis
    start: Expr
    are_early: bool

    def by_rows(
        self, broadcast: Sequence[Expr], errands: Sequence[Prefetch | Job], summed: Axis
    ) -> list[list[Statement]]:
        """A short list for each row of the block, or none if there is nothing to do."""
        rows: list[list[Statement]] = [[] for _ in range(index.fixed(self.down.extent))]
        for row, body in enumerate(rows):
            key = self.start + row
            for operand in self._requested(broadcast, summed):
                body += self._soon(operand, self.keys, key, summed)
            for errand in errands:
                body += (
                    self._pack(errand, row) if isinstance(errand, Job) else self._ask(errand, key)
                )
        return rows if any(rows) else []

    def in_each_step(self, broadcast: Sequence[Expr], summed: Axis, step: Axis) -> list[Statement]:
        """An operand that lies across the sum has a line of its own for each `step`."""
        place = Substitution({self.keys: self.start + self.down, summed: step})
        across = () if self.loops.narrow else self._requested(broadcast, self.keys)
        layout = Layout(self.down)
        return [x for y in across for x in self.loops.requests((self.down,), place(y), layout, 1)]

    def _requested(self, broadcast: Sequence[Expr], along: Axis) -> list[Expr]:
        asks = self.loops.free_prefetch and not self.loops.lookahead
        return [x for x in broadcast if asks and reads_in(x) == [x] and runs_along(x, along)]

    def _ask(self, request: Prefetch, key: Expr) -> list[Statement]:
        if request.axes[0] is not self.keys:
            return []
        load = Load(request.load.tensor, map(Substitution({self.keys: key}), request.load.indices))
        return [Prefetch(request.axes[1:], load, request.layout)]

    def _pack(self, job: Job, row: int) -> list[Statement]:
        """A word is packed with the first of its rows."""
        packing = self.loops.packing(self.keys, job.other)
        assert packing and job.other and job.lanes
        if row % packing:
            return []
        word = (self.start + row) // packing
        write = Write(
            (job.lanes,), job.store.map(Substitution({job.other: word})), Layout(job.lanes)
        )
        return [*self._soon(job.store.value, job.other, word, job.lanes, packing), write]

    def _soon(
        self, value: Expr, rows: Axis, row: Expr, along: Axis, packing: int = 1
    ) -> list[Statement]:
        """Asks for the row that comes a few after this one, which may be in the next step."""
        if not self.are_early:
            return []
        later = row + _KEYS_AHEAD // packing
        value = substitute(value, {rows: later % rows.extent})
        return self.loops.requests((along,), value, Layout(along), later // rows.extent)
