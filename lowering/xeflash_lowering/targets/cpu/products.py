"""The loops of a contraction in vector registers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...ir import index
from ...ir.expr import ZERO, Axis, Expr, Load, Reduce, Tensor
from ...ir.kernel import Carry, For, Layout, Let, Prefetch, Statement, Write, let, new_tile
from ...ir.program import Store
from ...ir.rewrite import Substitution, find, rebuild, substitute
from ...ir.scalar import const
from ...schedule.tiles import power_of_two_within
from .buffers import reads_in
from .epilogue import Epilogue
from .loops import MOST_ROWS_THAT_WAIT, Job, Loops, Place, pinned
from .outer_products import OuterProducts

_LONG_ROW = 512  # bytes


@dataclass
class ProductLoops(Loops):
    """
    Attributes:
        errands: What the next contraction deals out over its blocks. See `add_errands`.
    """

    errands: tuple[Prefetch | Job, ...] = ()

    def product(self, job: Job, axis: Axis, users: Sequence[Job]) -> list[Statement]:
        """A `contraction`, and the `elementwise` jobs that follow it."""
        alone = self._outer_products(job, axis, job.store.value)
        if users and not self.narrow and (epilogue := Epilogue.of(self, job, users)):
            joined = replace(alone, epilogue=epilogue)
            if joined.has_whole_words(epilogue.packing):
                return joined.statements()
        return alone.statements() + (self.elementwise(users) if users else [])

    def contraction(self, job: Job, axis: Axis, first: Expr | None = None) -> list[Statement]:
        """The job's value is its `first` step, unless that is given."""
        return self._outer_products(job, axis, first or job.store.value).statements()

    def _outer_products(self, job: Job, axis: Axis, first: Expr) -> OuterProducts:
        errands, self.errands = self.errands, ()
        return OuterProducts(self, job, axis, first, errands)

    def tiled_axis(self, product: Let) -> Axis | None:
        """The summed axis, if `tile_product` takes the contraction."""
        return None

    def pack(self, job: Job) -> list[Statement]:
        """Fills the buffer of a `tile_product`'s right operand."""
        raise NotImplementedError

    def tile_product(self, job: Job, axis: Axis, users: Sequence[Job]) -> list[Statement]:
        """As `product`, for two buffers on a matrix unit."""
        raise NotImplementedError

    def dot_products(self, job: Job, axis: Axis) -> list[Statement]:
        """A contraction whose operands both run along the sum, which therefore takes the lanes.

        Each result's lanes are added up afterwards, a register of results at a time.
        """
        columns, (*factors, start) = job.lanes, job.store.value.children
        assert columns is not None
        rows = tuple(each for each in job.axes if each is not columns)
        height = index.fixed(index.product(each.extent for each in rows))
        lane, step = Axis("lane", self.width), Axis(axis.name, axis.extent // self.width)
        shape = (*(each.extent for each in rows), lane.extent, lane.extent)
        partial = Tensor("partial", start.dtype, shape, "private")
        waits = height <= MOST_ROWS_THAT_WAIT
        read = reads_in(factors[1])[0]
        size = sum(load.dtype.bytes for load in find(Load, read) if axis in load.varies)
        # Long rows are best read one after another. Short ones share the loads of the left operand.
        most = 1 if waits and size * index.fixed(axis.extent) >= _LONG_ROW else 2
        most = 4 if size < 4 and height > 1 else most
        together = power_of_two_within(min(self.accumulators * 2 // 3 // height, most))

        def square(across: tuple[Axis, ...], outer: Place) -> list[Statement]:
            (column,), layout = across, Layout(lane)

            def sums(some: tuple[Axis, ...], inner: Place) -> list[Statement]:
                axes = (*rows, *some, lane)
                place = {a: substitute(x, inner) for a, x in outer.items()}
                at = Substitution(place | {axis: step * self.width + lane})
                total = new_tile("total", start.dtype, axes)
                update = rebuild(job.store.value, [*map(at, factors), total[axes]])
                carry = Carry(total, axes, const(0, start.dtype), update, replace(total), layout)
                store = Store(partial, (*rows, inner[column], lane), carry.result[axes])
                if waits and height > 1:
                    done = (
                        (place[columns] - some[0]) * step.extent + step * some[0].extent + some[0]
                    )
                    asking = self.in_order(factors[1], columns, axis, self.width, done, *some)
                else:
                    asking = self.ahead(axes, update, layout)
                loop = For(step, ZERO, step.extent, tuple(asking), (carry,))
                return [loop, Write(axes, store, layout)]

            def added(_: tuple[Axis, ...], inner: Place) -> list[Statement]:
                at = Substitution(outer | pinned(inner))
                lanes = let("lanes", (column, lane), at(partial[(*rows, column, lane)]), layout)
                total = let("total", across, Reduce("add", lane, lanes.ref), Layout(column))
                store = replace(job.store, value=start + total.ref).map(at)
                return [lanes, total, Write(across, store, Layout(column))]

            return [
                *self.blocks(column, together, sums),
                *self.blocks(next(iter(rows), None), 1, added),
            ]

        return self.blocks(columns, self.width, square)
