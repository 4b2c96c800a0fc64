"""Runs the cases: every contender in its own process, in alternation, one at a time."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from xeflash_runtime.devices import Device, find_device
from xeflash_runtime.errors import Error

from ..check import linalg
from ..check.workload import Workload
from . import kinds, machine
from .contenders import INTERFACES, PEERS
from .nominal import GPU_CACHE_BYTES, nominal_limits
from .results import Case, Results, Timing
from .worker import Worker
from .workloads import GPU_BATCH_FACTOR

_CACHE_MULTIPLE = 4
_ROUNDS, _FEWEST_ROUNDS = 10, 3


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        seconds: For timing each contender in each case. Slow calls take longer.
        batch_factor: By default, 1 on a CPU and `GPU_BATCH_FACTOR` on a GPU.
    """

    workloads: Sequence[Workload]
    dtypes: Sequence[str]
    devices: Sequence[str]
    peers: Sequence[str]
    interface: str = "attention"
    seconds: float = 0.6
    batch_factor: int | None = None


def measure(plan: Plan, progress: Callable[[int, int, str], object] = lambda *_: None) -> Results:
    """`progress` is told how many cases are done, how many there are, and which is next."""
    with contextlib.ExitStack() as cleanup:
        harness = _Harness(plan, cleanup)
        cases = [(x, dtype) for x in harness.workloads() for dtype in plan.dtypes]
        for done, (workload, dtype) in enumerate(cases):
            progress(done, len(cases), f"{workload.name} {dtype}")
            harness.run(workload, dtype)
        harness.measure_limits()
        return harness.results


class _Harness:
    def __init__(self, plan: Plan, cleanup: contextlib.ExitStack) -> None:
        self._plan, self._cleanup = plan, cleanup
        devices = {device.spec: device for device in map(find_device, plan.devices)}
        self._gpu = _gpu_among(list(devices.values()))
        cache_bytes = GPU_CACHE_BYTES if self._gpu else machine.last_level_cache_bytes()
        self._rotated_bytes = _CACHE_MULTIPLE * cache_bytes
        # An empty cache makes the first call's time that of compiling.
        self._cache = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="xeflash-bench-"))

        self._recipes: dict[str, tuple[object, ...]] = {
            spec: (INTERFACES[plan.interface], spec) for spec in devices
        }
        place = "cpu" if self._gpu is None else "cuda" if self._gpu.traits.is_foreign else "xpu"
        self._recipes |= {peer: (PEERS[peer], place) for peer in plan.peers}
        self._workers = {
            name: self._start("session.Session", *x) for name, x in self._recipes.items()
        }
        self._meter = None if self._gpu else self._start("meter.Meter", self._rotated_bytes)
        versions, notes = {}, []
        for name, worker in list(self._workers.items()):
            try:
                worker.started()
                versions[name] = worker.call("version")
            except Error as error:
                if name in devices:
                    raise Error(f"cannot measure {name}: {error}") from None
                notes.append(f"{name} is left out: {error}")
                self._workers.pop(name).close()

        if self._meter:
            self._meter.started()
            hardware = f"{machine.cpu_name()}, {machine.cores()} cores"
            limits = self._meter.call("measure")
        else:
            assert self._gpu is not None
            hardware, limits = self._gpu.name, nominal_limits(self._gpu)
        self.results = Results(hardware, plan.interface, list(devices), limits, versions, notes)

    def workloads(self) -> Iterator[Workload]:
        factor = self._plan.batch_factor or (GPU_BATCH_FACTOR if self._gpu else 1)
        for workload in self._plan.workloads:
            if self._plan.interface == "mlir" and not linalg.can_write(workload):
                self.results.notes.append(f"{workload.name} is left out: its mask is data")
            else:
                yield replace(workload, batch=workload.batch * factor)

    def run(self, workload: Workload, dtype: str) -> None:
        problem = kinds.draw(workload, dtype, self._rotated_bytes)
        case = Case(workload, dtype, kinds.kv_bytes(problem))
        self.results.cases.append(case)
        for name in self._workers:
            with self._guarded(case, name) as worker:
                chosen, attempts = worker.call("prepare", problem)
                if chosen is not None:
                    case.timings[name] = Timing(chosen, attempts)
                elif attempts:
                    raise Error("; ".join(dict.fromkeys(each.failure for each in attempts)))
        meter = self._meter if workload.decodes else None
        before = meter.call("bandwidth") if meter else 0
        self._alternate(case)
        case.bandwidth = max(before, meter.call("bandwidth")) if meter else None
        for name in list(case.timings):
            with self._guarded(case, name) as worker:
                seconds = worker.call("device_seconds", self._plan.seconds / _ROUNDS)
                case.timings[name].device_seconds = seconds
        if self.results.above_limits(case):  # The limits may be from a disturbed moment.
            case.bandwidth = None
            self.measure_limits()

    def measure_limits(self) -> None:
        if self._meter:
            self.results.limits = self._meter.call("measure")

    def _alternate(self, case: Case) -> None:
        """A contender with slow calls sits some rounds out, evenly, to stay within its time."""
        seconds = self._plan.seconds
        turns = {
            name: min(
                max(int(seconds / (timing.chosen.seconds or seconds)), _FEWEST_ROUNDS), _ROUNDS
            )
            for name, timing in case.timings.items()
        }
        for number in range(_ROUNDS):
            for name in list(case.timings)[:: -1 if number % 2 else 1]:
                if (number + 1) * turns[name] // _ROUNDS > number * turns[name] // _ROUNDS:
                    with self._guarded(case, name) as worker:
                        case.timings[name].samples += worker.call("turn", seconds / _ROUNDS)

    @contextlib.contextmanager
    def _guarded(self, case: Case, name: str) -> Iterator[Worker]:
        """A contender that fails, or crashes, loses only this case."""
        try:
            yield self._workers[name]
        except Error as error:
            case.timings.pop(name, None)
            case.skipped[name] = str(error)
            if not self._workers[name].alive:
                self._workers[name] = self._start("session.Session", *self._recipes[name])
                self._workers[name].started()

    def _start(self, kind: str, *arguments: object) -> Worker:
        # As many threads as the peers get, whatever PyTorch or OpenMP would say.
        threads = os.environ.get("XEFLASH_NUM_THREADS") or str(machine.cores())
        environment = {"XEFLASH_CACHE_DIR": self._cache, "XEFLASH_NUM_THREADS": threads}
        worker = Worker(kind, *arguments, environment=environment)
        self._cleanup.callback(worker.close)
        return worker


def _gpu_among(devices: Sequence[Device]) -> Device | None:
    for device in devices:
        if device.traits.kind == "simulator":
            raise Error(f"{device.spec} is a simulator, whose times say nothing about a device")
    gpus = [device for device in devices if device.traits.kind == "gpu"]
    if gpus and (len(gpus) < len(devices) or len({gpu.name for gpu in gpus}) > 1):
        raise Error(
            "the devices of one run share their peers and peak, so they must be one processor"
        )
    return gpus[0] if gpus else None
