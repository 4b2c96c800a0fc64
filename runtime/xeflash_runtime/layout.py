"""Where an array's elements lie in a buffer, and host memory seen as bytes."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xeflash_runtime.artifact import ALIGNMENT, Error
from xeflash_runtime.dtypes import HostArray

Bytes: TypeAlias = NDArray[np.uint8]

_AddressSpace: Any = ctypes.c_char * 2**62
_word_at = ctypes.c_size_t.from_address
_OBJECT_HEADER_BYTES = object.__basicsize__


@dataclass(frozen=True)
class Layout:
    """Element `i` is `offset + sum(i * strides)` elements into a buffer of `nbytes`.

    `a[::-1, :2]` of a 3 by 4 f32 array has strides (-4, 1), offset 8 and 40 bytes. The buffer
    starts at `a[0, 0]`, the lowest address that the view touches.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    offset: int
    misalignment: int
    nbytes: int

    @classmethod
    def contiguous(cls, shape: tuple[int, ...], itemsize: int) -> Self:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(shape, strides, itemsize, 0, 0, math.prod(shape) * itemsize)

    @classmethod
    def of(cls, array: HostArray) -> Self:
        """`array` with its own strides, in the smallest aligned buffer that holds it."""
        shape, itemsize = array.shape, array.itemsize
        contiguous = cls.contiguous(shape, itemsize)
        if array.size == 0:
            return contiguous
        strides = tuple(
            stride // itemsize if size > 1 else default
            for size, stride, default in zip(shape, array.strides, contiguous.strides, strict=True)
        )
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        offset = -sum(reach for reach in reaches if reach < 0)
        nbytes = (sum(map(abs, reaches)) + 1) * itemsize
        return cls(shape, strides, itemsize, offset, offset * itemsize % ALIGNMENT, nbytes)

    def quantities(self, name: str) -> dict[str, int]:
        """What formulas can ask about an array called `name`."""
        values = {f"{name}.offset": self.offset, f"{name}.misalignment": self.misalignment}
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            values[f"{name}.size{axis}"] = size
            values[f"{name}.stride{axis}"] = stride
        return values


def address(array: HostArray) -> int:
    """`array.ctypes.data`, ten times as fast. NumPy's ABI puts it first after the object header."""
    return _word_at(id(array) + _OBJECT_HEADER_BYTES).value


def span(array: HostArray, layout: Layout) -> Bytes:
    """The memory that `array` covers, gaps included. It does not keep `array` alive."""
    start = address(array) - layout.offset * layout.itemsize
    return np.frombuffer(_AddressSpace.from_address(start), np.uint8, layout.nbytes)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    nbytes = math.prod(shape) * dtype.itemsize
    try:
        padded = np.empty(nbytes + ALIGNMENT, np.uint8)
        start = -address(padded) % ALIGNMENT
        # The memoryview ends the chain of bases, so the result counts as a whole array.
        return np.frombuffer(padded.data[start : start + nbytes], dtype).reshape(shape)
    except (MemoryError, ValueError):
        raise Error(f"cannot allocate {nbytes:,} bytes for an array of shape {shape}") from None


def aligned_bytes(nbytes: int) -> Bytes:
    return aligned_empty((nbytes,), np.dtype(np.uint8))


def aligned_copy(array: HostArray) -> HostArray:
    """A C-contiguous copy in this machine's byte order."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    copy = aligned_empty(array.shape, dtype)
    copy[...] = array
    return copy
