"""2D block loads, stores and prefetches, after SPV_INTEL_2d_block_io."""

from enum import Enum
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from xeflash_runtime.simulator.batch import Batch
from xeflash_runtime.simulator.datatypes import Storage
from xeflash_runtime.simulator.errors import Fault, forbid
from xeflash_runtime.simulator.operation import Builder, Operation, Site
from xeflash_runtime.simulator.values import Array, signed, word

_SUBGROUP_SIZE = 16
_BASE_ALIGNMENT = 64
_LARGEST_EXTENT = 1 << 24
_NO_ELEMENT = -1


class Kind(Enum):
    LOAD = "Load"
    TRANSFORM = "LoadTransform"
    TRANSPOSE = "LoadTranspose"
    PREFETCH = "Prefetch"
    STORE = "Store"


class Shape(NamedTuple):
    """`blocks` side by side, each `width` elements by `height` rows as they lie in memory."""

    element_size: int
    width: int
    height: int
    blocks: int


_ANY_HEIGHT = (1, 2, 4, 8, 16, 32)
_PLAIN_READS = {
    *product([1], [32], _ANY_HEIGHT, [1, 2]),
    *product([1], [16], [8, 16, 32], [4]),
    *product([2], [16], _ANY_HEIGHT, [1, 2]),
    *product([4], [8], _ANY_HEIGHT, [1, 2]),
    *product([4], [16], _ANY_HEIGHT, [1]),
}

# From cl_intel_subgroup_2d_block_io.
_LEGAL_SHAPES = {
    Kind.LOAD: _PLAIN_READS,
    Kind.PREFETCH: {*_PLAIN_READS, *product([1], [16], [32], [1, 2])},
    Kind.TRANSFORM: {*product([1], [16], [32], [1, 2, 4]), *product([2], [16], [16, 32], [1, 2])},
    Kind.TRANSPOSE: {*product([4], [8], [16, 32], [1])},
    Kind.STORE: {
        *product([1], [32], [1, 2, 4, 8], [1]),
        *product([1, 2, 4], [16], [1, 2, 4, 8], [1]),
    },
}


