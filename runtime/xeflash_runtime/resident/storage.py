"""The memory behind resident arrays."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from xeflash_runtime.devices import Device
from xeflash_runtime.devices.queue import DeviceQueue

if TYPE_CHECKING:
    from xeflash_runtime.resident.array import DeviceArray


class Storage:
    """A buffer of `queue`'s. `address` is 0 where the driver hides it, and then it is aligned."""

    def __init__(self, device: Device, queue: DeviceQueue, buffer: Any, nbytes: int) -> None:
        self.device = device
        self.queue = queue
        self.buffer = buffer
        self.nbytes = nbytes
        self.address = queue.address(buffer)
        self.writable = True

    def sibling(self, nbytes: int) -> "Storage":
        """New memory of the same kind. Call this inside the queue's turn."""
        spares = self.queue.spare_results
        if spares is None or not 0 < nbytes <= spares.limit // 2:
            return Storage(self.device, self.queue, self.queue.allocate(nbytes), nbytes)
        buffer, size = spares.take(nbytes) or (self.queue.allocate(nbytes), nbytes)
        lease = _Lease(self.device, self.queue, buffer, nbytes)
        lease.give_back = partial(spares.add, buffer, size)
        return lease

    def settle(self) -> None:
        """Wait for what the memory's owner has queued."""

    def present(self, result: "DeviceArray") -> Any:
        """`result` as the kind of array that this memory came from."""
        return result

    def distance_to(self, other: "Storage") -> int | None:
        """How many bytes after this one `other` starts, or None if the two do not meet."""
        distance = other.address - self.address
        comparable = self is other or (self.address and other.address)
        return distance if comparable and -other.nbytes < distance < self.nbytes else None


class _Lease(Storage):
    """Its buffer is spare again when the last array in it is gone."""

    give_back: Callable[[], None] | None = None

    def __del__(self) -> None:
        if self.give_back is not None:
            self.give_back()
