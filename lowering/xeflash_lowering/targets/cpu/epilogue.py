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
from ...ir.expr import ZERO, Axis, Expr, Load, Reduce, Tensor
from ...ir.kernel import Layout, Let, Statement, Write, let
from ...ir.patterns import tensors_read
from ...ir.program import Store
from ...ir.rewrite import Substitution, rewriter, substitute
from ...ir.scalar import identity, op
from .loops import Job, Loops, Place


@dataclass(frozen=True)
class Epilogue:
    """
    Attributes:
        packing: How many points of the product's other axis make one of the users'.
        totals: Where each user that reduces keeps its total so far.
    """

    product: Job
    users: Sequence[Job]
    packing: int
    totals: dict[Job, Tensor]

    @classmethod
    def of(cls, loops: Loops, product: Job, users: Sequence[Job]) -> Self | None:
        """None unless the users go through the product's tile point by point, or pair by pair."""
        other, first = product.other, users[0]
        if other is None or first.lanes is not product.lanes:
            return None
        in_pairs = first.other is loops.words.get((other, 2)) and other not in loops.counts
        in_pairs = in_pairs and not loops.band
        if not (first.other is other or (in_pairs and first.other)) or first.reduces_lanes:
            return None
        private = all(job.store.tensor.space == "private" for job in users)
        reads = product.store.tensor in tensors_read(*(job.store.value for job in users))
        if loops.crosswise(first) or not (private and reads):
            return None
        totals = {job: replace(job.store.tensor) for job in users if job.reduction is not None}
        return cls(product, tuple(users), 1 if first.other is other else 2, totals)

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
