"""Take several heads through each step together, where their keys lie side by side in memory.

    for each head h, in parallel:            for each few heads, in parallel:
        o = 0                                    for h:  o[h] = 0
        for t:  o += step(h, t)      becomes     for t:
        store(o)                                     for h:  o[h] += step(h, t)
                                                 for h:  store(o[h])

A cache with its tokens first, or in pages, holds only a short run of one head at a time. A core
waits far longer for such runs than for the long ones that neighbouring heads make together.
The launch sees the strides, and gives a worker a single head where they do not call for more.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

from ...codegen.memory import Memory, bytes_of
from ...ir import index
from ...ir.dtypes import INDEX
from ...ir.expr import ONE, ZERO, Axis, Expr, Load, Tensor, as_index
from ...ir.kernel import (
    For,
    Kernel,
    Layout,
    Let,
    Statement,
    Write,
    contraction,
    exprs_of,
    lets_of_step,
    map_exprs,
    rewrite_statements,
    statements,
)
from ...ir.patterns import tensors_read
from ...ir.program import Store
from ...ir.rewrite import replacer
from ...ir.scalar import all_of, cast, op, select
from .buffers import relocated, rereader
from .processor import WORKERS_OF_A_THREAD

_MOST_HEADS = 16
_MOST_BYTES = 2**17  # of all their states, well within a second-level cache
_MOST_EQUAL_CORES = 4  # a processor with more may have cores of two speeds


@dataclass(frozen=True)
class Heads:
    """
    Attributes:
        axis: The one of the grid that picks a head.
        steps: The counters of the loops that the heads are to take together.
        adjoin: Whether the call's keys and values have the heads within the steps.
    """

    axis: Axis
    steps: set[Axis]
    adjoin: Expr

    @classmethod
    def of(cls, kernel: Kernel, memory: Memory) -> Self | None:
        """For a kernel whose statements are still on whole tiles."""
        loops = [x for x in statements(kernel.body) if isinstance(x, For)]
        steps = {x.counter for x in loops if x.counter.extent is not ONE}
        loads = [x for loop in loops for x in _right_operands(loop)]
        for axis in reversed(kernel.grid) if loads else ():
            adjoin = [_is_within(x, axis, steps, memory) for x in loads]
            if None not in adjoin and index.static(axis.extent) != 1:
                return cls(axis, steps, all_of(x for x in adjoin if x is not None))
        return None


def _right_operands(loop: For) -> Iterator[Load]:
    lets = {each.tile: each for each in lets_of_step(loop.body)}
    for parts in filter(None, (contraction(each.value) for each in lets.values())):
        if (right := lets.get(parts.right.tensor)) and isinstance(right.value, Load):
            yield from [right.value] if right.value.tensor.space == "global" else []


def _is_within(load: Load, axis: Axis, steps: set[Axis], memory: Memory) -> Expr | None:
    """Whether `axis` has the shorter stride. None if it does more than count along a dimension."""
    dimensions = list(zip(load.indices, memory[load.tensor].strides, strict=True))
    own = [(x, stride) for x, stride in dimensions if axis in x.varies]
    stepped = [stride for x, stride in dimensions if tensors_read(x) or steps & x.varies]
    return own[0][1] < stepped[0] if stepped and [x for x, _ in own] == [axis] else None


def interleave(kernel: Kernel, heads: Heads, memory: Memory, workers: int) -> Kernel:
    """For a kernel that has its tiles in buffers. Unchanged if the heads take different steps."""
    loops = [x for x in statements(kernel.body) if _has_steps(x, heads.steps)]
    control = _deciding([x for loop in loops for x in exprs_of(loop)], kernel.body)
    if any(heads.axis in x.varies for x in control):
        return kernel
    body = _scalars_in_buffers(kernel.body, heads.steps)
    state = _shared(body, heads.steps)
    if not state or any(tensor.space != "private" for tensor in state):
        return kernel
    most = min(_MOST_HEADS, _MOST_BYTES // sum(index.fixed(bytes_of(x)) for x in state))
    if most < 2:
        return kernel

    total = heads.axis.extent
    others = index.product(axis.extent for axis in kernel.grid if axis is not heads.axis)
    are_uneven = any(x.space == "global" for x in tensors_read(*control))
    shares = op(
        "max", _shares(ONE if are_uneven else others, workers), index.ceil_divide(total, most)
    )
    shares = select(heads.adjoin, op("min", shares, total), total)
    share = Axis("share", memory.at_launch(shares))
    size = total // op("max", shares, 1)
    size, larger = memory.at_launch(size), memory.at_launch(total - size * shares)
    first = share * size + op("min", share, larger)
    stop = first + size + cast(share < larger, INDEX)

    buffers = {x: replace(x, shape=(as_index(most), *x.shape)) for x in state}
    own = {x: Load(each, (heads.axis - first,)) for x, each in buffers.items()}
    of_first = rereader({x: Load(each, (ZERO,)) for x, each in buffers.items()})

    def together(body: Sequence[Statement]) -> Iterator[Statement]:
        for part in _parts(body, heads.steps):
            if isinstance(part, For):
                (bare,) = map_exprs([replace(part, body=())], of_first)
                assert isinstance(bare, For)
                yield replace(bare, body=tuple(together(part.body)))
            else:
                yield For(heads.axis, first, stop, relocated(part, own))

    grid = tuple(share if axis is heads.axis else axis for axis in kernel.grid)
    return replace(kernel, grid=grid, body=tuple(together(body)))


def _shares(equal_tasks: Expr, workers: int) -> Expr:
    """Among how many workers to divide the heads: one for each thread, or fewer if tasks abound."""
    threads = workers // WORKERS_OF_A_THREAD
    enough = threads if threads <= _MOST_EQUAL_CORES else 2 * threads
    return op("min", index.ceil_divide(as_index(workers), op("max", equal_tasks, 1)), enough)


def _has_steps(statement: Statement, steps: set[Axis]) -> bool:
    return any(isinstance(x, For) and x.counter in steps for x in statements([statement]))


def _parts(body: Iterable[Statement], steps: set[Axis]) -> Iterator[For | list[Statement]]:
    """The loops that all the heads share, and between them what each head does by itself."""
    for is_shared, run in groupby(body, lambda each: _has_steps(each, steps)):
        part = list(run)
        yield from (x for x in part if isinstance(x, For)) if is_shared else [part]


def _shared(body: Sequence[Statement], steps: set[Axis]) -> list[Tensor]:
    """The tiles and buffers that last from one part to another."""
    counts: dict[Tensor, int] = {}

    def count(tensors: Iterable[Tensor]) -> None:
        counts.update({x: counts.get(x, 0) + 1 for x in tensors if x.space != "global"})

    def visit(body: Sequence[Statement]) -> None:
        for part in _parts(body, steps):
            if isinstance(part, For):
                count(tensors_read(*exprs_of(part)))
                visit(part.body)
                continue
            every = list(statements(part))
            read = tensors_read(*(x for each in every for x in exprs_of(each)))
            count([*read, *(x for each in every for x in _defined(each))])

    visit(body)
    return [tensor for tensor, uses in counts.items() if uses > 1]


def _defined(statement: Statement) -> list[Tensor]:
    match statement:
        case Let():
            return [statement.tile]
        case Write():
            return [statement.store.tensor]
        case For():
            return [x for carry in statement.carries for x in (carry.tile, carry.result)]
    return []


def _scalars_in_buffers(body: Sequence[Statement], steps: set[Axis]) -> list[Statement]:
    scalars = {x.tile for x in statements(body) if isinstance(x, Let) and not x.axes}
    homes = {x: replace(x, space="private") for x in _shared(body, steps) if x in scalars}
    body = map_exprs(body, replacer({x[()]: home[()] for x, home in homes.items()}))

    def stored(each: Statement) -> list[Statement] | None:
        if isinstance(each, Let) and each.tile in homes:
            return [each, Write((), Store(homes[each.tile], (), each.ref), Layout())]
        return None

    return list(rewrite_statements(body, stored))


def _deciding(roots: Sequence[Expr], body: Sequence[Statement]) -> set[Expr]:
    """The roots, and every expression in `body` that their values depend on."""
    inputs: dict[Tensor, list[Expr]] = defaultdict(list)

    def visit(body: Sequence[Statement], around: list[Expr]) -> None:
        for each in body:
            own = [*around, *exprs_of(each)]
            for tensor in _defined(each):
                inputs[tensor] += own
            if isinstance(each, For):
                visit(each.body, own)

    visit(body, [])
    found, waiting = set(roots), list(roots)
    while waiting:
        new = {x for tensor in tensors_read(waiting.pop()) for x in inputs[tensor]} - found
        found |= new
        waiting += new
    return found
