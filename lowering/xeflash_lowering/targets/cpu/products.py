"""The loops of a contraction in vector registers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...ir import index
from ...ir.expr import ZERO, Axis, Expr, Load, Reduce, Tensor
from ...ir.kernel import Carry, For, Layout, Let, Prefetch, Statement, Write, let, new_tile
from ...ir.program import Store
from ...ir.rewrite import Substitution, find, rebuild, replacer, substitute
from ...ir.scalar import const, op, operands
from .buffers import reads_in, runs_along
from .epilogue import Epilogue
from .loops import Job, Loops, Place, along_first, pinned

_LONG_ROW = 512  # bytes
_MOST_ROWS_THAT_WAIT = 4  # with more, a block has enough to do while its operand arrives


@dataclass
class ProductLoops(Loops):
    """
    Attributes:
        free_prefetch: A prefetch is one instruction. Under OpenCL, it halves a contraction's speed.
        requests: What the next contraction deals out over its blocks. See `add_requests`.
    """

    free_prefetch: bool = False
    requests: tuple[Prefetch, ...] = ()

    def product(self, job: Job, axis: Axis, users: Sequence[Job]) -> list[Statement]:
        """A `contraction`, and the `elementwise` jobs that follow it."""
        if users and not self.narrow and (epilogue := Epilogue.of(self, job, users)):
            return self.contraction(job, axis, epilogue=epilogue)
        return self.contraction(job, axis) + (self.elementwise(users) if users else [])

    def contraction(
        self, job: Job, axis: Axis, first: Expr | None = None, epilogue: Epilogue | None = None
    ) -> list[Statement]:
        """Sums outer products in a block of registers: one operand is loaded, one broadcast.

        The `first` step is an operation on the two operands and the starting total. In the job's
        value, which by default is nothing else, that step stands for the whole sum.
        """
        first = first or job.store.value
        *factors, start = first.children
        lanes, other = job.lanes, job.other
        assert lanes is not None
        requests, self.requests = self.requests, ()
        # A float start is added last, so that the products are not each rounded to its last place.
        zero = const(0, start.dtype)
        early, late = (zero, start) if start.dtype.is_float else (start, zero)

        def block(
            loops: Loops, down: tuple[Axis, ...], across: tuple[Axis, ...], place: Place
        ) -> list[Statement]:
            axes, layout, step = (*down, *across), along_first(across), loops.trimmed(axis)
            at = Substitution(place | {axis: step})
            total = new_tile("total", start.dtype, axes)
            update = rebuild(first, [*map(at, factors), total[axes]])
            carry = Carry(total, axes, at(early), update, replace(total), layout)
            store = job.store.map(replacer({first: late + carry.result[axes]}))
            store = replace(store, value=_fused(store.value)).map(at)

            before, beside = self._broadcasts_ahead(lanes, factors, down, place, axis, step)
            before += [
                Prefetch((*down, x.axes[1]), _placed(x.load, place), x.layout)
                for x in requests
                if x.axes[0] is other
            ]
            if rows <= _MOST_ROWS_THAT_WAIT:
                done = (place[lanes] - across[0]) // stretch * axis.extent + step
                beside += self._in_order(factors[1], axis, lanes, stretch, done)
            else:
                beside += self.ahead(axes, update, layout)
            loop = For(step, loops.starts.get(axis, ZERO), step.extent, tuple(beside), (carry,))
            write = Write(axes, store, layout)
            return [*before, loop, *(epilogue.after(write, place) if epilogue else [write])]

        rows = 1 if other is None else index.fixed(other.extent)
        stretch = self.stretch
        if rows <= self.accumulators // 3 and not self.band:  # one block reads the operand once
            stretch = self.width * _power_of_two(min(self.accumulators // rows, 8))

        def stripe(across: tuple[Axis, ...], outer: Place) -> list[Statement]:
            wide = -(-index.fixed(across[0].extent) // self.width)
            if epilogue:  # which needs registers of its own
                height = min(self.accumulators * 3 // 4 // wide // 2 * 2, 8)
            else:
                height = min(self.accumulators // wide, 12)
            loops = self.within(across, outer)
            blocks = loops.blocks(
                other, height, lambda down, at: block(loops, down, across, outer | at), exact=True
            )
            return epilogue.around(blocks, across, outer) if epilogue else blocks

        return self.blocks(lanes, stretch, stripe)

    def tiled_axis(self, product: Let) -> Axis | None:
        """The summed axis, if `tile_product` takes the contraction."""
        return None

    def pack(self, job: Job) -> list[Statement]:
        """Fills the buffer of a `tile_product`'s right operand."""
        raise NotImplementedError

    def tile_product(self, job: Job, axis: Axis, users: Sequence[Job]) -> list[Statement]:
        """As `product`, for two buffers on a matrix unit."""
        raise NotImplementedError

    def _in_order(
        self, operand: Expr, rows: Axis, columns: Axis, size: int, number: Expr, *each: Axis
    ) -> list[Statement]:
        """Asks for the piece of that `number` in a later step, counting along the operand's rows.

        Memory serves requests in that order faster than in the order of the blocks' loads.
        """
        piece = Axis(columns.name, min(size, index.fixed(columns.extent)))
        pieces = index.ceil_divide(columns.extent, size)
        place = {rows: number // pieces, columns: number % pieces * size + piece}
        return self.ahead((*each, piece), substitute(operand, place), Layout(piece))

    def _broadcasts_ahead(
        self,
        lanes: Axis,
        factors: Sequence[Expr],
        down: tuple[Axis, ...],
        place: Place,
        axis: Axis,
        step: Axis,
    ) -> tuple[list[Statement], list[Statement]]:
        """Asks for what a block will broadcast in the next step: before its sum, or at each `step`.

        Long keys and values come from beyond the core's caches, in an order that it cannot guess.
        """
        before: list[Statement] = []
        beside: list[Statement] = []
        next_step = replace(self, lookahead=int(not self.lookahead))
        for factor in factors if down and self.free_prefetch else ():
            if reads_in(factor) == [factor] and lanes not in factor.varies:
                load = substitute(factor, place)
                if runs_along(load, axis):
                    before += next_step.ahead((*down, axis), load, Layout(axis))
                elif runs_along(load, *down) and not self.narrow:
                    beside += next_step.ahead(down, substitute(load, {axis: step}), Layout(down[0]))
        return before, beside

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
        waits = height <= _MOST_ROWS_THAT_WAIT
        read = reads_in(factors[1])[0]
        size = sum(load.dtype.bytes for load in find(Load, read) if axis in load.varies)
        # Long rows are best read one after another. Short ones share the loads of the left operand.
        most = 1 if waits and size * index.fixed(axis.extent) >= _LONG_ROW else 2
        most = 4 if size < 4 and height > 1 else most
        together = _power_of_two(min(self.accumulators * 2 // 3 // height, most))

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
                    asking = self._in_order(factors[1], columns, axis, self.width, done, *some)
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


def _power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def _placed(load: Load, place: Place) -> Load:
    return Load(load.tensor, map(Substitution(place), load.indices))


def _fused(x: Expr) -> Expr:
    """With one rounding, if it adds something to a product of floats."""
    first, second = operands(x, "add") or (x, x)
    product = operands(first, "mul") if first is not x and x.dtype.is_float else ()
    return op("fma", *product, second) if product else x
