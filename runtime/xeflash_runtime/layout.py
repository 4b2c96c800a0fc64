"""Where an array's elements lie in a buffer, and host memory seen as bytes."""

import ctypes
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xeflash_runtime.artifact import ALIGNMENT
from xeflash_runtime.dtypes import HostArray

Bytes: TypeAlias = NDArray[np.uint8]

_AddressSpace: Any = ctypes.c_char * 2**62
# `ADDRESSES[id(array) >> 3]` is the address of an array's elements, read three times as quickly as
# through ctypes. NumPy's ABI keeps that address in the word after the object header, and this is
# all of memory as 8-byte words, shifted by one such header.
ADDRESSES = memoryview(_AddressSpace.from_address(object.__basicsize__)).cast("B").cast("Q")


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


@dataclass(slots=True)
class Layout:
    """Element `i` is `offset + sum(i * strides)` elements into a buffer of `nbytes`.

    `a[::-1, :2]` of a 3 by 4 f32 array has strides (-4, 1), offset 8 and 40 bytes. The buffer
    starts at `a[0, 0]`, the lowest address that the view touches. Layouts are shared, and
    must not be changed; freezing them would make each several times slower to build.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    offset: int
    misalignment: int
    nbytes: int

    @staticmethod
    @lru_cache
    def contiguous(shape: tuple[int, ...], itemsize: int) -> "Layout":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Layout(shape, strides, itemsize, 0, 0, math.prod(shape) * itemsize)

    @staticmethod
    def of(array: Strided) -> "Layout":
        """`array` with its own strides, in the smallest aligned buffer that holds it."""
        return smallest(array.shape, array.strides, array.itemsize)

    def placed(self, offset: int, misalignment: int, nbytes: int) -> "Layout":
        """The same view in another buffer."""
        return Layout(self.shape, self.strides, self.itemsize, offset, misalignment, nbytes)

    def misaligned_by(self, position: int) -> "Layout":
        """A layout from `of`, moved so that element 0 is `position` bytes past an aligned address.

        The buffer still starts at an aligned address, so it grows at its front.
        """
        lead = (position - self.misalignment) % ALIGNMENT
        return self.placed(self.offset + lead // self.itemsize, position, lead + self.nbytes)


@lru_cache
def smallest(
    shape: tuple[int, ...],
    byte_strides: tuple[int, ...],
    itemsize: int,
    misalignment: int | None = None,
) -> Layout:
    """As `Layout.of`. With the `misalignment` of element 0, the buffer need not be aligned."""
    if 0 in shape:
        return Layout.contiguous(shape, itemsize)
    strides = list(byte_strides)
    below, above, inner_elements = 0, 0, 1  # the view reaches so far on each side of element 0
    axis = len(shape)
    while axis:
        axis -= 1
        size = shape[axis]
        if size == 1:
            strides[axis] = inner_elements
            continue
        stride = strides[axis] = strides[axis] // itemsize
        inner_elements *= size
        if stride < 0:
            below -= (size - 1) * stride
        else:
            above += (size - 1) * stride
    if misalignment is None:
        misalignment = below * itemsize % ALIGNMENT
    nbytes = (below + above + 1) * itemsize
    return Layout(shape, tuple(strides), itemsize, below, misalignment, nbytes)


def address(array: HostArray) -> int:
    """`array.ctypes.data` without its cost. What every call runs indexes `ADDRESSES` itself."""
    return ADDRESSES[id(array) >> 3]


def memory_at(start: int, nbytes: int) -> Bytes:
    """Bytes that something else keeps alive."""
    return np.frombuffer(_AddressSpace.from_address(start), np.uint8, nbytes)


def span(array: HostArray, layout: Layout) -> Bytes:
    """The memory that `array` covers, gaps included. It does not keep `array` alive."""
    return memory_at(address(array) - layout.offset * layout.itemsize, layout.nbytes)


def overlaps_itself(array: Strided) -> bool:
    """Whether two elements may share an address."""
    return _overlaps_itself(array.shape, array.strides, array.itemsize)


@lru_cache
def _overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...], extent: int) -> bool:
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride < extent:
            return 0 not in shape
        extent += (size - 1) * stride
    return False
