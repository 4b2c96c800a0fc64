"""The three kinds of memory, each with the rules for touching it.

An access names words of `unit` bytes by `offsets`, which are aligned and in bounds. `lanes`
broadcasts to `offsets`, and says who touches each word.
"""

from dataclasses import dataclass

import numpy as np

from xeflash_runtime.artifact import Error
from xeflash_runtime.simulator.datatypes import round_up
from xeflash_runtime.simulator.errors import Fault, forbid
from xeflash_runtime.simulator.lanes import Mask
from xeflash_runtime.simulator.races import Clock, History
from xeflash_runtime.simulator.values import POISON, Array, word

_WIDEST_WORD = 8
_MOST_DEFERRED_READS = 512


@dataclass(frozen=True, eq=False)
class Buffer:
    """Global memory, updated in place. A kernel may touch only the bytes that `valid` marks."""

    data: Array
    valid: Array | None = None
    writable: bool = True

    def __post_init__(self) -> None:
        if self.data.dtype != np.uint8 or self.data.ndim != 1 or not self.data.flags.c_contiguous:
            raise Error("a buffer's data must be a contiguous one-dimensional array of uint8")
        if self.valid is not None and not (
            self.valid.dtype == bool
            and self.valid.shape == self.data.shape
            and self.valid.flags.c_contiguous
        ):
            raise Error("a buffer's `valid` must be a contiguous array with a bool for each byte")


