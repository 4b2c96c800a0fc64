"""Find the OpenMP runtime whose threads PyTorch uses, so that a launch can borrow them.

Those threads spin for milliseconds after each operator. Workers of our own would have to share
the cores with them, and would then be in the way of the next operator.
"""

import ctypes
import sys
from pathlib import Path

NONE = (0, 0)
_FUNCTIONS = "GOMP_parallel", "omp_get_thread_num"  # LLVM's and Intel's runtimes have them too
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags that proc(5) lists ninth


def entry_points() -> tuple[int, ...]:
    """The addresses of the two functions, or `NONE`."""
    if sys.platform != "linux":
        return NONE
    try:
        # After a fork, GNU's runtime would wait for ever for its parent's threads.
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        if int(fields[6]) & _FORKED_WITHOUT_EXEC:
            return NONE
        process = ctypes.CDLL(None)  # where PyTorch's own calls find them
        return tuple(ctypes.cast(process[name], ctypes.c_void_p).value or 0 for name in _FUNCTIONS)
    except (OSError, AttributeError):
        return NONE
