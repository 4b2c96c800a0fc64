"""Taking vectors, arrays and structs apart, and putting them together."""

from collections.abc import Sequence

import numpy as np

from xeflash_runtime.simulator.batch import Batch
from xeflash_runtime.simulator.datatypes import Type, assemble
from xeflash_runtime.simulator.operation import Builder, Operation, Site
from xeflash_runtime.simulator.values import POISON, Array, concatenate, reinterpret, widen

_UNDEFINED_COMPONENT = 0xFFFFFFFF


def _rows(composite: Type, indices: Sequence[int]) -> slice:
    """The rows of a `composite` value that hold the part at `indices`."""
    start, part = 0, composite
    for index in indices:
        offset, part = part.member(index)
        start += offset
    end, row = start + part.components * part.dtype.itemsize, composite.dtype.itemsize
    if end > composite.components * row:
        raise IndexError(f"there is no part at {indices}")
    return slice(start // row, end // row)


def _extract(site: Site) -> Operation:
    rows, dtype = _rows(site.type_of(0), site.operands[1:]), site.type.dtype
    return Operation(lambda _, whole: reinterpret(whole[rows], dtype), site.operands[:1])


def _insert(site: Site) -> Operation:
    rows = _rows(site.type, site.operands[2:])

    def run(batch: Batch, part: Array, whole: Array) -> Array:
        result = np.empty((len(whole), max(part.shape[1], whole.shape[1])), whole.dtype)
        result[:] = whole
        result[rows] = reinterpret(part, whole.dtype)
        return result

    return Operation(run, site.operands[:2])


def _construct(site: Site) -> Operation:
    composite = site.type
    return Operation(lambda _, *members: assemble(composite, members), site.operands)


def _shuffle(site: Site) -> Operation:
    first, second = site.type_of(0).components, site.type_of(1).components
    rows = [first + second if row == _UNDEFINED_COMPONENT else row for row in site.operands[2:]]
    if max(rows) < first:
        return Operation(lambda _, vector: vector.take(rows, axis=0), site.operands[:1])
    poison = site.type.filled(POISON)[:1]
    return Operation(
        lambda _, *vectors: concatenate((*vectors, poison)).take(rows, axis=0), site.operands[:2]
    )


def _require_component(batch: Batch, vector: Array, index: Array) -> None:
    batch.forbid(index >= len(vector), f"a vector of {len(vector)} has no component {{}}", index)


def _extract_dynamic(batch: Batch, vector: Array, index: Array) -> Array:
    _require_component(batch, vector, index)
    lanes = max(vector.shape[1], index.shape[1])
    return np.take_along_axis(widen(vector, lanes), (index % len(vector)).astype(np.intp), axis=0)


def _insert_dynamic(batch: Batch, vector: Array, component: Array, index: Array) -> Array:
    _require_component(batch, vector, index)
    return np.where(np.arange(len(vector))[:, None] == index, component, vector)


BUILDERS: dict[str, Builder] = {
    "OpCompositeExtract": _extract,
    "OpCompositeInsert": _insert,
    "OpCompositeConstruct": _construct,
    "OpVectorShuffle": _shuffle,
    "OpVectorExtractDynamic": lambda site: Operation(_extract_dynamic, site.operands),
    "OpVectorInsertDynamic": lambda site: Operation(_insert_dynamic, site.operands),
}
