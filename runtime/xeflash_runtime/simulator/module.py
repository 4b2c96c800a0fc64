"""Loads a module, and launches its kernels a batch of work-groups at a time."""

import math
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from xeflash_runtime.artifact import Error
from xeflash_runtime.simulator.batch import Batch
from xeflash_runtime.simulator.datatypes import Storage
from xeflash_runtime.simulator.declarations import Declarations, Variable
from xeflash_runtime.simulator.decoder import decode
from xeflash_runtime.simulator.errors import Unsupported, blaming
from xeflash_runtime.simulator.executor import call
from xeflash_runtime.simulator.lanes import Grid, Lanes
from xeflash_runtime.simulator.memory import Memory, base_address
from xeflash_runtime.simulator.races import History
from xeflash_runtime.simulator.regions import (
    Buffer,
    GlobalRegion,
    LocalRegion,
    PrivateRegion,
    Region,
)
from xeflash_runtime.simulator.translator import Translation
from xeflash_runtime.simulator.values import Array, reinterpret, word

_BUFFER_ALIGNMENT = 64
_BATCH_LANES = 4096
_BATCH_BYTES = 256 << 20
# A byte of local memory, with its share of the histories of reads and writes of 16-bit data.
_LOCAL_BYTE_COST = 13


class Module:
    """A SPIR-V module of OpenCL kernels."""

    def __init__(self, binary: bytes) -> None:
        self._declarations = Declarations(decode(binary))
        self._translations: dict[str, Translation] = {}

    def launch(
        self,
        kernel: str,
        groups: Sequence[int],
        group_size: Sequence[int],
        arguments: Sequence[Buffer | int],
    ) -> None:
        """Run `groups` work-groups of `group_size` work-items. Dimension 0 runs fastest."""
        module = self._declarations
        if kernel not in module.kernels:
            raise Error(f"no kernel is named {kernel}; the module has {sorted(module.kernels)}")
        if kernel not in self._translations:
            self._translations[kernel] = Translation(module, kernel)
        translation = self._translations[kernel]
        grid = self._grid(kernel, groups, group_size)
        storage = _Storage(module)
        values = storage.bind(kernel, translation.entry.parameters, arguments)
        every_group = range(math.prod(grid.groups))
        step = _groups_per_batch(grid, [module.variables[each] for each in translation.variables])
        # Lanes that are not running compute on garbage, and overflow is no error on a GPU.
        with np.errstate(all="ignore"), blaming(f"kernel {kernel}"):
            for start in every_group[::step]:
                memory = Memory(Lanes(grid, every_group[start : start + step]), storage.create)
                call(translation.entry, Batch(kernel, memory, dict(module.constants)), *values)

    def _grid(self, name: str, groups: Sequence[int], group_size: Sequence[int]) -> Grid:
        kernel, dimensions = self._declarations.kernels[name], max(len(groups), len(group_size))
        counts, sizes = ((*map(int, each), 1, 1, 1)[:3] for each in (groups, group_size))
        if dimensions > 3 or min(counts) < 0 or min(sizes) < 1:
            raise Error(f"kernel {name}: cannot launch {groups} work-groups of size {group_size}")
        if kernel.local_size not in (None, sizes):
            raise Error(f"kernel {name} needs work-groups of size {kernel.local_size}, not {sizes}")
        return Grid(counts, sizes, kernel.subgroup_size, dimensions)


def _groups_per_batch(grid: Grid, variables: Sequence[Variable]) -> int:
    cost = {Storage.FUNCTION: grid.group_lanes, Storage.WORKGROUP: _LOCAL_BYTE_COST}
    group_bytes = 1 + sum(each.size * cost.get(each.storage, 0) for each in variables)
    return max(1, min(_BATCH_LANES // grid.group_lanes, _BATCH_BYTES // group_bytes))


class _Storage:
    """Makes the regions of one launch. Buffers are numbered after the module's ids."""

    def __init__(self, module: Declarations) -> None:
        self._module = module
        self._buffers: dict[int, tuple[str, Buffer, History]] = {}

    def bind(
        self, kernel: str, parameters: Sequence[int], arguments: Sequence[Buffer | int]
    ) -> list[Array]:
        if len(arguments) != len(parameters):
            raise Error(f"kernel {kernel} takes {len(parameters)} arguments, not {len(arguments)}")
        values = []
        for position, argument in enumerate(arguments):
            kind = self._module.type_of[parameters[position]]
            place, limit = f"kernel {kernel}: argument {position}", 1 << 8 * kind.size
            if kind.storage in (Storage.CROSS_WORKGROUP, Storage.UNIFORM_CONSTANT):
                if not isinstance(argument, Buffer):
                    raise Error(f"{place} must be a buffer")
                first = arguments.index(argument)
                number = self._module.id_bound + first
                self._buffers[number] = f"argument {first}", argument, History(len(argument.data))
                values.append(base_address(number))
            elif kind.storage is not None or kind.dtype.kind != "u" or kind.components != 1:
                raise Error(f"{place}: the simulator passes only buffers and integers")
            elif isinstance(argument, Integral) and -limit // 2 <= int(argument) < limit:
                values.append(np.array([[int(argument) % limit]], kind.dtype))
            else:
                raise Error(f"{place} must be an integer of {8 * kind.size} bits")
        return values

    def create(self, memory: Memory, number: int) -> Region | None:
        if number in self._buffers:
            name, buffer, writes = self._buffers[number]
            return GlobalRegion(name, buffer, _BUFFER_ALIGNMENT, memory.global_clock, writes)
        if number not in self._module.variables:
            return None
        variable = self._module.variables[number]
        name, size, alignment = variable.name, variable.size, variable.alignment
        if variable.storage == Storage.WORKGROUP:
            return LocalRegion(name, size, alignment, memory.local_clock)
        if variable.storage == Storage.UNIFORM_CONSTANT and variable.initializer:
            data = reinterpret(self._module.constants[variable.initializer], word(1)).ravel()
            table = Buffer(data, writable=False)
            return GlobalRegion(name, table, alignment, memory.global_clock, History(size))
        if variable.storage != Storage.FUNCTION and variable.built_in is None:
            raise Unsupported(f"{name}, whose storage class is {variable.storage.name}")
        region = PrivateRegion(name, size, alignment, memory.lanes.count)
        if variable.built_in is not None:
            value = memory.lanes.built_in(variable.built_in)
            unit = self._module.type_of[number].pointee.dtype.itemsize
            region.window(0, unit, len(value))[:] = value
        return region
