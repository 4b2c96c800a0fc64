"""What a bug report has to say about the computer."""

import platform
from importlib.metadata import version

from xeflash_runtime.devices import Device

_PACKAGES = ("xeflash", "llvmlite", "numpy")


def describe(device: Device) -> str:
    units = f", {device.compute_units} compute units" if device.compute_units else ""
    lines = [
        ", ".join(f"{package} {version(package)}" for package in _PACKAGES),
        f"Python {platform.python_version()} on {platform.platform()}",
        f"device {device}{units}",
        *(f"driver {driver}" for driver in _drivers(device)),
        f"target {device.target}: {device.reason}",
    ]
    return "\n".join(lines)


def _drivers(device: Device) -> list[str]:
    api, _, selector = device.spec.partition(":")
    if api == "sycl":
        import dpctl

        return [f"{dpctl.SyclDevice(selector).driver_version}, through dpctl {version('dpctl')}"]
    if api == "opencl":
        from xeflash_runtime.devices.opencl_devices import native_devices

        found = {x.driver_version for x in native_devices() if x.name.strip() == device.name}
        return [f"{driver}, through pyopencl {version('pyopencl')}" for driver in sorted(found)]
    return []
