"""Turn statements on large tiles into loops over blocks of registers, with the tiles in memory.

    s[i, j] = sum(k) q[i, k] * k[j, k]                64 x 96
becomes, with the rows i along the lanes,
    for j0 in steps of 6:
        for k, carrying total[j < 6, i < 64]:  total += broadcast(k[j0 + j, k]) * q[k, i]
        s[j0 + j, i] = total

With the rows along the lanes, a softmax needs no step across lanes, and the right operand is
broadcast straight from where it lies. A kernel with few rows has its columns there instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ...ir import index
from ...ir.expr import ONE, TRUE, Axis, Expr, Load, Op, Reduce, Tensor
from ...ir.kernel import (
    Carry,
    For,
    Kernel,
    Layout,
    Let,
    Prefetch,
    Statement,
    Write,
    accumulates,
    contraction,
    statements,
    tiles_read,
    when,
)
from ...ir.patterns import converted_byte, tensors_read
from ...ir.program import Store
from ...ir.rewrite import find, replacer, rewrite, substitute, walk
from ...ir.scalar import operands
from ...ir.semantics import WORDS
from ...kernel_passes.widen import widen_tiles
from .bands import Band
from .buffers import (
    Buffer,
    contiguous_axis,
    is_loaded,
    new_buffer,
    reads_in,
    runs_along,
)
from .loops import Job
from .products import ProductLoops


def block_registers(kernel: Kernel, loops: ProductLoops, rows_along_lanes: bool) -> Kernel:
    kernel = widen_tiles(kernel)
    blocker = _Blocker(kernel, loops, kernel.rows if rows_along_lanes else None)
    return replace(kernel, body=tuple(blocker.block(kernel.body, (), set())))


class _Blocker:
    def __init__(self, kernel: Kernel, loops: ProductLoops, wide: Axis | None) -> None:
        self.loops, self.rows, self.wide = loops, kernel.rows, wide
        self.buffers: dict[Tensor, Buffer] = {}
        self.reads: dict[Tensor, tuple[tuple[Axis, ...], Expr]] = {}  # where each tile is found
        self.sources: dict[Tensor, set[Tensor]] = {}  # the tiles that reading a tile reads
        self.products: dict[Tensor, list[Let]] = {}  # the contractions that take each operand
        self.deferred: dict[Expr, Axis] = {}  # the first steps of products that their users do
        lets = [each for each in statements(kernel.body) if isinstance(each, Let)]
        totals = (x for x in lets if isinstance(x.value, Reduce) and not self._is_product(x))
        self.reduced = tiles_read(totals)
        for each in lets:
            if self._is_product(each):
                parts = contraction(each.value)
                assert parts is not None
                for operand in (parts.left, parts.right):
                    self.products.setdefault(operand.tensor, []).append(each)

    def _is_product(self, statement: Let) -> bool:
        return contraction(statement.value) is not None and not set(statement.axes) <= {self.rows}

    def _lanes(self, axes: Sequence[Axis]) -> Axis | None:
        return (
            self.wide if self.wide in axes else next((a for a in axes if a is not self.rows), None)
        )

    def block(
        self, body: Sequence[Statement], carries: Sequence[Carry], own: set[Tensor]
    ) -> list[Statement]:
        """`own` holds the tiles whose buffers this block may overwrite once they are dead."""
        result: list[Statement] = []
        group: list[Job] = []
        # A product, which is given the next group to overlap with.
        waiting: list[Callable[[Sequence[Job]], list[Statement]]] = []

        def flush() -> None:
            if waiting:
                result.extend(waiting.pop()(group))
            elif group:
                result.extend(self.loops.elementwise(group))
            group.clear()

        def run(job: Job) -> None:
            first = next((x for x in walk(job.store.value) if x in self.deferred), None)
            if first is not None or (group and not self._joins(job, group)):
                flush()
            if first is None:
                group.append(job)
            else:
                result.extend(self.loops.contraction(job, self.deferred[first], first))

        updates = {load.tensor for load in find(Load, *(carry.update for carry in carries))}
        for at, statement in enumerate(body):
            spare = own - self._with_sources(tiles_read(body[at + 1 :]) | updates)
            if isinstance(statement, Let) and self._forwards(statement):
                self.sources[statement.tile] = self._with_sources(tiles_read([statement]))
                self.reads[statement.tile] = statement.axes, self._resolved(statement.value)
            elif isinstance(statement, Prefetch):
                flush()
                self.loops.errands += (statement,)
            elif isinstance(statement, Let) and self._is_errand(statement, body[at + 1 :]):
                flush()
                self.loops.errands += (self._job(statement, set()),)
            elif isinstance(statement, Let) and self._defers(statement, body[at + 1 :], carries):
                self.sources[statement.tile] = self._with_sources(tiles_read([statement]))
                first, axis = self._first_step(statement)
                self.reads[statement.tile], self.deferred[first] = (statement.axes, first), axis
            elif isinstance(statement, Let) and self._is_product(statement):
                flush()
                job, axis = self._product(statement, spare)
                if self.loops.tiled_axis(statement):
                    waiting.append(partial(self.loops.tile_product, job, axis))
                elif self._by_dots(statement, job.store.value.children[1]):
                    result += self.loops.dot_products(job, axis)
                elif self.wide is not None:
                    waiting.append(partial(self.loops.product, job, axis))
                else:
                    result += self.loops.contraction(job, axis)
                own.add(statement.tile)
            elif isinstance(statement, Let) and self._packed_along(statement):
                flush()
                result += self.loops.pack(self._job(statement, set()))
            elif (
                isinstance(statement, Let)
                and not statement.axes
                and not isinstance(statement.value, Reduce)
            ):
                flush()
                result.append(self._scalar(statement))
            elif isinstance(statement, Let):
                run(self._job(statement, spare))
                own.add(statement.tile)
            elif isinstance(statement, Write) and accumulates(statement):
                flush()
                result += self.loops.contraction(*self._accumulation(statement))
            elif isinstance(statement, Write):
                store = statement.store.map(self._resolved)
                target = Load(store.tensor, store.indices)
                along = next((a for a in statement.axes if runs_along(target, a)), None)
                short = along is None or index.fixed(along.extent) < 4
                run(Job(store, statement.axes, self._lanes(statement.axes) if short else along))
            else:
                assert isinstance(statement, For)
                flush()
                result += self._loop(statement, spare)
                own.update(carry.result for carry in statement.carries)
        for job in self._copies_back(carries):
            run(job)
        flush()
        return result

    def _scalar(self, statement: Let) -> Let:
        value = self._resolved(statement.value)
        whole = replacer(self.loops.lookups)(value)
        if all(tensor.space == "global" for tensor in tensors_read(whole)):
            self.loops.lookups[statement.ref] = whole
        return Let(statement.tile, (), value, Layout())

    def _with_sources(self, tiles: set[Tensor]) -> set[Tensor]:
        return tiles.union(*(self.sources.get(tile, ()) for tile in tiles))

    def _resolved(self, x: Expr) -> Expr:
        def rule(node: Expr) -> Expr | None:
            if not (isinstance(node, Load) and node.tensor in self.reads):
                return None
            axes, value = self.reads[node.tensor]
            return substitute(value, dict(zip(axes, node.indices, strict=True)))

        return rewrite(x, rule)

    def _forwards(self, statement: Let) -> bool:
        """Whether the users of a loaded tile should read the tensor themselves."""
        value = statement.value
        if statement.tile in self.products:
            resolved = self._resolved(value)
            if converted_byte((operands(resolved, *WORDS) or (resolved,))[0]):
                value = resolved  # quantised keys and values are converted in registers
        if not is_loaded(value) or not statement.axes or statement.layout:
            return False
        own = self._lanes(statement.axes)
        turned = own is not None and contiguous_axis(value, statement.axes) not in (own, None)
        # Neither a reduction can transpose, nor what is done with a block of scores in registers.
        if turned and (statement.tile in self.reduced or (self.loops.hides and own is self.wide)):
            return False
        for product in self.products.get(statement.tile, []):
            if self.loops.tiled_axis(product):
                return False
            lanes = self._lanes(product.axes)
            if lanes in statement.axes and self._by_dots(product, value):
                continue
            trimmed = {a: self.loops.trimmed(a) for a in statement.axes if a is not lanes}
            within = substitute(self._resolved(value), trimmed)
            if any(load.mask is not TRUE for load in find(Load, within)):
                return False
            reads = [x for x in reads_in(value) if not set(statement.axes).isdisjoint(x.varies)]
            if lanes is None or lanes not in statement.axes:
                parts = operands(within, *WORDS)
                converts = not all(isinstance(part, Load) for part in parts)
                if converts or within not in reads_in(
                    within
                ):  # a broadcast can do no more than load
                    return False
            elif not all(runs_along(x, lanes) for x in reads) or self._rereads(product, lanes):
                return False
        return True

    def _is_errand(self, statement: Let, later: Sequence[Statement]) -> bool:
        """Whether it is a right operand, with nothing but loads between it and a contraction."""
        if self.wide in (None, *statement.axes) or not self.loops.free_prefetch:
            return False
        working = (x for x in later if not isinstance(x, Prefetch) and not _is_load(x))
        first = next(working, None)
        follows = isinstance(first, Let) and self._is_product(first)
        return follows and statement.tile in self.products and _is_load(statement)

    def _packed_along(self, operand: Let) -> Axis | None:
        """A matrix unit takes its right operand with the summed axis innermost."""
        products = [] if self.rows in operand.axes else self.products.get(operand.tile, [])
        return next(filter(None, map(self.loops.tiled_axis, products)), None)

    def _by_dots(self, product: Let, right: Expr) -> bool:
        """Whether few rows meet an operand that lies along the sum, as keys do in decoding."""
        parts = contraction(product.value)
        assert parts is not None
        if self.wide is not None or index.fixed(parts.axis.extent) % self.loops.width:
            return False
        reads = [read for read in reads_in(right) if parts.axis in read.varies]
        return is_loaded(right) and all(runs_along(read, parts.axis) for read in reads)

    def _rereads(self, product: Let, lanes: Axis) -> bool:
        """Whether the operand that lies along the lanes is read for several blocks of rows."""
        return any(
            index.fixed(a.extent) > self.loops.accumulators // 3
            for a in product.axes
            if a is not lanes
        )

    def _buffer(
        self,
        tile: Tensor,
        axes: tuple[Axis, ...],
        lanes: Axis | None,
        value: Expr,
        spare: set[Tensor],
    ) -> Buffer:
        buffer = new_buffer(tile, axes, lanes, self.loops.width)
        for load in find(Load, value):
            old = self.buffers.get(load.tensor) if load.tensor in spare else None
            if old and (old.axes, old.lanes, old.tensor.dtype) == (buffer.axes, lanes, tile.dtype):
                buffer = old
                spare.remove(load.tensor)
                break
        self._place(tile, axes, buffer)
        return buffer

    def _place(self, tile: Tensor, axes: tuple[Axis, ...], buffer: Buffer) -> None:
        self.buffers[tile], self.reads[tile] = buffer, (axes, buffer.ref)

    def _job(self, statement: Let, spare: set[Tensor]) -> Job:
        axes, value = statement.axes, self._resolved(statement.value)
        lanes = self._lanes(axes)
        if self.rows not in axes and len(axes) == 2:  # a right operand
            taken = [self._lanes(each.axes) for each in self.products.get(statement.tile, [])]
            lanes = next((a for a in taken if a in axes), contiguous_axis(value, axes) or axes[-1])
            lanes = self._packed_along(statement) or lanes
        lanes = statement.layout.lanes if statement.layout else lanes
        buffer = self._buffer(statement.tile, axes, lanes, statement.value, spare)
        if isinstance(value, Reduce) and lanes is None:
            full = index.fixed(value.axis.extent) % self.loops.width == 0
            computed = any(tensor.space == "private" for tensor in tensors_read(value))
            lanes = (
                value.axis if full and not (computed and value.axis in self.loops.counts) else None
            )
        return _job(buffer, value, lanes)

    def _product(self, statement: Let, spare: set[Tensor]) -> tuple[Job, Axis]:
        parts, lanes = contraction(statement.value), self._lanes(statement.axes)
        assert parts is not None
        step, axis = self._first_step(statement)
        spare = spare - {parts.left.tensor, parts.right.tensor}
        buffer = self._buffer(statement.tile, statement.axes, lanes, parts.accumulator, spare)
        return _job(buffer, step, lanes), axis

    def _first_step(self, product: Let) -> tuple[Expr, Axis]:
        parts = contraction(product.value)
        assert parts is not None
        start, left, right = map(self._resolved, (parts.accumulator, parts.left, parts.right))
        return Op(parts.step, (left, right, start), start.dtype), parts.axis

    def _defers(self, product: Let, later: Sequence[Statement], carries: Sequence[Carry]) -> bool:
        """Whether an integer product has one user, which can convert it before it is stored."""
        if product.tile.dtype.is_float or not self._is_product(product) or self.wide is None:
            return False
        users: list[tuple[tuple[Axis, ...], Expr]] = [(c.axes, c.update) for c in carries]
        for each in later:
            if isinstance(each, Let):
                users.append((each.axes, each.value))
            elif product.tile in tiles_read([each]):
                return False
        users = [(axes, x) for axes, x in users if product.tile in tensors_read(x)]
        if len(users) != 1 or self.loops.tiled_axis(product):
            return False
        ((axes, value),) = users
        alone = self.deferred.keys().isdisjoint(walk(self._resolved(value)))
        return alone and axes == product.axes and value.dtype.is_float and not find(Reduce, value)

    def _accumulation(self, write: Write) -> tuple[Job, Axis]:
        """The result's last axis takes the lanes, since it lies along that in memory."""
        store, parts = write.store, contraction(write.store.value)
        assert parts is not None
        start, left, right = map(self._resolved, (parts.accumulator, parts.left, parts.right))
        # The blocks of rows end with the last that matters, which spares them their mask.
        mask, down = self._resolved(store.mask), write.axes[0]
        if substitute(mask, {down: self.loops.trimmed(down)}) is TRUE:
            start, mask = Load(store.tensor, start.children[:-1]), TRUE
        step = Op(parts.step, (left, right, start), start.dtype)
        store = replace(store.map(self._resolved), value=step, mask=mask)
        return Job(store, write.axes, write.axes[-1]), parts.axis

    def _joins(self, job: Job, group: list[Job]) -> bool:
        """Whether one loop nest can do `job` too, which may not need the totals of the others."""
        first = group[0]
        alone = any(self.loops.crosswise(each) or each.reduces_lanes for each in (first, job))
        if alone or (job.lanes, job.other) != (first.lanes, first.other):
            return False
        totals = {each.store.tensor for each in group if each.reduction is not None}
        return totals.isdisjoint(load.tensor for load in find(Load, *job.store.exprs))

    def _loop(self, loop: For, spare: set[Tensor]) -> list[Statement]:
        result: list[Statement] = []
        inside = tiles_read(loop.body) | {
            x.tensor for c in loop.carries for x in find(Load, c.update)
        }
        start, stop = self._resolved(loop.start), self._resolved(loop.stop)
        inits = [self._resolved(carry.init) for carry in loop.carries]
        for carry, init in zip(loop.carries, inits, strict=True):
            others = (c.init for c in loop.carries if c is not carry)
            busy = self._with_sources(inside | {load.tensor for load in find(Load, *others)})
            lanes = self._lanes(carry.axes)
            buffer = self._buffer(carry.tile, carry.axes, lanes, carry.init, spare - busy)
            if init is not buffer.ref:
                fill = self.loops.elementwise([_job(buffer, init, lanes)])
                result += [when("used", stop - start > 1, fill)] if carry.role == "later" else fill
        outer = self.loops
        self.loops = replace(
            outer, stepping=outer.stepping if loop.counter.extent is ONE else loop.counter
        )
        if loop.span is not None:
            span = loop.span.map(self._resolved)
            self.loops.hides |= any(carry.role == "reference" for carry in loop.carries)
            self.loops.band = None
            self.loops.trim(span.axis, span.count)
            if self.wide is not None and span.band is not TRUE:
                self.loops.follow(Band(span, self.wide))
        body = self.block(loop.body, loop.carries, {carry.tile for carry in loop.carries})
        self.loops = outer
        for carry in loop.carries:
            self._place(carry.result, carry.axes, self.buffers[carry.tile])
        following = loop.following and self._resolved(loop.following)
        return [*result, For(loop.counter, start, stop, tuple(body), following=following)]

    def _copies_back(self, carries: Sequence[Carry]) -> list[Job]:
        """Jobs that give all the carried buffers their next values, as if at once."""
        pending = {self.buffers[c.tile]: self._resolved(c.update) for c in carries}
        pending = {buffer: value for buffer, value in pending.items() if value is not buffer.ref}
        jobs: list[Job] = []
        while pending:
            reads = {buffer: tensors_read(value) for buffer, value in pending.items()}
            unread = (
                x for x in pending if all(x is y or x.tensor not in reads[y] for y in pending)
            )
            if buffer := next(unread, None):
                jobs.append(_job(buffer, pending.pop(buffer), buffer.lanes))
                continue
            buffer = next(
                x for x in pending if any(y.tensor in reads[x] for y in pending if y is not x)
            )
            holding = replace(buffer, tensor=replace(buffer.tensor))
            jobs.append(_job(holding, pending[buffer], buffer.lanes))
            pending[buffer] = holding.ref
        return jobs


def _is_load(statement: Statement) -> bool:
    return isinstance(statement, Let) and len(statement.axes) == 2 and is_loaded(statement.value)


def _job(buffer: Buffer, value: Expr, lanes: Axis | None) -> Job:
    return Job(Store(buffer.tensor, buffer.axes, value), buffer.axes, lanes)
