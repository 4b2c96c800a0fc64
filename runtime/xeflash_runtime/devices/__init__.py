"""OpenCL, SYCL and simulated devices behind one interface. See docs/devices.md."""

from xeflash_runtime.devices.device import Device
from xeflash_runtime.devices.discovery import find_device, list_devices
from xeflash_runtime.devices.targets import TARGETS

__all__ = ["TARGETS", "Device", "find_device", "list_devices"]
