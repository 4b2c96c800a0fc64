"""Emit a kernel's statements as LLVM IR. One emitter serves every target.

A tile is a set of registers, one for each point of its axes, with the axis that lies along the
lanes taken a register's width at a time. So a statement is unrolled: its expression is emitted
once for each register.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from xeflash_runtime.artifact import WORKSPACE

from ...ir import index
from ...ir.dtypes import I1
from ...ir.expr import FALSE, ONE, TRUE, ZERO, Axis, Const, Expr, Load, Reduce, Tensor, as_index
from ...ir.kernel import (
    Barrier,
    Carry,
    For,
    Kernel,
    Layout,
    Let,
    Prefetch,
    Statement,
    Write,
    contraction,
    exprs_of,
    matrix_products,
    statements,
    tiles_read,
)
from ...ir.patterns import guard
from ...ir.rewrite import Substitution, find, walk
from ...ir.scalar import conjuncts, equal
from ..memory import Memory
from .blocks import Blocks, blocks_in
from .builder import INT8, INT32, INT64, Value, element_type
from .copies import move_runs, start_copy
from .expressions import Expressions, run_start
from .fragments import Fragments
from .machine import Machine
from .matrix import Product, is_turned, multiply
from .registers import Point, Registers, Runs, points
from .unpacking import Unpacked


@dataclass(frozen=True)
class Signature:
    """How to launch a kernel. Its parameters are pointers to buffers, then 64-bit integers.

    With `first_group` there is one more integer, which the kernel adds to its group's number.
    """

    buffers: tuple[str, ...]
    quantities: tuple[Expr, ...]
    group_size: int
    first_group: bool


def emit(kernel: Kernel, memory: Memory, machine: Machine) -> Signature:
    emitter = _Emitter(kernel, memory, machine)
    emitter.block(kernel.body)
    machine.finish()
    return emitter.signature


class _Emitter:
    def __init__(self, kernel: Kernel, memory: Memory, machine: Machine) -> None:
        self.machine, self.worker = machine, kernel.worker
        machine.neighbours = kernel.neighbours
        if kernel.lanes is not None:
            machine.divide(kernel.lanes)
        body = list(statements(kernel.body))
        exprs = [x for statement in body for x in exprs_of(statement)]
        targets = [each.store.tensor for each in body if isinstance(each, Write)]
        tensors = [load.tensor for load in find(Load, *exprs)] + targets
        placed = {t: memory[t] for t in tensors if t.space == "global"}
        assumed = set(conjuncts(kernel.guard))
        ones = {x for x in walk(kernel.guard) if x in memory.quantities and equal(x, 1) in assumed}
        strides = {t: [ONE if s in ones else s for s in p.strides] for t, p in placed.items()}
        for box, block in blocks_in(kernel.body):
            exprs += [memory[box.tensor].misalignment, *(rows for _, rows in block.stacked)]
        exprs += [x for t, p in placed.items() for x in (p.offset, *strides[t], *t.shape)]
        used = set(walk(*exprs, *(axis.extent for axis in kernel.grid)))
        workers = 1 if kernel.worker is None else index.fixed(kernel.worker.extent)
        self.signature = Signature(
            tuple(dict.fromkeys(placement.buffer for placement in placed.values())),
            tuple(quantity for quantity in memory.quantities if quantity in used),
            workers * (1 if machine.vectors else machine.lanes),
            first_group=not machine.vectors,  # only a GPU has a watchdog to cut launches for
        )

        buffers, quantities = self.signature.buffers, self.signature.quantities
        parameters = [None] * len(buffers) + [INT64] * (
            len(quantities) + self.signature.first_group
        )
        values = machine.start(kernel.name, parameters, self.signature.group_size)
        firsts: dict[Tensor, Value] = {}
        self.builder = machine.builder
        self.scalars = Expressions(machine, lambda tensor: (firsts[tensor], strides[tensor]))
        written = {memory[t].buffer for t in targets if t.space == "global"} - {WORKSPACE}
        self.scalars.changing = {
            t for t, placement in placed.items() if placement.buffer in written
        }
        self.blocks = Blocks(self.scalars, memory)
        self.fragments = Fragments(self.scalars, kernel.worker)
        # A product that another starts from goes along with it, so each operand is soon dead.
        starts = (parts.accumulator for parts in matrix_products(kernel.body))
        self.chained = {start.tensor for start in starts if isinstance(start, Load)}
        self.products: dict[Expr, Product] = {}
        self._register = cache(self._locate_register)
        self.registers: dict[Tensor, Registers] = {}
        for quantity, value in zip(quantities, values[len(buffers) :], strict=False):
            self.scalars.bind(quantity, value)
        for tensor, placement in placed.items():
            element = INT8 if tensor.dtype is I1 else element_type(tensor.dtype)
            buffer = values[buffers.index(placement.buffer)]
            firsts[tensor] = self.builder.offset(
                buffer, self.scalars.value(placement.offset), element
            )
        group = machine.group()
        if self.signature.first_group:
            group = self.builder.add(group, self.builder.trunc(values[-1], INT32))
        self._bind_grid(kernel, group)

    def _bind_grid(self, kernel: Kernel, remaining: Value) -> None:
        for axis in reversed(kernel.grid):
            extent = self.scalars.integer(axis.extent, INT32)
            self.scalars.bind(axis, self.machine.opaque(self.builder.urem(remaining, extent)))
            remaining = self.builder.udiv(remaining, extent)
        if kernel.worker is not None:
            self.scalars.bind(kernel.worker, self.machine.worker())

    def block(self, body: Sequence[Statement]) -> None:
        in_loops = tiles_read(s for loop in body if isinstance(loop, For) for s in loop.body)
        updates = [c.update for loop in body if isinstance(loop, For) for c in loop.carries]
        in_loops |= {load.tensor for load in find(Load, *updates)}
        for statement in body:
            self.scalars.forget_scratch()
            if isinstance(statement, For):  # a chain of products stays within its block
                self.products.clear()
            match statement:
                case Let(layout=Layout(register=int(at))) | Write(layout=Layout(register=int(at))):
                    self.machine.in_tile_register(statement, at, self.scalars.pointer)
                case Let():
                    self._let(statement, lazily=statement.tile not in in_loops)
                case Write():
                    self._write(statement)
                case Prefetch():
                    self._prefetch(statement)
                case Barrier():
                    self.machine.barrier()
                case For():
                    self._loop(statement)

    def _lane(self, axis: Axis) -> Expr:
        return self.scalars.lane * self.machine.dealt(axis)

    def _points(self, axes: Sequence[Axis], lanes: Axis | None) -> list[Point]:
        return list(points(axes, lanes, self.machine.lanes, self.machine.dealt(lanes)))

    def _at(self, axes: Sequence[Axis], lanes: Axis | None, point: Point, x: Expr) -> Expr:
        """`x` for one register. Lanes beyond the end of a short axis touch no global memory."""
        substitution, inside = self._register(tuple(axes), lanes, point)
        return guard(substitution(x), inside, self.scalars.lane)

    def _locate_register(
        self, axes: tuple[Axis, ...], lanes: Axis | None, point: Point
    ) -> tuple[Substitution, Expr]:
        pairs = zip(axes, point, strict=True)
        place = {a: self._lane(a) + at if a is lanes else as_index(at) for a, at in pairs}
        return Substitution(place), self._inside(axes, lanes, point)

    def _inside(self, axes: Sequence[Axis], lanes: Axis | None, point: Point) -> Expr:
        if lanes is None or lanes not in axes:
            return TRUE
        return self._lane(lanes) + point[axes.index(lanes)] < lanes.extent

    def _evaluate(self, axes: Sequence[Axis], lanes: Axis | None, x: Expr, point: Point) -> Value:
        emit = self.scalars.register if lanes in axes else self.scalars.value
        return emit(self._at(axes, lanes, point, x))

    def _define(self, tile: Tensor, registers: Registers) -> None:
        self.registers[tile] = registers
        self.scalars.tiles[tile] = partial(registers.read, self.scalars)

    def _let(self, let: Let, lazily: bool) -> None:
        layout = let.layout or Layout()
        emit: Callable[[Point], Value] = partial(self._evaluate, let.axes, layout.lanes, let.value)
        registers = Registers(let.axes, layout.lanes, emit)
        if layout.across is not None:
            registers, lazily = self.fragments.of(let), True
        elif layout.run > 1 and not isinstance(let.value, Load):
            (source,) = find(Load, let.value)
            registers = Unpacked(self.builder, self.registers[source.tensor], source.dtype)
        elif layout.run > 1:
            at = partial(self._at, let.axes, layout.lanes, x=let.value)
            registers = Runs(self.scalars, let.axes, layout, at)
        elif layout.block is not None:
            assert isinstance(let.value, Load)
            registers = self.blocks.load(let.value, let.axes, layout)
        elif layout.matrix is not None:
            totals = multiply(self.machine, let, self._product(let, layout))
            registers = Registers(let.axes, layout.lanes, totals)
            lazily = lazily and (let.tile in self.chained or is_turned(let))
        elif isinstance(let.value, Reduce):
            reduce = partial(self._reduce, let.axes, layout.lanes, let.value)
            registers, lazily = Registers(let.axes, layout.lanes, reduce), False
        # A register that waits for its first use is live for a shorter time.
        if not lazily or self.machine.vectors or layout.early:
            for point in self._points(let.axes, layout.lanes):
                registers.force(point)
        self._define(let.tile, registers)

    def _product(self, let: Let, layout: Layout) -> Product:
        parts = contraction(let.value)
        assert parts is not None and layout.matrix is not None
        left, right = self.registers[parts.left.tensor], self.registers[parts.right.tensor]
        right = self.fragments.gathered(right) if layout.matrix.instruction == "mma" else right
        pairs = ((left, right),)
        start = partial(self._evaluate, let.axes, layout.lanes, parts.accumulator)
        product = Product(parts.axis, layout.matrix, start, pairs, parts.unsigned)
        earlier = self.products.get(parts.accumulator)
        joins = earlier and (earlier.axis, earlier.unit) == (product.axis, product.unit)
        if earlier and joins and parts.left.dtype.is_float:  # bytes may differ in order or sign
            product = replace(earlier, pairs=earlier.pairs + pairs)
        self.products[let.ref] = product
        return product

    def _reduce(self, axes: tuple[Axis, ...], lanes: Axis | None, x: Reduce, point: Point) -> Value:
        combine = partial(self.scalars.apply, x.kind, x)
        source = self.registers.get(x.body.tensor) if isinstance(x.body, Load) else None
        if source and source.lanes is x.axis and source.axes == (lanes, x.axis):
            rows = [source.at(each) for each in self._points(source.axes, x.axis)]
            return self.machine.across_each(rows, combine)
        values = [
            self._evaluate((*axes, x.axis), lanes, x.body, point + step)
            for step in self._points([x.axis], lanes)
        ]
        while len(values) > 1:  # as a tree, so that the operations do not wait for each other
            values = [*values[2:], combine(*values[:2])]
        (total,) = values
        if x.axis is lanes:
            total = self.machine.across_lanes(x.kind, x.dtype, total, combine)
        # This either spans the rows, and steers a branch, or is the same for all the workers.
        is_vote = not axes and x.kind == "or" and x.dtype is I1
        return self.machine.agree(total) if is_vote else total

    def _write(self, write: Write) -> None:
        layout, store = write.layout or Layout(), write.store
        places = self._points(write.axes, layout.lanes)
        if layout.early:
            assert self.worker is not None
            for point in places[:: layout.run]:
                at = partial(self._at, write.axes, layout.lanes, point)
                start_copy(self.scalars, store, at, layout.run, self.worker)
            return
        if layout.verbatim:
            starts = [partial(self._at, write.axes, layout.lanes, p) for p in places[:: layout.run]]
            move_runs(self.scalars, [store.map(at) for at in starts], layout.run)
            return
        values = {p: self._evaluate(write.axes, layout.lanes, store.value, p) for p in places}
        if layout.block is not None:
            self.blocks.store(write, values)
            return
        runs: dict[tuple[tuple[Expr, ...], Expr], dict[int, Value]] = {}
        for point, value in values.items():
            at = partial(self._at, write.axes, layout.lanes, point)
            mask = at(store.mask)
            if store.tensor.space == "global":
                mask &= self._inside(write.axes, layout.lanes, point)
            if layout.lanes not in write.axes and not self.machine.vectors:
                mask &= self.scalars.lane <= 0
            if mask is FALSE:
                continue
            indices = [at(x) for x in store.indices]
            if layout.run > 1:
                start, position = run_start(indices, layout.run)
                runs.setdefault((start, mask), {})[position] = value
            else:
                value = self.builder.resize(value, INT8) if store.tensor.dtype is I1 else value
                self.machine.store(self.scalars.access(store.tensor, indices, mask), value)
        for (start, mask), held in runs.items():
            run = [held[position] for position in range(layout.run)]
            if store.tensor.dtype.bytes == 2:
                run = list(map(self.builder.pair, run[::2], run[1::2]))
            words = self.builder.vector([self.builder.bitcast(word, INT32) for word in run])
            self.machine.store(
                self.scalars.run_access(store.tensor, start, mask, layout.run), words
            )

    def _prefetch(self, prefetch: Prefetch) -> None:
        if prefetch.layout.block is not None:
            self.blocks.prefetch(prefetch)
            return
        load, line = prefetch.load, 64 // prefetch.load.dtype.bytes
        slope = (
            index.linear(load.indices[-1], prefetch.layout.lanes) if prefetch.layout.lanes else None
        )
        line //= max(index.static(slope[0]) or 1, 1) if slope else 1  # a point may be a word
        for point in points(prefetch.axes, prefetch.layout.lanes, line):
            indices = [self._at(prefetch.axes, None, point, x) for x in load.indices]
            self.machine.prefetch(self.scalars.access(load.tensor, indices, TRUE).pointer)

    def _loop(self, loop: For) -> None:
        layouts = {carry: carry.layout or Layout() for carry in loop.carries}
        layouts = {c: layout for c, layout in layouts.items() if layout.register is None}
        groups = {c: self._groups(c.axes, layout) for c, layout in layouts.items()}

        def evaluate(pick: Callable[[Carry], Expr]) -> list[Value]:
            return [
                self.builder.vector(
                    [self._evaluate(c.axes, layout.lanes, pick(c), p) for p in group]
                )
                for c, layout in layouts.items()
                for group in groups[c]
            ]

        def define(pick: Callable[[Carry], Tensor], values: list[Value]) -> None:
            remaining = iter(values)
            for carry, layout in layouts.items():
                held = {
                    point: register
                    for group, value in zip(groups[carry], remaining, strict=False)
                    for point, register in zip(
                        group, self.builder.components(value) if group[1:] else [value], strict=True
                    )
                }
                self._define(pick(carry), Registers(carry.axes, layout.lanes, held.__getitem__))

        self.blocks.prepare(loop)
        self._pin_addresses(loop)
        inits = evaluate(lambda carry: carry.init)
        bounds = loop.start, loop.stop
        start, stop = (
            map(self.scalars.value, bounds) if self.machine.vectors else self.scalars.exact(*bounds)
        )
        once = loop.counter.extent is ONE
        if self.machine.vectors and not once and not any(isinstance(x, For) for x in loop.body):
            self.scalars.innermost = loop.counter
            if any(len(c.axes) == 2 and isinstance(c.init, Const) for c in layouts):
                self.machine.free_registers()
        with self.builder.loop(start, stop, inits, once) as running, self.scalars.scope():
            self.scalars.bind(loop.counter, running.counter)
            define(lambda carry: carry.tile, running.values)
            self.block(loop.body)
            self.products.clear()
            self.scalars.forget_scratch()
            running.values = evaluate(lambda carry: carry.update)
            if loop.following is not None:
                following = self.scalars.integer(loop.following, start.type)
                running.following = self.machine.uniform(following)
        self.scalars.unpin(loop.counter)
        self.scalars.innermost = None
        define(lambda carry: carry.result, running.values)

    def _pin_addresses(self, loop: For) -> None:
        for each in loop.body if self.machine.pins and loop.counter.extent is not ONE else ():
            if isinstance(each, Let) and each.layout and each.layout.early and each.layout.run > 1:
                for point in self._points(each.axes, each.layout.lanes):
                    load = self._at(each.axes, each.layout.lanes, point, each.value)
                    if isinstance(load, Load) and load.indices[-1] % each.layout.run is ZERO:
                        self.scalars.pin(load, loop.counter)

    def _groups(self, axes: tuple[Axis, ...], layout: Layout) -> list[list[Point]]:
        """The registers that a loop carries as one value: those of one DPAS result."""
        every = self._points(axes, layout.lanes)
        if layout.matrix is None or len(axes) < 2 or layout.matrix.instruction == "mma":
            return [[point] for point in every]
        rows = layout.matrix.m
        return [[(i + n, j) for n in range(rows)] for i, j in every if i % rows == 0]
