"""Time several calls against each other in one process."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Name = TypeVar("Name")


def medians(
    calls: Mapping[Name, Callable[[], object]], rounds: int = 5, pause: float = 0.03
) -> dict[Name, float]:
    """They take turns of about 10 ms, so that all see the same noise and the same clock speed.

    The `pause` lets the last one's threads stop spinning. A turn starts with a call that is left
    out, which compiles, wakes threads and fills caches.
    """
    seconds: dict[Name, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(pause)
            call()
            end = time.perf_counter() + 0.01
            while (start := time.perf_counter()) < end:
                call()
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in seconds.items()}
