"""Building and launching through pyopencl."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from xeflash_runtime import cache
from xeflash_runtime.devices.memory import SharedMemory
from xeflash_runtime.devices.queue import DriverQueue, Refused, Turn, check_kernel, pieces
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.layout import Bytes, Layout
from xeflash_runtime.plan import INTEGER_BYTES, Dispatch
from xeflash_runtime.spares import Spares

_MEM_ALLOW_UNRESTRICTED_SIZE_INTEL = 1 << 23
_INTEL, _NVIDIA = 0x8086, 0x10DE


class _Kernel(NamedTuple):
    """`last` holds the integers that it was last given, which it keeps."""

    handle: cl.Kernel
    last: list[object]


class _Command(NamedTuple):
    kernel: cl.Kernel
    buffers: list[tuple[int, int]]
    integers: list[tuple[int, bytes]]
    work_items: tuple[int, ...]
    group_size: tuple[int, ...]
    last: list[object]


class OpenCLQueue(DriverQueue):
    takes_buffers_as_they_are = True

    def __init__(self, device: cl.Device, identity: str) -> None:
        """`identity` covers everything about the device that affects a built binary."""
        super().__init__(Turn(device.name.strip(), (cl.Error,)), device.global_mem_size, self)
        self._device = device
        self._identity = identity
        self.spare_results = Spares(self.max_kept_bytes)
        self._context = cl.Context([device])
        # Both are in order, and idle between calls. Timestamps slow a launch down.
        self._queue = cl.CommandQueue(self._context)
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._timed_queue = cl.CommandQueue(self._context, properties=profiling)

    def build(self, binary: bytes, options: str, kernels: Sequence[str]) -> Any:
        if self._device.vendor_id == _NVIDIA:
            return self._load(binary, options)
        return super().build(binary, options, kernels)

    def build_source(self, text: str, options: str) -> dict[str, _Kernel]:
        return self._build(text, options)

    def _build(self, code: bytes | str, options: str) -> dict[str, _Kernel]:
        forced_options = os.environ.get("PYOPENCL_BUILD_OPTIONS", "")
        key = cache.key("opencl", self._identity, options, forced_options, code)
        if (built := cache.get(key)) is not None:
            # A driver may refuse even its own binary, and then builds a new one.
            with contextlib.suppress(Refused):
                return self._load(built, options)
        try:
            program = cl.Program(self._context, code)
            kernels = _kernels(program, options)
        except cl.Error as error:
            raise Refused(f"{self._device.name.strip()}: {error}") from error
        cache.put(key, program.binaries[0])
        return kernels

    def _load(self, binary: bytes, options: str) -> dict[str, _Kernel]:
        """A driver's own kind of binary. NVIDIA's is PTX, whose machine code the driver caches."""
        try:
            return _kernels(cl.Program(self._context, [self._device], [binary]), options)
        except cl.Error as error:
            raise Refused(f"{self._device.name.strip()}: {error}") from error

    def prepare(self, module: dict[str, _Kernel], dispatch: Dispatch) -> _Command:
        kernel = module.get(dispatch.kernel)
        check_kernel(dispatch, None if kernel is None else kernel.handle.num_args)
        buffers, integers = [], []
        for slot, (kind, value) in enumerate(dispatch.parameters):
            if kind == "buffer":
                buffers.append((slot, value))
            else:
                integers.append((slot, value.to_bytes(INTEGER_BYTES[kind], "little", signed=True)))
        sizes = dispatch.work_items, dispatch.group_size
        handle, last = module[dispatch.kernel]
        return _Command(handle, buffers, integers, *sizes, last)

    def run(
        self, commands: Sequence[_Command], buffers: Sequence[Any], profile: bool
    ) -> float | None:
        queue = self._timed_queue if profile else self._queue
        events = []
        try:
            for kernel, buffer_slots, integers, work_items, group_size, last in commands:
                for slot, index in buffer_slots:
                    kernel.set_arg(slot, buffers[index])
                if not last or last[0] is not integers:
                    last.clear()
                    for slot, value in integers:
                        # set_arg takes 50 times as long, trying other types first.
                        kernel._set_arg_buf(slot, value)  # type: ignore[attr-defined]
                    last.append(integers)
                events.append(cl.enqueue_nd_range_kernel(queue, kernel, work_items, group_size))
            if events:
                # Unlike clFinish, this reports a kernel that failed while running.
                cl.wait_for_events(events)
        except BaseException:
            queue.finish()
            raise
        if profile:
            return sum(event.profile.end - event.profile.start for event in events) * 1e-9
        return None

    def _allocate(self, nbytes: int) -> cl.Buffer:
        device = self._device
        flags = int(cl.mem_flags.READ_WRITE)
        is_intel_gpu = device.type & cl.device_type.GPU and device.vendor_id == _INTEL
        if is_intel_gpu and nbytes > device.max_mem_alloc_size:
            flags |= _MEM_ALLOW_UNRESTRICTED_SIZE_INTEL
        return cl.Buffer(self._context, flags, nbytes)

    def upload(self, buffer: cl.Buffer, source: Bytes, starts: Sequence[int] = (0,)) -> None:
        self._copy((buffer, run, {"dst_offset": at}) for run, at in pieces(source, starts))

    def download(self, destination: Bytes, buffer: cl.Buffer, starts: Sequence[int] = (0,)) -> None:
        self._copy((run, buffer, {"src_offset": at}) for run, at in pieces(destination, starts))

    def _copy(self, copies: Iterable[tuple[Any, Any, dict[str, Any]]]) -> None:
        # Dropping one of these events waits for it, so an exception cannot leave a copy running.
        events = [
            cl.enqueue_copy(self._queue, destination, source, is_blocking=False, **offset)
            for destination, source, offset in copies
        ]
        cl.wait_for_events(events)


def _kernels(program: cl.Program, options: str) -> dict[str, _Kernel]:
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program.build(options)
    return {kernel.function_name: _Kernel(kernel, []) for kernel in program.all_kernels()}


class SharedVirtualMemory(SharedMemory):
    """System-wide shared virtual memory.

    CL_MEM_USE_HOST_PTR would spare the copy too, but OpenCL leaves it undefined for buffers that
    overlap, as Q, K and V do when they are slices of one projection.
    """

    def bind(self, array: HostArray, layout: Layout, access: str, slot: int | None) -> Any:
        return cl.SVM(super().bind(array, layout, access, slot))
