"""Runs a function's blocks, each for all the lanes that wait at it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xeflash_runtime.simulator.batch import Batch
from xeflash_runtime.simulator.control_flow import LAST, Place
from xeflash_runtime.simulator.decoder import Instruction
from xeflash_runtime.simulator.errors import Fault, blaming
from xeflash_runtime.simulator.lanes import Mask
from xeflash_runtime.simulator.values import Array

RETURN: Place = (LAST,)


@dataclass(slots=True)
class Step:
    """`frees` are the values that nothing reads after this step."""

    instruction: Instruction
    run: Callable[..., Array | None]
    reads: Sequence[int]
    frees: list[int] = field(default_factory=list)


class Edge(NamedTuple):
    """A way out of a block. `arguments` are what the target's phis, or the caller, receive."""

    case: int | None
    target: int
    place: Place
    arguments: Sequence[int]


@dataclass
class Block:
    """Lanes leave by the first edge whose case equals `selector`, or else by the last."""

    phis: list[int] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    selector: int = 0
    edges: list[Edge] = field(default_factory=list)
    frees: list[int] = field(default_factory=list)


@dataclass
class Function:
    """`outliving` values are read after their loop, so lanes that have left it keep theirs."""

    parameters: Sequence[int]
    entry: int
    blocks: dict[int, Block]
    outliving: set[int]


class _Waiting(NamedTuple):
    target: int
    mask: Mask
    arguments: Sequence[Array]


def call(function: Function, batch: Batch, *arguments: Array) -> Array | None:
    """Run `function` to its end in the batch's running lanes."""
    values, callers = batch.values, batch.mask
    values.update(zip(function.parameters, arguments, strict=True))
    waiting: dict[Place, _Waiting] = {(): _Waiting(function.entry, callers, ())}
    while (place := min(waiting)) != RETURN:
        target, batch.mask, incoming = waiting.pop(place)
        block = function.blocks[target]
        _run_block(block, incoming, function.outliving, batch)
        for edge, mask in _branch(block, batch):
            passed = [values[argument] for argument in edge.arguments]
            if earlier := waiting.get(edge.place):
                passed = list(map(mask.merge, passed, earlier.arguments))
                mask = Mask(mask.bits | earlier.mask.bits)
            waiting[edge.place] = _Waiting(edge.target, mask, passed)
        for dead in block.frees:
            del values[dead]
    batch.mask = callers
    return next(iter(waiting[RETURN].arguments), None)


def _run_block(block: Block, incoming: Sequence[Array], outliving: set[int], batch: Batch) -> None:
    values, mask = batch.values, batch.mask
    for phi, value in zip(block.phis, incoming, strict=True):
        values[phi] = mask.merge(value, values.get(phi)) if phi in outliving else value
    for step in block.steps:
        try:
            result = step.run(batch, *[values[operand] for operand in step.reads])
        except Exception as problem:
            place = f"kernel {batch.kernel}, {step.instruction}"
            if isinstance(problem, Fault) and problem.lane is not None:
                place += f", {batch.lanes.describe(problem.lane)}"
            with blaming(place):
                raise
        if result is not None:
            name = step.instruction.result
            values[name] = mask.merge(result, values.get(name)) if name in outliving else result
        for dead in step.frees:
            del values[dead]


def _branch(block: Block, batch: Batch) -> Iterator[tuple[Edge, Mask]]:
    rest = batch.mask
    for edge in block.edges[:-1]:
        taken = Mask(rest.bits & (batch.values[block.selector][0] == edge.case))
        if taken.count == rest.count:
            yield edge, rest
            return
        if taken.count:
            yield edge, taken
            rest = Mask(rest.bits & ~taken.bits)
    yield block.edges[-1], rest
