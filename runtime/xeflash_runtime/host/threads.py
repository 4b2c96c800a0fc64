"""How many threads run kernels on the host, the caller included."""

import os
import sys
import time

from xeflash_runtime.errors import Error
from xeflash_runtime.host import cpus
from xeflash_runtime.host.records import MAX_THREADS

_VARIABLE = "XEFLASH_NUM_THREADS"
# Reading the environment and the affinity mask takes as long as a small call does.
_SECONDS_BETWEEN_LOOKS = 0.05

# Kernels are shaped for this, and not for the number of threads, which may change at any time.
# So a result's bits depend neither on that number nor on when a kernel was first needed.
CPUS_AT_IMPORT = cpus.count()

_chosen: int | None = None
# What outranks PyTorch's setting, what applies without PyTorch, and when to look at both again.
_seen: tuple[int | None, int, float] = (None, 1, 0.0)


def get_num_threads() -> int:
    """How many threads the next call on `host` may use.

    The first of these decides: `set_num_threads`, XEFLASH_NUM_THREADS, PyTorch's setting if it
    is loaded, OMP_NUM_THREADS, and the CPUs and the quota that the process has.
    """
    look_again()
    return for_a_call()[0]


def set_num_threads(count: int | None) -> None:
    """Takes effect from the next call. None goes back to the default."""
    global _chosen
    _chosen = None if count is None else _checked("the number of threads", count)
    look_again()


def for_a_call() -> tuple[int, bool]:
    """`get_num_threads`, and whether that is PyTorch's setting.

    It is quick, and a moment late for a change made outside Python.
    """
    global _seen
    ours, otherwise, expiry = _seen
    if (now := time.monotonic()) > expiry:
        ours, otherwise = _chosen or _from_our_variable(), _from_openmp() or cpus.count()
        _seen = ours, otherwise, now + _SECONDS_BETWEEN_LOOKS
    if ours:
        return ours, False
    # Another thread may be halfway through importing it.
    from_torch = getattr(sys.modules.get("torch"), "get_num_threads", None)
    return (from_torch(), True) if from_torch else (otherwise, False)


def look_again() -> None:
    global _seen
    _seen = None, 1, -1.0


def _from_our_variable() -> int | None:
    text = os.environ.get(_VARIABLE, "").strip()
    return _checked(_VARIABLE, int(text) if text.isdecimal() else text) if text else None


def _from_openmp() -> int | None:
    """The outermost level's count. OpenMP ignores a bad value too."""
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(text), MAX_THREADS) if text.isdecimal() else None


def _checked(what: str, count: object) -> int:
    if not isinstance(count, int) or not 1 <= count <= MAX_THREADS:
        raise Error(f"{what} is {count!r}; expected a whole number from 1 to {MAX_THREADS}")
    return count
