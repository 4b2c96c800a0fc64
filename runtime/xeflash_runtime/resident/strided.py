"""NumPy's arithmetic on views, for memory that the host cannot read."""

import math
from typing import Any

import numpy as np

from xeflash_runtime.artifact import Error
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.layout import memory_at

# Any address will do that leaves room on both sides.
ORIGIN = 2**61
_ALL_MEMORY = memory_at(1, 2**62)
# A transfer costs about as much as moving this many more bytes.
_TRANSFER_BYTES = 2**15


class Ghost(np.ndarray[Any, Any]):
    """An array at a made-up address. Reading an element would end the process."""

    def __repr__(self) -> str:
        return f"Ghost({self.shape})"

    __str__ = __repr__


def ghost(
    shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], start: int
) -> HostArray:
    """An array whose element 0 lies `start` bytes after `ORIGIN`."""
    return Ghost(shape, dtype, _ALL_MEMORY.data, ORIGIN - 1 + start, strides)


def basic_index(index: object) -> tuple[Any, ...]:
    """`index` in a form that always gives a view."""
    parts = index if isinstance(index, tuple) else (index,)
    for part in parts:
        is_integer = isinstance(part, int | np.integer) and not isinstance(part, bool)
        if not (is_integer or part is None or part is ... or isinstance(part, slice)):
            raise Error(
                "a resident array is indexed by integers, slices, None and ..., "
                f"not by {type(part).__name__}"
            )
    return parts if ... in parts else (*parts, ...)


def runs(
    shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, span_bytes: int
) -> list[int] | None:
    """Where each contiguous run of a view starts, in C order, in bytes from element 0.

    None if moving all `span_bytes` that the view covers, gaps included, is quicker.
    """
    outer = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    while outer and outer[-1][1] == itemsize:
        itemsize *= outer.pop()[0]
    if (math.prod(size for size, _ in outer) - 1) * _TRANSFER_BYTES > span_bytes:
        return None
    starts = [0]
    for size, stride in outer:
        starts = [start + step * stride for start in starts for step in range(size)]
    return starts
