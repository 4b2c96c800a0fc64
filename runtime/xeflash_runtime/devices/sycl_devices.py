"""The devices that dpctl offers. SYCL reports no extensions, so OpenCL is asked for them."""

import dataclasses
import functools
from typing import Any

import dpctl
import dpctl.utils

from xeflash_runtime.artifact import Error
from xeflash_runtime.devices import opencl_devices
from xeflash_runtime.devices.device import Device
from xeflash_runtime.devices.memory import CopiedMemory
from xeflash_runtime.devices.sycl_queue import SyclQueue
from xeflash_runtime.devices.targets import Traits, choose_target


def devices() -> list[Device]:
    return [
        _device(f"sycl:{native.filter_string}", native)
        for native in dpctl.get_devices()
        if native.is_gpu or native.is_cpu
    ]


def select(selector: str) -> Device | None:
    """The device that one of dpctl's filter strings picks."""
    try:
        return _device(f"sycl:{selector}", dpctl.SyclDevice(selector))
    except dpctl.SyclDeviceCreationError:
        return None


def traits_of(native: Any) -> Traits:
    """The traits of the same hardware under OpenCL."""
    for twin in opencl_devices.native_devices():
        if native.backend == dpctl.backend_type.level_zero:
            pci_id = dpctl.utils.intel_device_info(native).get("device_id")
            same = pci_id is not None and pci_id == opencl_devices.model_id(twin)
        else:
            same = (native.name, native.driver_version) == (twin.name, twin.driver_version)
        if same:
            return opencl_devices.traits_of(twin)
    return Traits("cpu" if native.is_cpu else "gpu", extensions=None)


def _device(spec: str, native: Any) -> Device:
    traits = dataclasses.replace(traits_of(native), takes_source=False)
    return Device(
        spec,
        native.name.strip(),
        *choose_target(traits),
        traits=traits,
        open=functools.partial(_open, native),
        # dpctl passes only USM allocations to a kernel, even on a CPU.
        memory=CopiedMemory,
        vector_lanes=native.native_vector_width_float if native.is_cpu else None,
        compute_units=native.max_compute_units,
        clock_mhz=native.max_clock_frequency,
    )


@functools.cache
def device_and_queue(native: Any, context: Any) -> tuple[Device, SyclQueue]:
    """For memory that another library allocated in `context`."""
    root = native
    while root.parent_device is not None:
        root = root.parent_device
    device = _device(f"sycl:{root.filter_string}", native)
    return device, _open(native, context)


def _open(native: Any, context: Any = None) -> SyclQueue:
    try:
        return _queue(native, _default_context(native) if context is None else context)
    except (dpctl.SyclQueueCreationError, dpctl.SyclContextCreationError) as error:
        raise Error(f"cannot open {native.name}: {error}") from error


@functools.cache
def _default_context(native: Any) -> Any:
    return dpctl.SyclQueue(native).sycl_context


_queue = functools.cache(SyclQueue)
