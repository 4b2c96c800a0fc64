"""Address arithmetic, loads and stores."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from xeflash_runtime.simulator.batch import Batch
from xeflash_runtime.simulator.datatypes import Type
from xeflash_runtime.simulator.operation import Builder, Operation, Site, no_effect
from xeflash_runtime.simulator.values import Array, reinterpret, signed, word

_ALIGNED = 2


def advance(pointer: Array, index: Array, stride: int) -> Array:
    distance = signed(index).astype("i8", copy=False) * stride
    return np.asarray(signed(pointer) + distance).view("u8")


def load(kind: Type, alignment: int, batch: Batch, pointer: Array) -> Array:
    unit = min(kind.dtype.itemsize, alignment)
    count = kind.components * kind.dtype.itemsize // unit
    return reinterpret(batch.memory.load(pointer, unit, count, alignment, batch.mask), kind.dtype)


def store(alignment: int, batch: Batch, pointer: Array, value: Array) -> None:
    words = reinterpret(value, word(min(value.itemsize, alignment)))
    batch.memory.store(pointer, words, alignment, batch.mask)


def _alignment(kind: Type, memory_operands: Sequence[int]) -> int:
    if not memory_operands or not memory_operands[0] & _ALIGNED:
        return kind.alignment
    if memory_operands[1].bit_count() != 1:
        raise ValueError("an alignment must be a power of two")
    return memory_operands[1]


def _load(site: Site) -> Operation:
    alignment = _alignment(site.type, site.operands[1:])
    return Operation(partial(load, site.type, alignment), site.operands[:1])


def _store(site: Site) -> Operation:
    alignment = _alignment(site.type_of(1), site.operands[2:])
    return Operation(partial(store, alignment), site.operands[:2])


def _variable(site: Site) -> Operation:
    if not site.operands[1:]:
        return no_effect(site)
    return Operation(partial(store, 1), (site.result, site.operands[1]))


def _copy(site: Site, size: int) -> Operation:
    def run(batch: Batch, target: Array, source: Array) -> None:
        store(1, batch, target, batch.memory.load(source, 1, size, 1, batch.mask))

    return Operation(run, site.operands[:2])


def _access_chain(site: Site, steps_over_pointee: bool) -> Operation:
    part, offset, indices, strides = site.type_of(0).pointee, 0, [], []
    for position, index in enumerate(site.operands[1:], 1):
        if position > 1 or not steps_over_pointee:
            start, inner = part.member(site.constant(position) if part.fields else 0)
            offset, is_field, part = offset + start, bool(part.fields), inner
            if is_field:
                continue
        if site.module.integers.get(index) != 0:
            indices.append(index)
            strides.append(part.size)

    def run(batch: Batch, pointer: Array, *values: Array) -> Array:
        for value, stride in zip(values, strides, strict=True):
            pointer = advance(pointer, value, stride)
        return pointer + offset if offset else pointer

    return Operation(run, (site.operands[0], *indices))


BUILDERS: dict[str, Builder] = {
    "OpVariable": _variable,
    "OpLoad": _load,
    "OpStore": _store,
    "OpCopyMemory": lambda site: _copy(site, site.type_of(0).pointee.size),
    "OpCopyMemorySized": lambda site: _copy(site, site.constant(2)),
    **dict.fromkeys(
        ("OpAccessChain", "OpInBoundsAccessChain"), partial(_access_chain, steps_over_pointee=False)
    ),
    **dict.fromkeys(
        ("OpPtrAccessChain", "OpInBoundsPtrAccessChain"),
        partial(_access_chain, steps_over_pointee=True),
    ),
}
