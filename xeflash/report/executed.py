"""What a call executes on a GPU, by emulating its machine code.

for kernel in execute(lambda device: xeflash.attention(q, k, v, device=device), "bmg"):
    print(kernel.name, kernel.others / kernel.dpas, kernel.matrix_share())
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xeflash_runtime.devices import Device

from . import emulator, timing
from .assembly import FULL_DPAS_ROWS

SAMPLE_THREADS = 256
# The timing model replays at most about so many instructions, and interpolates for other paths.
_MOST_MODELLED = 100_000


@dataclass(frozen=True)
class Part:
    """A loop without the loops inside it or, with no `span`, the code that is in no loop.

    Attributes:
        span: Its positions in the kernel.
        trips: How often it ran, over all threads.
        mix: How many instructions of each kind it executed, the commonest first.
        dpas: In DPAS of eight rows.
    """

    span: range | None
    trips: float
    mix: dict[str, float]
    dpas: float

    @property
    def others(self) -> float:
        return sum(count for kind, count in self.mix.items() if kind != "dpas")


class Executed:
    """One launch. Counts are over all its threads, and are estimates unless it `is_exact`."""

    def __init__(self, launched: emulator.Launched) -> None:
        self.launched, self.name = launched, launched.listing.name
        self.is_exact = launched.emulated == launched.groups
        self._code, self._scale = launched.listing.code, launched.groups / launched.emulated
        self.threads = launched.paths.total() * self._scale
        self._counts = np.zeros(len(self._code))
        for path, threads in launched.paths.items():
            for block, times in Counter(path).items():
                self._counts[block.start : block.stop] += times * threads * self._scale
        self._whole = self._part(None, range(len(self._code)))
        self.mix, self.dpas, self.others = self._whole.mix, self._whole.dpas, self._whole.others
        self.instructions = float(self._counts.sum())

    @cached_property
    def parts(self) -> list[Part]:
        """Those that ran, in the order of the code."""
        ends = {
            each.jumps_to: position + 1
            for position, each in enumerate(self._code)
            if each.jumps_to is not None and each.jumps_to <= position
        }
        owners: list[range | None] = [None] * len(self._code)
        for span in sorted(map(range, ends, ends.values()), key=len, reverse=True):
            owners[span.start : span.stop] = [span] * len(span)
        parts = (
            self._part(span, (position for position, x in enumerate(owners) if x == span))
            for span in dict.fromkeys([None, *owners])
        )
        return [part for part in parts if part.mix]

    def _part(self, span: range | None, positions: Iterable[int]) -> Part:
        mix: dict[str, float] = {}
        rows = 0.0
        for position in positions:
            if count := float(self._counts[position]):
                instruction = self._code[position]
                mix[instruction.kind] = mix.get(instruction.kind, 0) + count
                rows += count * instruction.dpas_rows
        trips = float(self._counts[span.start]) if span else self.threads
        ranked = dict(sorted(mix.items(), key=lambda item: -item[1]))
        return Part(span, trips, ranked, rows / FULL_DPAS_ROWS)

    @property
    def matrix_cycles(self) -> float:
        """For how long the matrix units are busy, summed over the engines."""
        return self.dpas * (self.launched.gpu.design.dpas_cycles or 0)

    def matrix_share(self, loads: str = "slow") -> float:
        """An estimate of the share of the time for which the matrix unit is busy."""
        return self.matrix_cycles / self.cycles(loads)

    def cycles(self, loads: str = "slow") -> float:
        """An estimate of the time, summed over the engines. `loads` is a key of `timing.LOADS`.

        A thread with no DPAS is taken to issue an instruction in every cycle.
        """
        code, paths = self._code, self.launched.paths
        blocks = {block for path in paths for block in path}
        design = self.launched.gpu.design
        costs = {block: [timing.cost_of(code[at], design) for at in block] for block in blocks}
        products = {block for block in blocks if any(code[at].is_dpas for at in block)}
        lengths = {path: sum(map(len, path)) for path in paths}
        times: dict[tuple[range, ...], float] = dict(lengths)
        if multiplying := sorted(filter(products.intersection, paths), key=lengths.__getitem__):
            count = max(_MOST_MODELLED // lengths[multiplying[-1]], 2)
            picks = np.unique(np.linspace(0, len(multiplying) - 1, count).round().astype(int))
            threads = self.launched.listing.number("eu_thread_count")
            modelled = {
                path: timing.cycles(
                    [x for b in path for x in costs[b]], threads, timing.LOADS[loads]
                )
                for path in (multiplying[pick] for pick in picks)
            }
            known = [lengths[path] for path in modelled], list(modelled.values())
            times |= {path: float(np.interp(lengths[path], *known)) for path in multiplying}
            times |= modelled
        return self._scale * sum(times[path] * threads for path, threads in paths.items())


def execute(
    call: Callable[[Device], object],
    gpu: str,
    *,
    opencl_c: bool = False,
    target: str | None = None,
    most_threads: int | None = SAMPLE_THREADS,
) -> list[Executed]:
    """Gives `call` an emulated GPU to compute on, and returns what each of its launches executed.

    Args:
        opencl_c, target: As for `emulator.device`.
        most_threads: A larger launch is estimated from a sample of its work-groups, and then
            computes only a part of its result. With None, every thread is emulated.
    """
    device = emulator.device(gpu, opencl_c=opencl_c, target=target)
    with emulator.recording(device, most_threads=most_threads) as launches:
        call(device)
    return list(map(Executed, launches))
