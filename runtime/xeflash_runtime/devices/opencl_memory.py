"""How host arrays reach an OpenCL device that shares the host's memory."""

from typing import Any

import numpy as np
import pyopencl as cl

from xeflash_runtime.allocation import aligned_bytes
from xeflash_runtime.artifact import ALIGNMENT
from xeflash_runtime.devices.memory import NO_ELEMENTS, SNAPSHOT_BYTES, CopiedMemory, SharedMemory
from xeflash_runtime.devices.opencl_queue import OpenCLQueue
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.layout import Bytes, Layout, address, memory_at, span


class SharedVirtualMemory(SharedMemory):
    """System-wide shared virtual memory, in which a kernel takes any address."""

    def bind(self, array: HostArray, layout: Layout, access: str, slot: int | None) -> Any:
        return cl.SVM(span(array, layout) if layout.nbytes else NO_ELEMENTS)


class MappedMemory(CopiedMemory):
    """An integrated GPU's buffers are made over the array's own cache lines.

    Small arrays are copied, which is quicker than mapping their pages.
    """

    queue: OpenCLQueue

    def __init__(self, queue: OpenCLQueue) -> None:
        super().__init__(queue)
        # The addresses that each slot's buffer covers. A stale entry only costs a copy.
        self._covered: dict[int, range] = {}

    def position(self, array: HostArray) -> int:
        return address(array) % ALIGNMENT

    def layout(self, array: HostArray) -> Layout:
        layout = Layout.of(array)
        if min(array.nbytes, layout.nbytes) <= SNAPSHOT_BYTES:
            return super().layout(array)
        return layout.misaligned_by(self.position(array))

    def bind(self, array: HostArray, layout: Layout, access: str, slot: int | None) -> Any:
        if slot is None:  # a constant, which is contiguous, and is copied once
            buffer = self.queue.allocate(layout.nbytes)
            if array.size:
                self.queue.upload(buffer, array.view(np.uint8))
            return buffer
        if not self.borrows(layout):
            self._covered.pop(slot, None)
            return super().bind(array, layout, access, slot)
        start = address(array) - layout.offset * layout.itemsize
        # A driver copies a buffer unless it is made of whole cache lines.
        nbytes = layout.nbytes + -layout.nbytes % ALIGNMENT
        memory = memory_at(start, nbytes)
        earlier = (each for other, each in self._covered.items() if other < slot)
        # OpenCL leaves overlapping buffers undefined, as for slices of one projection.
        if any(start < each.stop and each.start < start + nbytes for each in earlier):
            self._covered.pop(slot, None)
            memory = aligned_bytes(nbytes)
            _elements(memory, layout, array)[...] = array
        else:
            self._covered[slot] = range(start, start + nbytes)
        return self.queue.buffer_over(memory, is_written=access != "read")

    def collect(self, array: HostArray, layout: Layout, buffer: Any) -> None:
        if not self.borrows(layout):
            return super().collect(array, layout, buffer)
        self.queue.reveal(buffer)
        written = _elements(buffer.hostbuf, layout, array)
        if address(written) != address(array):
            array[...] = written
        return None


def _elements(memory: Bytes, layout: Layout, like: HostArray) -> HostArray:
    return np.ndarray(like.shape, like.dtype, memory, layout.offset * like.itemsize, like.strides)