def _words(data: Array, unit: int) -> Array:
    return data[: len(data) // unit * unit].view(word(unit))


class Region:
    """One buffer or variable."""

    def __init__(self, name: str, data: Array, size: int, alignment: int) -> None:
        self.name = name
        self.data = data
        self.size = size
        self.alignment = alignment

    def read(self, offsets: Array, unit: int, lanes: Array) -> Array:
        return _words(self.data, unit).take(self._positions(offsets, lanes) // unit)

    def write(self, offsets: Array, words: Array, lanes: Array) -> None:
        unit = words.itemsize
        _words(self.data, unit)[self._positions(offsets, lanes) // unit] = words

    def _positions(self, offsets: Array, lanes: Array) -> Array:
        """Where in `data` each lane's offsets lie."""
        return offsets

    def forbid(self, broken: Array, offsets: Array, lanes: Array, rule: str) -> None:
        if broken.any():
            name = self.name.replace("{", "{{").replace("}", "}}")
            forbid(broken, lanes, f"{rule}, at byte {{}} of {name}", offsets)


class PrivateRegion(Region):
    """A variable that each lane has a copy of."""

    def __init__(self, name: str, size: int, alignment: int, lane_count: int) -> None:
        self.copies = np.full((lane_count, round_up(size, _WIDEST_WORD)), POISON, "u1")
        super().__init__(name, self.copies.ravel(), size, alignment)

    def window(self, offset: int, unit: int, count: int) -> Array:
        """A writable view of the same words in every lane."""
        return self.copies[:, offset : offset + unit * count].view(word(unit)).T

    def _positions(self, offsets: Array, lanes: Array) -> Array:
        return np.asarray(offsets + lanes * self.copies.shape[1])


class _SharedRegion(Region):
    """Memory that several work-items see. They may write the same value without a barrier."""

    clock: Clock
    writes: History

    def write(self, offsets: Array, words: Array, lanes: Array) -> None:
        unit, positions = words.itemsize, self._positions(offsets, lanes)
        rule = "race: another work-item writes a different value, with no barrier between"
        conflicts = self.writes.conflicts(self.clock, positions, unit, lanes)
        if conflicts.any():
            changed = Region.read(self, offsets, unit, lanes) != words
            self.forbid(conflicts & changed, offsets, lanes, rule)
        super().write(offsets, words, lanes)
        self.forbid(Region.read(self, offsets, unit, lanes) != words, offsets, lanes, rule)
        self.writes.record(self.clock, positions, unit, lanes)

    def _forbid_unordered_read(self, offsets: Array, unit: int, lanes: Array) -> None:
        conflicts = self.writes.conflicts(self.clock, self._positions(offsets, lanes), unit, lanes)
        rule = "race: read of what another work-item wrote, with no barrier between"
        self.forbid(conflicts, offsets, lanes, rule)


class GlobalRegion(_SharedRegion):
    """A buffer. `writes` outlasts the batch, since work-groups may not write over each other."""

    def __init__(
        self, name: str, buffer: Buffer, alignment: int, clock: Clock, writes: History
    ) -> None:
        super().__init__(name, buffer.data, len(buffer.data), alignment)
        self.buffer, self.clock, self.writes = buffer, clock, writes

    def read(self, offsets: Array, unit: int, lanes: Array) -> Array:
        self._forbid_gaps(offsets, unit, lanes)
        if not self.writes.is_empty:
            self._forbid_unordered_read(offsets, unit, lanes)
        return super().read(offsets, unit, lanes)

    def write(self, offsets: Array, words: Array, lanes: Array) -> None:
        if not (self.buffer.writable and self.data.flags.writeable):
            raise Fault(f"write to {self.name}, which is read-only", int(lanes.flat[0]))
        self._forbid_gaps(offsets, words.itemsize, lanes)
        super().write(offsets, words, lanes)

    def _forbid_gaps(self, offsets: Array, unit: int, lanes: Array) -> None:
        if self.buffer.valid is not None:
            flags = _words(self.buffer.valid, unit).take(offsets // unit)
            gaps = flags != int.from_bytes(b"\1" * unit)
            self.forbid(gaps, offsets, lanes, "out of bounds: access beside the array's elements")


class LocalRegion(_SharedRegion):
    """A variable that each work-group has a copy of.

    Most reads meet a barrier before the next write, so reads enter the history only when a write
    comes first.
    """

    def __init__(self, name: str, size: int, alignment: int, clock: Clock) -> None:
        stride, groups = round_up(size, _WIDEST_WORD), clock.lanes.group - clock.lanes.group[0]
        data = np.zeros(stride * (int(groups[-1]) + 1), "u1")
        super().__init__(name, data, size, alignment)
        self.clock, self.writes, self._reads = clock, History(len(data)), History(len(data))
        self._starts = groups * stride
        self._deferred: list[tuple[Array, int, Array]] = []

    def read(self, offsets: Array, unit: int, lanes: Array) -> Array:
        positions = self._positions(offsets, lanes)
        written = self.writes.times(positions, unit)
        self.forbid(written == 0, offsets, lanes, "read of uninitialised local memory")
        if (written > self.clock.group_barrier[lanes]).any():
            self._forbid_unordered_read(offsets, unit, lanes)
        self._deferred.append((positions, unit, lanes))
        if len(self._deferred) > _MOST_DEFERRED_READS:
            self._record_reads()
        return _words(self.data, unit).take(positions // unit)

    def write(self, offsets: Array, words: Array, lanes: Array) -> None:
        self._record_reads()
        if not self._reads.is_empty:
            positions = self._positions(offsets, lanes)
            conflicts = self._reads.conflicts(self.clock, positions, words.itemsize, lanes)
            rule = "race: write over what another work-item read, with no barrier between"
            self.forbid(conflicts, offsets, lanes, rule)
        super().write(offsets, words, lanes)

    def reach_barrier(self, mask: Mask, whole_group: bool) -> None:
        if whole_group:
            self._deferred = [read for read in self._deferred if not mask.bits[read[2]].all()]
        self._record_reads()

    def _record_reads(self) -> None:
        for read in self._deferred:
            self._reads.record(self.clock, *read)
        self._deferred.clear()

    def _positions(self, offsets: Array, lanes: Array) -> Array:
        return np.asarray(offsets + self._starts[lanes])
