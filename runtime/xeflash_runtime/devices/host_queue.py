"""Launching on the host. A buffer is any array whose element 0 lies at its start."""

import array
import ctypes
import functools
import operator
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xeflash_runtime.allocation import aligned_bytes
from xeflash_runtime.artifact import Error
from xeflash_runtime.devices.queue import Queue, Turn
from xeflash_runtime.host import linker, pool
from xeflash_runtime.host.records import NOT_A_BUFFER, UNKNOWN_COST, Launch
from xeflash_runtime.layout import Bytes
from xeflash_runtime.plan import Dispatch
from xeflash_runtime.words import packer

_MAX_GROUPS = 2**31 - 1
# For the pool's first guess at a launch's time. Too low a rate only wakes a worker in vain.
_OPERATIONS_IN_A_NANOSECOND = 16


# The address of a `records.Launch`, and what keeps that and its kernel in memory.
Command: TypeAlias = tuple[int, object, object]


@functools.cache
def _arranger(kinds: tuple[str, ...]) -> Callable[[Sequence[int]], Sequence[int]]:
    """Makes a `records.Launch` of: 0, `NOT_A_BUFFER`, its first words, and the parameters."""
    places = list(range(2, 2 + Launch.PARAMETERS))
    for place, kind in enumerate(kinds, 2 + Launch.PARAMETERS):
        places += (place, 0) if kind == "buffer" else (1, place)
    return operator.itemgetter(*places)


class _EveryThreadAtOnce(Turn):
    """Host calls share nothing but the pool, which looks after itself."""

    # Both must do nothing, in every call. `"".format` takes any arguments and returns a false
    # value, and is far quicker than a function in Python.
    __enter__ = __exit__ = staticmethod("".format)  # type: ignore[assignment]


def _physical_memory() -> int:
    if sys.platform == "win32":
        # A MEMORYSTATUSEX, which starts with its own size, and has the total in its second word.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class HostQueue(Queue):
    takes_arrays = True

    def __init__(self) -> None:
        super().__init__(_EveryThreadAtOnce("host", ()), _physical_memory(), self)

    def build(self, binary: bytes, options: str, kernels: Sequence[str]) -> Any:
        if linker.architecture(binary) != pool.architecture:
            raise Error("the artifact's binary is not an object file for this machine")
        return linker.link(binary, kernels)

    def prepare(self, module: Any, dispatch: Dispatch) -> Command:
        groups, kinds = dispatch.groups[0], dispatch.kinds
        if len(dispatch.groups) > 1 or groups > _MAX_GROUPS:
            raise Error(
                f"{dispatch.kernel} cannot run with {dispatch.groups} groups: "
                f"the host takes one dimension of at most {_MAX_GROUPS:,}"
            )
        cost = UNKNOWN_COST
        if 0 < dispatch.cost < UNKNOWN_COST * _OPERATIONS_IN_A_NANOSECOND:
            cost = dispatch.cost // _OPERATIONS_IN_A_NANOSECOND
        first = (0, NOT_A_BUFFER, module[dispatch.kernel], groups, cost, len(kinds))
        words = _arranger(kinds)(first + dispatch.values)
        record = array.array("q", packer(len(words))(*words))  # the pool writes to it
        return record.buffer_info()[0], record, module

    def run(
        self, commands: Sequence[Command], buffers: Sequence[Bytes], profile: bool
    ) -> float | None:
        words = [len(commands)]
        for command in commands:  # a comprehension would cost a call
            words.append(command[0])
        words += map(id, buffers)
        record = packer(len(words))(*words)  # a `records.Call`
        started = time.perf_counter() if profile else None
        pool.run(record)
        return None if started is None else time.perf_counter() - started

    def allocate(self, nbytes: int) -> Bytes:
        return aligned_bytes(nbytes)

    def buffer(self, slot: int | None, nbytes: int) -> Bytes:
        # Calls run side by side, so they cannot share a slot.
        return self.allocate(nbytes)
