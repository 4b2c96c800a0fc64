"""The environment variables that spare the user from setting any."""

import functools
import os
from pathlib import Path

_VARIABLE = "OCL_ICD_FILENAMES"


@functools.cache
def intel_cpu_runtime() -> Path | None:
    """The library of the `intel-opencl-rt` package, whose own .icd file names a wrong path."""
    import importlib.metadata  # Slow to import.

    for distribution in importlib.metadata.distributions(name="intel-opencl-rt"):
        for file in distribution.files or ():
            if file.name in ("libintelocl.so", "intelocl64.dll"):
                return Path(file.locate()).resolve()
    return None


def prepare() -> None:
    """Call this before importing pyopencl or dpctl."""
    # Otherwise each new kernel unpickles from pyopencl's own cache, and fails without a home.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    # pyopencl and dpctl each have a loader, which reads this at its first query, so it stays set.
    # It adds to the system's drivers.
    if library := intel_cpu_runtime():
        listed = os.environ.get(_VARIABLE, "").split(os.pathsep)
        names = dict.fromkeys(name for name in (*listed, str(library)) if name)
        os.environ[_VARIABLE] = os.pathsep.join(names)
