"""Do the jobs that follow a contraction on each block of its sums, while those are in registers.

    for each block of keys:  s = q · k
    for each key:            p = exp2(s);  l += p
becomes
    for each block of keys:  p = exp2(q · k);  l += sum(p)

The scores never go to memory, and the exponentials run beside the next block's products.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...ir import index
from ...ir.expr import ZERO, Axis, Expr, Load, Reduce, Tensor, as_index
from ...ir.kernel import For, Layout, Let, Statement, Write, let, when
from ...ir.patterns import tensors_read
from ...ir.program import Store
from ...ir.rewrite import Substitution, find, rewriter, substitute
from ...ir.scalar import identity, op
from .loops import Job, Loops, Place

MOST_ROWS = 16  # in a block


@dataclass(frozen=True)
class Epilogue:
    """
    Attributes:
        packing: How many points of the product's other axis make one of the users'.
        totals: Where each user that reduces keeps its total so far.
        waiting: Holds a block whose users run during the next.
        width: Lanes in a register.
    """

    product: Job
    users: Sequence[Job]
    packing: int
    totals: dict[Job, Tensor]
    waiting: Tensor
    width: int

    @classmethod
    def of(cls, loops: Loops, product: Job, users: Sequence[Job]) -> Self | None:
        """None unless the users go through the product's tile point by point, or pair by pair."""
        other, first = product.other, users[0]
        if other is None or first.lanes is not product.lanes:
            return None
        packing = loops.packing(other, first.other)
        if packing not in (1, 2) or first.reduces_lanes:
            return None
        private = all(job.store.tensor.space == "private" for job in users)
        reads = product.store.tensor in tensors_read(*(job.store.value for job in users))
        if loops.crosswise(first) or not (private and reads):
            return None
        totals = {job: replace(job.store.tensor) for job in users if job.reduction is not None}
        shape = (as_index(MOST_ROWS), as_index(loops.stretch))
        waiting = replace(product.store.tensor, shape=shape)
        return cls(product, tuple(users), packing, totals, waiting, loops.width)

    @property
    def reads_earlier_tiles(self) -> bool:
        """Past a trimmed step's count, their buffers hold anything, such as NaN."""
        fresh = {self.product.store.tensor}
        for job in self.users:
            loads = (x for x in find(Load, job.store.value) if job.other in x.varies)
            if any(x.tensor.space == "private" and x.tensor not in fresh for x in loads):
                return True
            fresh.add(job.store.tensor)
        return False

    def around(
        self, blocks: list[Statement], across: tuple[Axis, ...], place: Place
    ) -> list[Statement]:
        """Starts and finishes the totals, for the blocks of one stretch of lanes."""
        before: list[Statement] = []
        after: list[Statement] = []
        for job, total in self.totals.items():
            assert job.reduction is not None
            store, start = job.store, identity(job.reduction.kind, job.reduction.dtype)
            ends = Store(total, store.indices, start), replace(store, value=total[store.indices])
            for body, each in zip((before, after), ends, strict=True):
                body.append(Write(across, each.map(Substitution(place)), Layout(across[0])))
        return [*before, *blocks, *after]

    def lagging(self, write: Write, place: Place) -> tuple[list[Statement], Write]:
        """The users of the block before, a register at a time, and what replaces `write`."""
        (down, across), other = write.axes, self.product.other
        assert other is not None
        before = place[other] - down - down.extent
        pieces: list[Statement] = [
            when("later", before >= 0, self._piece(before, as_index(row), across, lane, place))
            for row in range(0, index.fixed(down.extent), self.packing)
            for lane in map(as_index, range(0, index.fixed(across.extent), self.width))
        ]
        return pieces, replace(write, store=Store(self.waiting, write.axes, write.store.value))

    def last(self, height: int, across: Axis, place: Place) -> For:
        """The users of the last block, which `lagging` leaves waiting."""
        assert self.product.other is not None
        word = Axis("word", height // self.packing)
        register = Axis("register", index.ceil_divide(across.extent, self.width))
        start, row = self.product.other.extent - height, word * self.packing
        piece = self._piece(start, row, across, register * self.width, place)
        return For(word, ZERO, word.extent, (For(register, ZERO, register.extent, tuple(piece)),))

    def _piece(
        self, start: Expr, row: Expr, across: Axis, lane: Expr, place: Place
    ) -> list[Statement]:
        """For one word of rows and one register of lanes, in the waiting block."""
        lanes, other = self.product.lanes, self.product.other
        assert lanes is not None and other is not None
        down, own = Axis(other.name, self.packing), Axis(across.name, self.width)
        place = {lanes: place[lanes] - across + lane + own, other: start + row + down}
        store = replace(self.product.store, value=self.waiting[row + down, lane + own])
        store = store.map(Substitution(place))
        return self.after(Write((down, own), store, Layout(own)), place)

    def after(self, write: Write, place: Place) -> list[Statement]:
        """In the place of `write`, which stores one block of the product."""
        (down, across), layout, other = write.axes, write.layout, self.product.other
        walked = self.users[0].other
        assert other is not None and walked is not None
        own = Axis(walked.name, index.ceil_divide(down.extent, self.packing))
        at = Substitution(place | {walked: (place[other] - down) // self.packing + own})
        held: dict[Tensor, tuple[Let, Store]] = {}
        body: list[Statement] = []

        def hold(axes: tuple[Axis, ...], store: Store) -> None:
            body.append(value := let(store.tensor.name, axes, store.value, layout))
            held[store.tensor] = value, replace(store, value=value.ref)

        def from_registers(node: Expr) -> Expr | None:
            if not (isinstance(node, Load) and node.tensor in held):
                return None
            value, store = held[node.tensor]
            corner = (substitute(x, dict.fromkeys(value.axes, ZERO)) for x in store.indices)
            return value.tile[tuple(a - b for a, b in zip(node.indices, corner, strict=True))]

        hold(write.axes, write.store)
        for job in self.users:
            if job.reduction is None:
                hold((own, across), job.store.map(at).map(rewriter(from_registers)))
                continue
            kind, terms = job.reduction.kind, rewriter(from_registers)(at(job.reduction.body))
            body.append(part := let(kind, (across,), Reduce(kind, own, terms), layout))
            total = self.totals[job][tuple(map(at, job.store.indices))]
            store = Store(total.tensor, total.indices, op(kind, total, part.ref))
            body.append(Write((across,), store, layout))
        return [*body, *(Write(value.axes, store, layout) for value, store in held.values())]
