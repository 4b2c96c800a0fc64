"""Whether loading GPU drivers is worthwhile, which takes far longer than asking."""

import sys
from pathlib import Path

_PCI_DEVICES = Path("/sys/bus/pci/devices")
# WSL shows no GPU on its PCI bus, and reaches every vendor's through this file.
_WSL_GPU = Path("/dev/dxg")
_RENDER_NODES = Path("/dev/dri")
_INTEL = "0x8086"
_DISPLAY_CLASS = "0x03"


def may_have_intel_gpu() -> bool:
    if sys.platform != "linux":
        return sys.platform == "win32"
    if _WSL_GPU.exists():
        return True
    try:
        return any(
            (device / "class").read_text().startswith(_DISPLAY_CLASS)
            and (device / "vendor").read_text().strip() == _INTEL
            for device in _PCI_DEVICES.iterdir()
        )
    except OSError:  # A container may hide sysfs and still pass a GPU through.
        return _RENDER_NODES.exists()
