"""Building and launching through dpctl, on its OpenCL or Level Zero back end."""

import ctypes
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import dpctl
import dpctl.memory
import dpctl.program

from xeflash_runtime.artifact import ALIGNMENT, Error
from xeflash_runtime.devices.device import LARGE_BUFFER_OPTION
from xeflash_runtime.devices.queue import DriverQueue, Turn, check_kernel, pieces
from xeflash_runtime.layout import Bytes, memory_at
from xeflash_runtime.plan import Dispatch

_LEVEL_ZERO_OPTIONS = {
    "-cl-intel-256-GRF-per-thread": "-ze-opt-large-register-file",
    LARGE_BUFFER_OPTION: "-ze-opt-greater-than-4GB-buffer-required",
    "-cl-opt-disable": "-ze-opt-disable",
    "-cl-fp32-correctly-rounded-divide-sqrt": "-ze-fp32-correctly-rounded-divide-sqrt",
}
_INTEGERS = {"i32": ctypes.c_int, "i64": ctypes.c_longlong}
# A failed copy is a plain RuntimeError.
_DRIVER_ERRORS = (dpctl.SyclKernelSubmitError, dpctl.SyclKernelInvalidRangeError, RuntimeError)


def level_zero_options(options: str) -> str:
    return " ".join(_LEVEL_ZERO_OPTIONS.get(option, option) for option in options.split())


class _Command(NamedTuple):
    kernel: Any
    # A plain int is the index of a buffer.
    parameters: list[object]
    work_items: list[int]
    group_size: list[int]


class SyclQueue(DriverQueue):
    def __init__(self, device: Any, context: Any) -> None:
        super().__init__(Turn(device.name.strip(), _DRIVER_ERRORS), device.global_mem_size, device)
        self._device = device
        self._is_level_zero = device.backend == dpctl.backend_type.level_zero
        # SYCL queues are out of order unless asked. Both of these are idle between calls.
        self._queue = dpctl.SyclQueue(context, device, property="in_order")
        self._timed_queue = dpctl.SyclQueue(
            context, device, property=("in_order", "enable_profiling")
        )

    def _build(self, binary: bytes, options: str) -> Any:
        options = level_zero_options(options) if self._is_level_zero else options
        try:
            program = dpctl.program.create_program_from_spirv(self._queue, binary, options)
        except dpctl.program.SyclProgramCompilationError:
            raise Error(
                f"{self._device.name} cannot build the artifact with the options {options!r}; "
                "dpctl gives no build log, but the same device under opencl: does"
            ) from None

        # dpctl never releases the driver's kernel, so each is looked up once.
        @functools.cache
        def kernel(name: str) -> Any:
            return program.get_sycl_kernel(name) if program.has_sycl_kernel(name) else None

        return kernel

    def prepare(self, module: Any, dispatch: Dispatch) -> _Command:
        kernel = module(dispatch.kernel)
        check_kernel(dispatch, None if kernel is None else kernel.num_args)
        parameters: list[object] = [
            value if kind == "buffer" else _INTEGERS[kind](value)
            for kind, value in dispatch.parameters
        ]
        # In SYCL the last dimension varies fastest.
        return _Command(
            kernel, parameters, list(dispatch.work_items[::-1]), list(dispatch.group_size[::-1])
        )

    def run(
        self, commands: Sequence[_Command], buffers: Sequence[Any], profile: bool
    ) -> float | None:
        queue = self._timed_queue if profile else self._queue
        events = []
        try:
            for kernel, parameters, work_items, group_size in commands:
                values = [buffers[each] if isinstance(each, int) else each for each in parameters]
                events.append(queue.submit_async(kernel, values, work_items, group_size))
            # An event's wait releases the GIL.
            dpctl.SyclEvent.wait_for(events)
        except BaseException:
            queue.wait()
            raise
        if profile:
            return 1e-9 * sum(int(e.profiling_info_end - e.profiling_info_start) for e in events)
        return None

    def _allocate(self, nbytes: int) -> Any:
        try:
            return dpctl.memory.MemoryUSMDevice(nbytes, alignment=ALIGNMENT, queue=self._queue)
        except dpctl.memory.USMAllocationError:
            message = f"{self._device.name} cannot allocate {nbytes:,} bytes"
            if self._is_level_zero and nbytes > self._device.max_mem_alloc_size:
                # Not set here: it would also unlock large buffers for other libraries' kernels.
                message += (
                    "; for one buffer this large, set UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS=1"
                )
            raise Error(message) from None

    def address(self, buffer: Any) -> int:
        return int(buffer.__sycl_usm_array_interface__["data"][0])

    def upload(self, buffer: Any, source: Bytes, starts: Sequence[int] = (0,)) -> None:
        self._copy((there, run) for run, there in self._runs(source, buffer, starts))

    def download(self, destination: Bytes, buffer: Any, starts: Sequence[int] = (0,)) -> None:
        self._copy(self._runs(destination, buffer, starts))

    def _runs(self, host: Bytes, buffer: Any, starts: Sequence[int]) -> list[tuple[Any, Any]]:
        # dpctl's copy takes no offset, but hands any Python buffer's address to SYCL unread.
        base = self.address(buffer)
        return [(run, memory_at(base + start, run.size)) for run, start in pieces(host, starts)]

    def _copy(self, copies: Iterable[tuple[Any, Any]]) -> None:
        try:
            events = [self._queue.memcpy_async(to, source, len(to)) for to, source in copies]
            dpctl.SyclEvent.wait_for(events)
        except BaseException:
            self._queue.wait()
            raise
