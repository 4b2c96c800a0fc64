"""What a run of the benchmark found. Times are in seconds."""

import statistics
from dataclasses import asdict, dataclass, field
from typing import Any

from ..check.workload import Workload
from .serving import Int8Products


@dataclass
class Attempt:
    """One form of one contender. `seconds` is from the brief look that chooses among them."""

    form: str
    first_call: float | None = None
    error: float | None = None
    seconds: float | None = None
    failure: str = ""


@dataclass
class Timing:
    chosen: Attempt
    attempts: list[Attempt]
    samples: list[float] = field(default_factory=list)
    device_seconds: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass(frozen=True)
class Limits:
    """The most that the device can do, per second. `basis` is "measured" or "nominal"."""

    basis: str
    flops: dict[str, float]
    bandwidth: float | None


@dataclass
class Case:
    """
    Attributes:
        timings, skipped: By contender.
        bandwidth: As measured just before and after a decoding case, since it varies by the minute.
    """

    workload: Workload
    dtype: str
    kv_bytes: int
    timings: dict[str, Timing] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    bandwidth: float | None = None

    def __str__(self) -> str:
        return f"{self.workload.name} {self.dtype}"

    def gflops(self, contender: str) -> float:
        return self.workload.flops / self.timings[contender].median / 1e9

    def share(self, contender: str, limits: Limits) -> float | None:
        """Of the peak for the dtype or, in decoding, of the bandwidth."""
        work, most = self.workload.flops, limits.flops.get(self.dtype)
        if isinstance(self.workload, Int8Products):
            most = limits.flops.get("i8", most)
        if self.workload.decodes:
            work, most = self.kv_bytes, self.bandwidth or limits.bandwidth
        return work / self.timings[contender].median / most if most else None


@dataclass
class Results:
    """`ours` are the xeflash devices. `versions` has every contender that could start."""

    hardware: str
    interface: str
    ours: list[str]
    limits: Limits
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)

    @property
    def peers(self) -> list[str]:
        """Those that took part in some case."""
        took_part = {name for case in self.cases for name in (*case.timings, *case.skipped)}
        return [name for name in self.versions if name in took_part - set(self.ours)]

    def best_peer(self, case: Case) -> str | None:
        timed = [name for name in self.peers if name in case.timings]
        return min(timed, key=lambda name: case.timings[name].median, default=None)

    def speedup(self, case: Case, device: str) -> float | None:
        peer = self.best_peer(case)
        if peer is None or device not in case.timings:
            return None
        return case.timings[peer].median / case.timings[device].median

    def summary(self, device: str) -> dict[str, Any] | None:
        ratios = {str(x): ratio for x in self.cases if (ratio := self.speedup(x, device))}
        if not ratios:
            return None
        worst = min(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        return {
            "cases": len(ratios),
            "geometric_mean": mean,
            "worst": ratios[worst],
            "worst_case": worst,
        }

    def above_limits(self, case: Case) -> list[str]:
        return [name for name in case.timings if (case.share(name, self.limits) or 0) > 1]

    @property
    def errors(self) -> list[str]:
        """What makes the run a failure."""
        errors: list[str] = []
        for case in self.cases:
            errors += (f"{case}, {x}: {case.skipped[x]}" for x in self.ours if x in case.skipped)
            limit = "bandwidth" if case.workload.decodes else "peak"
            errors += (
                f"{case}, {name}: above the {self.limits.basis} {limit}, so a figure is wrong"
                for name in self.above_limits(case)
            )
        return errors

    def to_json(self) -> dict[str, Any]:
        return {
            "hardware": self.hardware,
            "interface": self.interface,
            "versions": self.versions,
            "limits": asdict(self.limits),
            "summary": {device: self.summary(device) for device in self.ours},
            "notes": self.notes,
            "errors": self.errors,
            "cases": [self._case_json(case) for case in self.cases],
        }

    def _case_json(self, case: Case) -> dict[str, Any]:
        contenders = {
            name: {
                "form": timing.chosen.form,
                "seconds": timing.median,
                "fastest_seconds": min(timing.samples),
                "calls": len(timing.samples),
                "device_seconds": timing.device_seconds,
                "first_call_seconds": timing.chosen.first_call,
                "error": timing.chosen.error,
                "gflops": case.gflops(name),
                "share": case.share(name, self.limits),
                "forms": {each.form: each.failure or each.seconds for each in timing.attempts},
            }
            for name, timing in case.timings.items()
        }
        return {
            "workload": asdict(case.workload),
            "dtype": case.dtype,
            "flops": case.workload.flops,
            "bandwidth": case.bandwidth,
            "best_peer": self.best_peer(case),
            "speedup": {device: self.speedup(case, device) for device in self.ours},
            "contenders": contenders,
            "skipped": case.skipped,
        }
