"""One contender at work, inside its own process: choose its best form, then time it."""

import gc
import importlib
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..check.outcome import explain
from .contenders.base import Call, Contender, Runner
from .problem import Problem, placed
from .results import Attempt

# Forms that are this close after a first look get more, unless their calls are long.
_CLOSE_RATIO = 1.5
_SCREENING_SECONDS = 0.02
_PLAY_OFF_ROUNDS, _PLAY_OFF_SECONDS = 3, 0.5
_DEVICE_CALLS = 5
_NAP_SECONDS, _MOST_NAPS = 0.005, 20


@dataclass
class _Candidate:
    attempt: Attempt
    runner: Runner
    calls: Iterator[Call]
    seconds: float = math.inf

    def time(self, seconds: float, warm_up: bool) -> list[float]:
        """The times of as many calls as fill `seconds`, and of one at least."""
        self.runner.activate()
        if warm_up:
            next(self.calls)()
        samples: list[float] = []
        end = time.perf_counter() + seconds
        gc.disable()
        while not samples or time.perf_counter() + samples[-1] / 2 < end:
            call = next(self.calls)
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
        gc.enable()
        return samples

    def look(self) -> None:
        _await_quiet()
        median = statistics.median(self.time(_SCREENING_SECONDS, warm_up=False))
        self.seconds = self.attempt.seconds = min(self.seconds, median)


class Session:
    def __init__(self, contender: str, *arguments: object) -> None:
        module, _, name = contender.rpartition(".")
        kind = getattr(importlib.import_module(f"{__package__}.contenders.{module}"), name)
        self._contender: Contender = kind(*arguments)
        self._chosen: _Candidate | None = None

    def version(self) -> str:
        return self._contender.version

    def prepare(self, problem: Problem) -> tuple[Attempt | None, list[Attempt]]:
        """The fastest correct form, if there is one, and all that were tried."""
        self._chosen = None
        attempts: list[Attempt] = []
        close: list[_Candidate] = []
        for form, build in self._contender.forms_of_any_kind(problem).items():
            attempts.append(Attempt(form))
            if candidate := _screen(attempts[-1], build, problem):
                close.append(candidate)
                limit = _CLOSE_RATIO * min(each.seconds for each in close)
                close = [each for each in close if each.seconds <= limit]
        if len(close) > 1:
            affordable = int(_PLAY_OFF_SECONDS / sum(each.seconds for each in close))
            for candidate in close * min(affordable, _PLAY_OFF_ROUNDS):
                candidate.look()
        self._chosen = min(close, key=lambda each: each.seconds, default=None)
        return self._chosen.attempt if self._chosen else None, attempts

    def turn(self, seconds: float) -> list[float]:
        """A short call is preceded by one that wakes the threads and fills the caches."""
        assert self._chosen is not None
        return self._chosen.time(seconds, warm_up=self._chosen.seconds < seconds / 2)

    def device_seconds(self, seconds: float) -> float | None:
        assert self._chosen is not None
        samples = []
        for _ in range(max(1, min(_DEVICE_CALLS, int(seconds / self._chosen.seconds)))):
            if (sample := self._contender.device_seconds(next(self._chosen.calls))) is None:
                return None
            samples.append(sample)
        return statistics.median(samples)


def _await_quiet() -> None:
    """The form before may have a thread pool of its own, which is still spinning."""
    for _ in range(_MOST_NAPS):
        start = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - start < _NAP_SECONDS / 4:
            return


def _screen(attempt: Attempt, build: Callable[[], Runner], problem: Problem) -> _Candidate | None:
    """Fills in `attempt`. The first call's time leaves out the harness's copying of arrays."""
    try:
        start, copying = time.perf_counter(), placed.seconds
        runner = build()
        runner.activate()
        result = runner.calls[0]()
        attempt.first_call = time.perf_counter() - start - (placed.seconds - copying)
        agreement = problem.judge(runner.read(result))
    except Exception as error:  # A peer may refuse a form with any kind of exception.
        attempt.failure = explain(error).partition("\n")[0][:200]
        return None
    attempt.error = agreement.error
    if not agreement.holds:
        attempt.failure = f"wrong result: {agreement}"
        return None
    calls = itertools.islice(itertools.cycle(runner.calls), 1, None)
    for _ in runner.calls[1:]:
        next(calls)()
    candidate = _Candidate(attempt, runner, calls)
    candidate.look()
    return candidate
