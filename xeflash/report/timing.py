"""A model of a thread's time. It is an estimate, and an optimistic one.

It replays one path on all the threads of a vector engine, and obeys the waits that the compiler
wrote into the code. Every load takes the same time, and there are no bank conflicts, instruction
misses or waits at barriers. It gives 97% of peak for a matmul measured at 85 to 88% on Xe2.
The latencies are those for Xe2 in IGC's visa/LocalScheduler/LatencyTable, on every GPU.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .assembly import FULL_DPAS_ROWS, Instruction
from .gpus import Design

_FLOAT, _INTEGER, _MATH, _MATRIX, _SEND, _NONE, _CACHE = range(7)
_IN_ORDER = {"F": [_FLOAT], "I": [_INTEGER], "L": [_INTEGER], "M": [_MATH]}
_IN_ORDER["A"] = [_FLOAT, _INTEGER, _MATH]
_LATENCIES = {_FLOAT: 11, _INTEGER: 11, _MATH: 21, _MATRIX: 33, _SEND: 0, _NONE: 0}
_BRANCH_LATENCY, _FLAG_LATENCY, _SEND_READS_IN = 23, 16, 9
_FARTHEST_WAIT, _TOKENS, _FLAGS = 8, 32, 8
_CYCLES_BETWEEN_STARTS = 300


@dataclass(frozen=True)
class Loads:
    """How memory serves one vector engine. The rate is in registers for each cycle."""

    latency: int
    rate: float


LOADS = {
    # IGC's latency for a hit, and an engine's part of the 512 bytes a cycle of an Xe-HPC core.
    "quick": Loads(latency=45, rate=1),
    "slow": Loads(latency=80, rate=0.5),
    "missing": Loads(latency=300, rate=0.5),  # fits a kernel that does not prefetch
}


class Cost(NamedTuple):
    """What the model needs to know of an instruction.

    Attributes:
        busy: The cycles for which it occupies its pipe.
        distances: It waits for the instruction so many places back, in each of these pipes.
        waits: The signals that it waits for: a token's two, and then one for each flag.
        token: The first of the two signals that it gives: its sources are read, and it is done.
        flag: The signal of the flag that it sets.
    """

    pipe: int
    busy: int
    latency: int
    branches: bool
    registers_loaded: int
    distances: tuple[tuple[int, int], ...]
    waits: tuple[int, ...]
    token: int | None
    flag: int | None


def cost_of(instruction: Instruction, design: Design) -> Cost:
    pipe, busy = _pipe(instruction, design)
    sources = instruction.types[1:]
    own = [_FLOAT if sources and sources[0].endswith("f") else _INTEGER]
    distances: list[tuple[int, int]] = []
    waits, token = [], None
    for option in instruction.options:
        if found := re.fullmatch(r"([AFIML]?)@(\d)", option):
            distances += [(each, int(found[2])) for each in _IN_ORDER.get(found[1], own)]
        elif found := re.fullmatch(r"\$(\d+)(?:\.(src|dst))?", option):
            waits.append(2 * int(found[1]) + (found[2] != "src"))
            token = token if found[2] else 2 * int(found[1])
    if instruction.function in ("allrd", "allwr"):
        numbers = re.findall(r"\d+", instruction.operands[0]) or range(_TOKENS)
        waits += [2 * int(number) + (instruction.function == "allwr") for number in numbers]
    if instruction.predicate:
        waits.append(_signal_of(instruction.predicate))
    condition = instruction.condition if instruction.operation != "sel" else None
    return Cost(
        pipe,
        busy,
        latency=_BRANCH_LATENCY if instruction.targets else _LATENCIES[pipe],
        branches=bool(instruction.targets),
        registers_loaded=instruction.registers_read,
        distances=tuple(distances),
        waits=tuple(waits),
        token=token,
        flag=_signal_of(condition[1]) if condition else None,
    )


def _signal_of(flag: str) -> int:
    register, half = map(int, flag.split("."))
    return 2 * _TOKENS + 2 * register + half


def _pipe(instruction: Instruction, design: Design) -> tuple[int, int]:
    """The pipe, and the cycles for which it is busy."""
    name = instruction.operation
    if instruction.is_dpas:
        return _MATRIX, instruction.dpas_rows * (design.dpas_cycles or 0) // FULL_DPAS_ROWS
    if name in ("sync", "nop"):
        return _NONE, 0
    if name == "send":
        return _SEND, 1
    if instruction.targets:
        return _INTEGER, 1
    if name == "math":  # a quarter of the width of the other pipes
        return _MATH, -(-instruction.lanes * 16 // design.register_bytes)
    pipe = _FLOAT if instruction.types[0].endswith("f") else _INTEGER
    return pipe, -(-instruction.destination_bytes // design.register_bytes)


def cycles(path: Sequence[Cost], threads: int, loads: Loads) -> float:
    """The engine's time for each of `threads` that run `path` together."""
    free = [0.0] * (_CACHE + 1)
    running = [_thread(path, loads, free, _CYCLES_BETWEEN_STARTS * n) for n in range(threads)]
    queue = [(next(thread), number) for number, thread in enumerate(running)]
    while queue:
        now, number = queue[0]
        if (later := next(running[number], None)) is None:
            heapq.heappop(queue)
        else:
            heapq.heapreplace(queue, (later, number))
    return now / threads


def _thread(path: Sequence[Cost], loads: Loads, free: list[float], now: float) -> Iterator[float]:
    """Yields the time at which each instruction could issue, before it takes its pipe.

    `free` has the time at which each of the engine's pipes is free, and is shared by its threads.
    """
    ends = [[0.0] * _FARTHEST_WAIT for _ in (_FLOAT, _INTEGER, _MATH)]
    signals = [0.0] * (2 * _TOKENS + _FLAGS)
    for pipe, busy, latency, branches, loaded, distances, waits, token, flag in path:
        for other, distance in distances:
            now = max(now, ends[other][-distance])
        for signal in waits:
            now = max(now, signals[signal])
        yield now
        now = max(now, free[pipe])
        free[pipe] = read = now + busy
        done = now + latency
        if pipe == _SEND:
            free[_CACHE] = max(free[_CACHE], now) + loaded / loads.rate
            read, done = now + _SEND_READS_IN, free[_CACHE] + loads.latency
        elif pipe <= _MATH:
            ends[pipe].append(now + 1 if branches else done)
            if flag is not None:
                signals[flag] = now + _FLAG_LATENCY
        if token is not None:
            signals[token], signals[token + 1] = read, done
        now = done if branches else now + 1
    yield now
