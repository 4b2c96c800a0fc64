"""Which work-item each lane of an array is, and which lanes are running."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xeflash_runtime.simulator.datatypes import round_up
from xeflash_runtime.simulator.errors import Unsupported
from xeflash_runtime.simulator.values import Array, widen


@dataclass(frozen=True)
class Grid:
    """A launch's shape. Sizes have three dimensions, of which the first runs fastest."""

    groups: tuple[int, ...]
    group_size: tuple[int, ...]
    subgroup_size: int
    dimensions: int

    @cached_property
    def group_lanes(self) -> int:
        """The lanes that a work-group takes: its last subgroup may have some that never run."""
        return round_up(math.prod(self.group_size), self.subgroup_size)


def _coordinates(linear: Array, sizes: tuple[int, ...]) -> Array:
    return np.stack(
        [linear % sizes[0], linear // sizes[0] % sizes[1], linear // math.prod(sizes[:2])]
    )


class Lanes:
    """The lanes of some consecutive work-groups of a grid."""

    def __init__(self, grid: Grid, groups: range) -> None:
        self.grid = grid
        self.count = len(groups) * grid.group_lanes
        self.serial = groups.start * grid.group_lanes + np.arange(self.count)
        self.group, self.in_group = np.divmod(self.serial, grid.group_lanes)
        self.present = self.in_group < math.prod(grid.group_size)

    def describe(self, lane: int) -> str:
        local, group = (
            tuple(_coordinates(linear[lane], sizes)[: self.grid.dimensions].tolist())
            for linear, sizes in [
                (self.in_group, self.grid.group_size),
                (self.group, self.grid.groups),
            ]
        )
        return f"work-item {local} of work-group {group}".replace(",)", ")")

    def built_in(self, number: int) -> Array:
        """The value of the SPIR-V built-in variable `number`."""
        grid = self.grid
        groups, size = np.array(grid.groups)[:, None], np.array(grid.group_size)[:, None]
        group_id = _coordinates(self.group, grid.groups)
        local_id = _coordinates(self.in_group, grid.group_size)
        global_id, global_size = group_id * size + local_id, groups * size
        subgroup, lane = np.divmod(self.in_group, grid.subgroup_size)
        subgroups = grid.group_lanes // grid.subgroup_size
        linear_id = global_id[0] + global_size[0] * (global_id[1] + global_size[1] * global_id[2])
        lanes_left = size.prod() - subgroup * grid.subgroup_size
        values = {
            24: groups,
            25: size,
            26: group_id,
            27: local_id,
            28: global_id,
            29: self.in_group,
            30: grid.dimensions,
            31: global_size,
            32: size,  # EnqueuedWorkgroupSize
            33: 0 * size,  # GlobalOffset
            34: linear_id,
            36: np.minimum(lanes_left, grid.subgroup_size),
            37: grid.subgroup_size,
            38: subgroups,
            39: subgroups,  # NumEnqueuedSubgroups
            40: subgroup,
            41: lane,
        }
        if number not in values:
            raise Unsupported(f"built-in variable {number}")
        return np.atleast_2d(np.asarray(values[number]))


class Mask:
    """A set of lanes."""

    def __init__(self, bits: Array) -> None:
        self.bits = bits
        self.count = int(np.count_nonzero(bits))
        self.is_full = self.count == len(bits)

    @cached_property
    def lanes(self) -> Array:
        return np.flatnonzero(self.bits)

    def pick(self, value: Array) -> Array:
        """The columns of `value` for these lanes."""
        value = widen(value, len(self.bits))
        return value if self.is_full else value[:, self.lanes]

    def spread(self, picked: Array) -> Array:
        """The inverse of `pick`, with zero in the other lanes."""
        if self.is_full:
            return picked
        value = np.zeros((len(picked), len(self.bits)), picked.dtype)
        value[:, self.lanes] = picked
        return value

    def merge(self, inside: Array, outside: Array | None) -> Array:
        if self.is_full or outside is None or inside is outside:
            return inside
        return np.where(self.bits, inside, outside)
