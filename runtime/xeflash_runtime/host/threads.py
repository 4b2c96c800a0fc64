"""How many threads run kernels on the host, the caller included."""

import os
from collections.abc import Callable

from xeflash_runtime.errors import Error

_VARIABLE = "XEFLASH_NUM_THREADS"
_MAX_THREADS = 4096

_chosen: int | None = None
_resize: Callable[[int], object] | None = None


def get_num_threads() -> int:
    """What `set_num_threads` or else XEFLASH_NUM_THREADS says, or else the usable CPUs."""
    if _chosen is not None:
        return _chosen
    if text := os.environ.get(_VARIABLE, "").strip():
        return _checked(_VARIABLE, int(text) if text.isdecimal() else text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def set_num_threads(count: int | None) -> None:
    """Takes effect from the next launch. None goes back to the default."""
    global _chosen
    _chosen = None if count is None else _checked("the number of threads", count)
    if _resize is not None:
        _resize(get_num_threads())


def follow(resize: Callable[[int], object]) -> None:
    """Call `resize` with the number of threads, now and whenever it is set."""
    global _resize
    _resize = resize
    resize(get_num_threads())


def _checked(what: str, count: object) -> int:
    if not isinstance(count, int) or not 1 <= count <= _MAX_THREADS:
        raise Error(f"{what} is {count!r}; expected a whole number from 1 to {_MAX_THREADS}")
    return count
