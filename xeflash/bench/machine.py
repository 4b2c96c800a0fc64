"""What the harness needs to know about this computer's CPU."""

import contextlib
import os
import platform
import re
from pathlib import Path

_CPUS = Path("/sys/devices/system/cpu")
_ASSUMED_CACHE_BYTES = 64 * 2**20


def usable_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def cores() -> int:
    return len(usable_cpus())


def last_level_cache_bytes() -> int:
    """The total over the distinct last-level caches of the CPUs that this process may use."""
    caches: dict[str, int] = {}
    with contextlib.suppress(OSError, ValueError):
        for cpu in usable_cpus():
            last = max((_CPUS / f"cpu{cpu}/cache").glob("index*"))
            kibibytes = int((last / "size").read_text().strip().removesuffix("K"))
            caches[(last / "shared_cpu_list").read_text()] = kibibytes * 1024
    return sum(caches.values()) or _ASSUMED_CACHE_BYTES


def cpu_name() -> str:
    with contextlib.suppress(OSError):
        if match := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()
