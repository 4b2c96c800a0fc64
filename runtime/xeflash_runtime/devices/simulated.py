"""The simulator as a device. Memory that holds no defined value is 0xFF, a NaN in every float."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from xeflash_runtime.artifact import ALIGNMENT
from xeflash_runtime.devices.device import Device
from xeflash_runtime.devices.memory import Memory
from xeflash_runtime.devices.queue import Queue, Turn
from xeflash_runtime.devices.targets import Traits
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.layout import Layout, address
from xeflash_runtime.plan import Dispatch
from xeflash_runtime.simulator import Buffer, Module

_POISON = 0xFF
_CAPACITY = 16 * 2**30


class SimulatedQueue(Queue):
    # Every call gets freshly poisoned buffers of the exact size.
    max_kept_bytes = 0

    def __init__(self) -> None:
        super().__init__(Turn("the simulator", ()), _CAPACITY)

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
        return Buffer(np.full(nbytes, _POISON, np.uint8), None, True)


class SimulatedMemory(Memory[SimulatedQueue]):
    """Keeps a view's strides, and its alignment as if the array that owns it were aligned.

    So a fresh array is aligned and `a[1:]` is not, wherever the allocator put `a`.
    """

    def position(self, array: HostArray) -> int:
        owner = array
        base: object = array.base
        while base is not None:
            owner = base if isinstance(base, np.ndarray) else owner
            base = getattr(base, "base", None)
        position = (address(array) - address(owner)) % ALIGNMENT
        return position - position % array.itemsize

    def layout(self, array: HostArray) -> Layout:
        layout = Layout.of(array)
        if array.size == 0:
            return layout
        position = self.position(array)
        lead = (position - layout.misalignment) % ALIGNMENT
        offset = layout.offset + lead // layout.itemsize
        return dataclasses.replace(
            layout, offset=offset, misalignment=position, nbytes=lead + layout.nbytes
        )

    def bind(self, array: HostArray, layout: Layout, access: str, slot: int | None) -> Buffer:
        data = self.queue.allocate(layout.nbytes).data
        if access != "write":
            _elements(data, layout)[...] = array.view(f"u{layout.itemsize}")
        valid = np.zeros(layout.nbytes, bool)
        _elements(valid, layout)[...] = int.from_bytes(b"\1" * layout.itemsize)
        return Buffer(data, None if valid.all() else valid, access != "read")

    def collect(self, array: HostArray, layout: Layout, buffer: Buffer) -> None:
        array[...] = _elements(buffer.data, layout).view(array.dtype)


def _elements(memory: HostArray, layout: Layout) -> HostArray:
    """The elements that `layout` picks from `memory`, as unsigned integers."""
    size = layout.itemsize
    strides = [stride * size for stride in layout.strides]
    return np.ndarray(layout.shape, f"u{size}", memory, layout.offset * size, strides)


def device(target: str) -> Device:
    return Device(
        f"sim:{target}",
        "SPIR-V simulator",
        target,
        "simulated",
        traits=Traits("simulator", extensions=None),
        open=SimulatedQueue,
        memory=SimulatedMemory,
        vector_lanes=16 if target == "cpu" else None,
    )
