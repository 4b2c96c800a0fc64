"""The arrays of 64-bit words that Python hands to the native pool."""

from enum import IntEnum

# Kernels may use 1 MB, and the C library and signal handlers need some more.
STACK_BYTES = 2 * 2**20
MAX_THREADS = 4096
NOT_A_BUFFER = -1
# A launch that has never run is shared: planning it took longer than waking a worker does.
UNKNOWN_COST = 2**40
# A set of CPUs, as Linux's C library has it: a bit for each of 1,024.
MASK_WORDS = 16
# NumPy's ABI puts the address of an array's elements in the word after its object header.
ARRAY_DATA = object.__basicsize__ // 8


class Call(IntEnum):
    """After the addresses of its launches comes the `id` of each buffer, a NumPy array."""

    LAUNCH_COUNT = 0
    LAUNCHES = 1


class Launch(IntEnum):
    """Each parameter is two words: a buffer's index or `NOT_A_BUFFER`, and an integer.

    The pool updates `COST`, the nanoseconds that one thread would need.
    """

    KERNEL = 0
    GROUPS = 1
    COST = 2
    PARAMETER_COUNT = 3
    PARAMETERS = 4


class Settings(IntEnum):
    """What the pool starts with. Both fields are for Linux: see `placement.py`."""

    FOLLOWS_MAIN = 0
    CPUS = 1
    WORDS = 1 + MASK_WORDS
