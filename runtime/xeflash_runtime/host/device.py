"""The host as discovery finds it."""

import functools
import os

from xeflash_runtime.artifact import Error
from xeflash_runtime.devices.device import Device
from xeflash_runtime.devices.memory import SharedMemory
from xeflash_runtime.devices.queue import Queue
from xeflash_runtime.devices.targets import HOST, Traits
from xeflash_runtime.host import features
from xeflash_runtime.host.threads import get_num_threads


def device() -> Device:
    return _device(os.environ.get(features.VARIABLE, ""), get_num_threads())


@functools.cache
def _device(removals: str, threads: int) -> Device:
    cpu_name, enabled = features.detect(removals)
    return Device(
        HOST,
        cpu_name,
        HOST,
        "this CPU, with no driver",
        traits=Traits("cpu", enabled, takes_spirv=False),
        open=_open,
        memory=SharedMemory,
        vector_lanes=16 if "avx512f" in enabled else 8 if "avx" in enabled else 4,
        compute_units=threads,
        cpu_name=cpu_name,
        features=enabled,
    )


@functools.cache
def _open() -> Queue:
    if os.name != "posix":
        raise Error("the host device needs POSIX threads; use opencl:cpu on this system")
    from xeflash_runtime.host.queue import HostQueue

    return HostQueue()
