"""Make the `opencl-cpu` extra visible to the OpenCL loaders."""

import functools
import importlib.metadata
import os
from pathlib import Path

_VARIABLE = "OCL_ICD_FILENAMES"


@functools.cache
def intel_cpu_runtime() -> Path | None:
    """The library of the `intel-opencl-rt` package, whose own .icd file names a wrong path."""
    for distribution in importlib.metadata.distributions(name="intel-opencl-rt"):
        for file in distribution.files or ():
            if file.name in ("libintelocl.so", "intelocl64.dll"):
                return Path(file.locate()).resolve()
    return None


def register_intel_cpu_runtime() -> None:
    """pyopencl and dpctl each have a loader, which reads the variable at its first query.

    The variable adds to the system's drivers. It stays set for the loader that comes second.
    """
    if library := intel_cpu_runtime():
        listed = os.environ.get(_VARIABLE, "").split(os.pathsep)
        names = dict.fromkeys(name for name in (*listed, str(library)) if name)
        os.environ[_VARIABLE] = os.pathsep.join(names)
