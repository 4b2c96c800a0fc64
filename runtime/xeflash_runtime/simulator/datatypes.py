"""SPIR-V types, laid out in memory as OpenCL lays them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from xeflash_runtime.simulator.values import Array, DType, concatenate, reinterpret, word


class Storage(IntEnum):
    UNIFORM_CONSTANT = 0
    INPUT = 1
    WORKGROUP = 4
    CROSS_WORKGROUP = 5
    FUNCTION = 7
    GENERIC = 8


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


@dataclass(frozen=True)
class Type:
    """A value is `components` of `dtype`, and takes `size` bytes of memory, padding included.

    `element` is what a vector or array holds, or what a pointer points to.
    """

    dtype: DType
    components: int
    size: int
    alignment: int
    element: "Type | None" = None
    fields: "tuple[tuple[int, Type], ...]" = ()
    storage: Storage | None = None
    is_aggregate: bool = False

    @property
    def pointee(self) -> "Type":
        if self.storage is None or self.element is None:
            raise TypeError("expected a pointer")
        return self.element

    def member(self, index: int) -> "tuple[int, Type]":
        """The byte offset and type of one part of a vector, array or struct."""
        if self.element is None:
            return self.fields[index]
        return index * self.element.size, self.element

    def filled(self, byte: int) -> Array:
        if self.dtype == bool:
            byte &= 1
        return np.full(self.components * self.dtype.itemsize, byte, "u1").view(self.dtype)[:, None]


VOID = Type(word(1), 0, 0, 1)


def scalar(dtype: DType) -> Type:
    return Type(dtype, 1, dtype.itemsize, dtype.itemsize)


def vector(element: Type, length: int) -> Type:
    size = element.size * (4 if length == 3 else length)
    return Type(element.dtype, length, size, size, element)


def array(element: Type, length: int) -> Type:
    size = element.size * length
    return Type(word(1), size, size, element.alignment, element, is_aggregate=True)


def struct(members: Sequence[Type], packed: bool) -> Type:
    fields, end, alignment = [], 0, 1
    for member in members:
        step = 1 if packed else member.alignment
        fields.append((round_up(end, step), member))
        end, alignment = round_up(end, step) + member.size, max(alignment, step)
    size = round_up(end, alignment)
    return Type(word(1), size, size, alignment, fields=tuple(fields), is_aggregate=True)


def pointer(storage: Storage, pointee: Type) -> Type:
    return Type(word(8), 1, 8, 8, pointee, storage=storage)


def assemble(composite: Type, members: Sequence[Array]) -> Array:
    """A vector, array or struct made of `members`."""
    if not composite.is_aggregate:
        return concatenate(tuple(members))
    lanes = max((member.shape[1] for member in members), default=1)
    result = np.zeros((composite.size, lanes), "u1")
    for index, member in enumerate(members):
        start, data = composite.member(index)[0], reinterpret(member, word(1))
        result[start : start + len(data)] = data
    return result
