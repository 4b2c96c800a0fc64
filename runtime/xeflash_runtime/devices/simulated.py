"""The simulator as a device. Memory that holds no defined value is 0xFF, a NaN in every float."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from xeflash_runtime.allocation import Padded
from xeflash_runtime.artifact import ALIGNMENT
from xeflash_runtime.devices.device import Device
from xeflash_runtime.devices.memory import Memory
from xeflash_runtime.devices.queue import DeviceQueue, Turn, pieces
from xeflash_runtime.devices.targets import Traits
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.layout import Bytes, Layout, address
from xeflash_runtime.plan import Dispatch
from xeflash_runtime.simulator import Buffer, Module

_POISON = 0xFF
_CAPACITY = 16 * 2**30


class SimulatedQueue(DeviceQueue):
    # Every call gets freshly poisoned buffers of the exact size.
    max_kept_bytes = 0

    def __init__(self) -> None:
        super().__init__(Turn("the simulator", ()), _CAPACITY, self)

    def build(self, binary: bytes, options: str, kernels: Sequence[str]) -> Module:
        return Module(binary)

    def prepare(self, module: Module, dispatch: Dispatch) -> tuple[Module, Dispatch]:
        return module, dispatch

    def run(
        self, commands: Sequence[tuple[Module, Dispatch]], buffers: Sequence[Buffer], profile: bool
    ) -> None:
        for module, dispatch in commands:
            values: list[Buffer | int] = [
                buffers[value] if kind == "buffer" else value for kind, value in dispatch.parameters
            ]
            module.launch(dispatch.kernel, dispatch.groups, dispatch.group_size, values)

    def allocate(self, nbytes: int) -> Buffer:
        return Buffer(np.full(nbytes or ALIGNMENT, _POISON, np.uint8), None, True)

    def upload(self, buffer: Buffer, source: Bytes, starts: Sequence[int] = (0,)) -> None:
        for run, start in pieces(source, starts):
            buffer.data[start : start + run.size] = run

    def download(self, destination: Bytes, buffer: Buffer, starts: Sequence[int] = (0,)) -> None:
        for run, start in pieces(destination, starts):
            run[...] = buffer.data[start : start + run.size]

    def resident(self, buffer: Buffer, layout: Layout, access: str) -> Buffer:
        if not layout.nbytes:
            return dataclasses.replace(self.allocate(0), writable=False)
        valid = np.zeros(buffer.data.size, bool)
        _elements(valid, layout)[...] = int.from_bytes(b"\1" * layout.itemsize)
        return Buffer(buffer.data, None if valid.all() else valid, access != "read")


class SimulatedMemory(Memory[SimulatedQueue]):
    """Keeps a view's strides, and its alignment as if the array that owns it were aligned.

    So a fresh array is aligned and `a[1:]` is not, wherever the allocator put `a`.
    """

    def position(self, array: HostArray) -> int:
        owner = array
        base: object = array.base
        while base is not None and not isinstance(base, Padded):
            owner = base if isinstance(base, np.ndarray) else owner
            base = getattr(base, "base", None)
        position = (address(array) - address(owner)) % ALIGNMENT
        return position - position % array.itemsize

    def layout(self, array: HostArray) -> Layout:
        layout = Layout.of(array)
        return layout.misaligned_by(self.position(array)) if array.size else layout

    def bind(self, array: HostArray, layout: Layout, access: str, slot: int | None) -> Buffer:
        buffer = self.queue.allocate(layout.nbytes)
        if access != "write":
            _elements(buffer.data, layout)[...] = array.view(f"u{layout.itemsize}")
        return self.queue.resident(buffer, layout, access)

    def collect(self, array: HostArray, layout: Layout, buffer: Buffer) -> None:
        array[...] = _elements(buffer.data, layout).view(array.dtype)


def _elements(memory: HostArray, layout: Layout) -> HostArray:
    """The elements that `layout` picks from `memory`, as unsigned integers."""
    size = layout.itemsize
    strides = [stride * size for stride in layout.strides]
    return np.ndarray(layout.shape, f"u{size}", memory, layout.offset * size, strides)


@functools.cache
def _open(target: str) -> SimulatedQueue:
    """One for each target, so that two simulators do not take each other's arrays."""
    return SimulatedQueue()


def device(target: str) -> Device:
    return Device(
        f"sim:{target}",
        "SPIR-V simulator",
        target,
        "simulated",
        traits=Traits("simulator", extensions=None),
        open=functools.partial(_open, target),
        memory=SimulatedMemory,
        vector_lanes=16 if target == "cpu" else None,
    )
