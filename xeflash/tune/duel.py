"""Decide whether one program is faster than another by more than the noise."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from xeflash_runtime.devices.targets import HOST
from xeflash_runtime.program import Program

Timer: TypeAlias = Callable[[], float]

_MARGIN = 1.02
# Of two equal programs, one wins nine rounds of ten about once in a hundred, even with no margin.
_ROUNDS, _MOST_LOSSES = 10, 1
_TURN_SECONDS = 0.02


class Verdict(NamedTuple):
    wins: bool
    speedup: float


def duel(holder: Timer, challenger: Timer) -> Verdict:
    """They take turns, and swap who goes first, so that a drifting clock rate favours neither."""
    ratios: list[float] = []
    for number in range(_ROUNDS):
        if number % 2:
            new, old = challenger(), holder()
        else:
            old, new = holder(), challenger()
        ratios.append(old / new)
        if sum(ratio < _MARGIN for ratio in ratios) > _MOST_LOSSES:
            return Verdict(False, statistics.median(ratios))
    return Verdict(True, statistics.median(ratios))


def timer(program: Program, inputs: Sequence[Any]) -> Timer:
    """Gives the median of a turn of calls, by the device's clock where it has one."""
    bound = program.bind(*inputs)

    def once() -> float:
        start = time.perf_counter()
        if program.device.target == HOST:
            bound(*inputs)
        elif seconds := program.profile(*inputs)[1]:
            return seconds
        return time.perf_counter() - start

    def turn() -> float:
        end, samples = time.perf_counter() + _TURN_SECONDS, [once()]
        while time.perf_counter() < end:
            samples.append(once())
        return statistics.median(samples)

    return turn
