"""Measures the CPU's peak arithmetic and its bandwidth, on all cores at once."""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite.binding as llvm

from xeflash_runtime.allocation import aligned_bytes
from xeflash_runtime.host.features import detect
from xeflash_runtime.layout import address

from .machine import cores, usable_cpus
from .probes import INSTRUCTIONS, READERS, Instruction, Reader
from .results import Limits

_STEPS = 500_000
_PASSES = 4
_BURSTS = 3
_PAGE = 4096
_FILLING = 0x3C  # Repeated, it is a normal number in every float type.


class Meter:
    """Each `measure` keeps the best figures so far, since a disturbance can only lower one."""

    def __init__(self, streamed_bytes: int) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._cpu, self._features = detect("")
        self._engines: list[Any] = []
        self._threads = cores()
        self._pool = ThreadPoolExecutor(cores(), initializer=_pin, initargs=(usable_cpus(),))
        self._multipliers = {x: self._build(x) for x in INSTRUCTIONS if x.feature in self._features}
        self._readers = {reader: self._build(reader) for reader in READERS}
        self._share = streamed_bytes // cores() // _PAGE * _PAGE
        self._own = threading.local()
        self._flops: dict[str, float] = {}
        self._bandwidth = 0.0

    def measure(self) -> Limits:
        for _ in range(_BURSTS):
            for instruction, probe in self._multipliers.items():
                rate = self._rate(probe, _STEPS) * instruction.flops_per_step
                self._flops |= {x: max(rate, self._flops.get(x, 0)) for x in instruction.dtypes}
            self.bandwidth()
        return Limits("measured", dict(self._flops), self._bandwidth)

    def bandwidth(self) -> float:
        """That of the fastest reader, at this moment."""
        best = max(
            self._rate(probe, self._share // reader.bytes_per_step) * reader.bytes_per_step
            for reader, probe in self._readers.items()
        )
        self._bandwidth = max(self._bandwidth, best)
        return best

    def _rate(self, probe: Callable[[int, int], None], steps: int) -> float:
        """Steps per second over all threads, from the first one's start to the last one's end."""
        ready = threading.Barrier(self._threads)

        def work(_: int) -> tuple[float, float]:
            if not hasattr(self._own, "buffer"):  # The first touch decides its NUMA node.
                self._own.buffer = aligned_bytes(self._share)
                self._own.buffer.fill(_FILLING)
            ready.wait()
            start = time.perf_counter()
            for _ in range(_PASSES):
                probe(address(self._own.buffer), steps)
            return start, time.perf_counter()

        starts, ends = zip(*self._pool.map(work, range(self._threads)), strict=True)
        return float(_PASSES * steps * self._threads / (max(ends) - min(starts)))

    def _build(self, probe: Instruction | Reader) -> Callable[[int, int], None]:
        features = ",".join(f"+{name}" for name in self._features)
        machine = llvm.Target.from_default_triple().create_target_machine(self._cpu, features)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(probe.loop()), machine)
        engine.finalize_object()
        self._engines.append(engine)
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        function: Callable[[int, int], None] = signature(engine.get_function_address("probe"))
        return function


def _pin(free: set[int]) -> None:
    """Threads that wake together are otherwise apt to share a core for a whole burst."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {free.pop()})
