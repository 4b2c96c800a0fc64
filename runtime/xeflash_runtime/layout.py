"""Where an array's elements lie in a buffer, and host memory seen as bytes."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xeflash_runtime.artifact import ALIGNMENT
from xeflash_runtime.dtypes import HostArray

Bytes: TypeAlias = NDArray[np.uint8]

_AddressSpace: Any = ctypes.c_char * 2**62
_word_at = ctypes.c_size_t.from_address
_OBJECT_HEADER_BYTES = object.__basicsize__


class Strided(Protocol):
    """An array wherever it lives. Strides are in bytes."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...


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
    def of(cls, array: Strided) -> Self:
        """`array` with its own strides, in the smallest aligned buffer that holds it."""
        shape, itemsize = array.shape, array.itemsize
        contiguous = cls.contiguous(shape, itemsize)
        if 0 in shape:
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
    """`array.ctypes.data` without its cost. NumPy's ABI puts it right after the object header."""
    return _word_at(id(array) + _OBJECT_HEADER_BYTES).value


def memory_at(start: int, nbytes: int) -> Bytes:
    """Bytes that something else keeps alive."""
    return np.frombuffer(_AddressSpace.from_address(start), np.uint8, nbytes)


def span(array: HostArray, layout: Layout) -> Bytes:
    """The memory that `array` covers, gaps included. It does not keep `array` alive."""
    return memory_at(address(array) - layout.offset * layout.itemsize, layout.nbytes)


def overlaps_itself(array: Strided) -> bool:
    """Whether two elements may share an address."""
    extent = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < extent:
            return 0 not in array.shape
        extent += (size - 1) * stride
    return False
