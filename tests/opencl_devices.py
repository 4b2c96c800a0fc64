"""The OpenCL CPU drivers that tests of OpenCL C run on."""

from dataclasses import replace

from outside_tools import unavailable
from xeflash_runtime.devices import find_device, list_devices


def pocl(target=None):
    for device in list_devices():
        if device.spec.startswith("opencl:cpu") and device.traits.is_foreign:
            return find_device(device.spec, target)
    unavailable("PoCL is not installed")


def intel_cpu(target, **traits):
    for device in list_devices():
        if device.spec.startswith("opencl:cpu") and not device.traits.is_foreign:
            return replace(device, target=target, traits=replace(device.traits, **traits))
    unavailable("Intel's CPU runtime is not installed")