def layout(kind: Kind, shape: Shape, lanes: int) -> Array:
    """Which element each lane holds at each place in its private memory.

    Elements are numbered along the rows of all the blocks together. Four lanes share a plain load
    of two rows of eight like this, a column to a lane:

        0  2  4  6
        1  3  5  7
        8 10 12 14
        9 11 13 15
    """
    numbers = np.arange(shape.height * shape.blocks * shape.width).reshape(shape.height, -1)
    pieces = []
    for block in np.split(numbers, shape.blocks, axis=1):
        if kind is Kind.TRANSPOSE:
            block = block.T
        rows_per_word = 4 // shape.element_size if kind is Kind.TRANSFORM else 1
        per_lane = rows_per_word * max(1, block.shape[1] // lanes)
        stream = block.reshape(-1, rows_per_word, block.shape[1]).swapaxes(1, 2).ravel()
        stream = np.append(stream, np.full(-len(stream) % (lanes * per_lane), _NO_ELEMENT))
        pieces.append(stream.reshape(-1, lanes, per_lane).swapaxes(1, 2).reshape(-1, lanes))
    return np.concatenate(pieces)


class _Surface(NamedTuple):
    """The operands of each running subgroup, as arrays of shape (subgroups, 1)."""

    base: Array
    width: Array
    height: Array
    pitch: Array
    x: Array
    y: Array


def _checked_surface(batch: Batch, element_size: int, operands: tuple[Array, ...]) -> _Surface:
    batch.require_full_subgroups()
    names = ("the base address", "the width", "the height", "the pitch", "the coordinate")
    leaders = batch.mask.lanes[::_SUBGROUP_SIZE, None]
    surface = _Surface(
        *(
            component[leaders // _SUBGROUP_SIZE].astype("i8")
            for name, operand in zip(names, operands, strict=True)
            for component in signed(batch.uniform(operand, name, _SUBGROUP_SIZE))
        )
    )
    base, width, height, pitch, x, _ = surface
    excess, per_dword = base % _BASE_ALIGNMENT, 4 // element_size
    for broken, rule, number in [
        (excess != 0, "the base address must be 64-byte aligned, but is off by {}", excess),
        (
            (width < 64) | (width > _LARGEST_EXTENT),
            "the width must be 64 to 2^24 bytes, not {}",
            width,
        ),
        (width % 4 != 0, "the width must be a multiple of 4 bytes, not {}", width),
        ((height < 1) | (height > _LARGEST_EXTENT), "the height must be 1 to 2^24, not {}", height),
        (pitch < width, "the pitch must be at least the width, not {}", pitch),
        (pitch % 16 != 0, "the pitch must be a multiple of 16 bytes, not {}", pitch),
        (x % per_dword != 0, f"x must be a multiple of {per_dword} elements, not {{}}", x),
    ]:
        forbid(broken, leaders, rule, number)
    return surface


class _Transfer:
    """One instruction's movement between the surface and private memory."""

    def __init__(self, kind: Kind, shape: Shape) -> None:
        self._unit = shape.element_size

        numbers = layout(kind, shape, _SUBGROUP_SIZE)[:, None, :]
        self._rows, columns = np.divmod(numbers, shape.blocks * shape.width)
        self._bytes, self._exists = columns * self._unit, numbers != _NO_ELEMENT
        self._last_row, self._last_byte = int(self._rows.max()), int(self._bytes.max())

    def load(self, batch: Batch, destination: Array, *operands: Array) -> None:
        addresses, inside, lanes = self._locate(batch, operands)
        words = np.zeros(addresses.shape, word(self._unit))
        words[inside] = batch.memory.gather(addresses[inside], self._unit, lanes, self._unit)
        if not self._exists.all():
            words = np.where(self._exists, words, np.iinfo(words.dtype).max)
        words = batch.mask.spread(words.reshape(len(words), -1))
        batch.memory.store(destination, words, self._unit, batch.mask)

    def store(self, batch: Batch, source: Array, *operands: Array) -> None:
        addresses, inside, lanes = self._locate(batch, operands)
        words = batch.memory.load(source, self._unit, len(addresses), self._unit, batch.mask)
        words = batch.mask.pick(words).reshape(addresses.shape)
        batch.memory.scatter(addresses[inside], words[inside], lanes, self._unit)

    def _locate(
        self, batch: Batch, operands: tuple[Array, ...]
    ) -> tuple[Array, Array | slice, Array]:
        """Addresses by (place, subgroup, lane), those within the surface, and their lanes."""
        base, width, height, pitch, x, y = _checked_surface(batch, self._unit, operands)
        left, lanes = x * self._unit, batch.mask.lanes.reshape(-1, _SUBGROUP_SIZE)
        addresses = base + y * pitch + left + self._rows * pitch + self._bytes
        fits = (left >= 0) & (y >= 0) & (left + self._last_byte < width)
        if (fits & (y + self._last_row < height)).all() and self._exists.all():
            return addresses, slice(None), lanes
        rows, columns = y + self._rows, left + self._bytes
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width) & self._exists
        return addresses, inside, np.broadcast_to(lanes, inside.shape)[inside]


def _prefetch(element_size: int, batch: Batch, *operands: Array) -> None:
    _checked_surface(batch, element_size, operands)


def _build(kind: Kind, site: Site) -> Operation:
    shape = Shape(*map(site.constant, range(4)))
    if shape not in _LEGAL_SHAPES[kind]:
        raise Fault(
            f"illegal block shape: element size {shape.element_size}, width {shape.width}, "
            f"height {shape.height}, count {shape.blocks}"
        )
    if site.subgroup_size != _SUBGROUP_SIZE:
        raise Fault(f"the subgroup size must be {_SUBGROUP_SIZE}, not {site.subgroup_size}")
    operands = site.operands[4:]
    private, surface = (
        (operands[:1], operands[1:]) if kind is Kind.STORE else (operands[5:], operands[:5])
    )
    base, *extents = (site.module.type_of[each] for each in surface)
    if base.storage != Storage.CROSS_WORKGROUP or any(each.dtype != "u4" for each in extents):
        raise ValueError("a surface is a global pointer and 32-bit integers")
    if kind is Kind.PREFETCH:
        return Operation(partial(_prefetch, shape.element_size), surface)
    if site.module.type_of[private[0]].storage != Storage.FUNCTION:
        raise ValueError("a block moves through a pointer to Function storage")
    transfer = _Transfer(kind, shape)
    return Operation(transfer.store if kind is Kind.STORE else transfer.load, (*private, *surface))


BUILDERS: dict[str, Builder] = {
    f"OpSubgroup2DBlock{kind.value}INTEL": partial(_build, kind) for kind in Kind
}
