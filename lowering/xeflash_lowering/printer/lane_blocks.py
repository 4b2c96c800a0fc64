"""2D block instructions and matrix instructions, as XeGPU's lane-level operations.

XeVM takes no vector of more than 16 elements, so a block that is larger is printed as several.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from ..codegen.memory import contiguous
from ..codegen.regions import region
from ..ir.dtypes import I32, I64, INDEX
from ..ir.expr import ZERO, Axis, Expr, Load, as_index
from ..ir.index import fixed, static
from ..ir.kernel import Block, Contraction
from ..ir.program import Store
from ..ir.rewrite import substitute
from ..ir.surface import LINE, Surface, surface
from . import arithmetic
from .lanes import LANE, LANES, Corner, LaneBlock, Pieces, row_axis
from .text import Type, Value, commas, types

_DEPTH = 16  # of a DPAS on 16-bit operands
_TRANSPOSED = " <{transpose = array<i64: 1, 0>}>"


def dpas(lines: LaneBlock, parts: Contraction, result: Pieces) -> Iterator[Value]:
    """Each piece of the result."""
    rows, depth = row_axis(result.height), row_axis(_DEPTH)
    for corner in result.corners():
        total = lines.over(result.at(corner, parts.accumulator), [rows])
        for step in range(0, fixed(parts.axis.extent), _DEPTH):
            left = substitute(result.at(corner, parts.left), {parts.axis: LANE + step})
            right = substitute(result.at(corner, parts.right), {parts.axis: depth + step})
            a, b = lines.over(left, [rows]), lines.over(right, [depth])
            text = f"xegpu.dpas {a}, {b}, {total} : {types([a, b, total])} -> {total.type}"
            total = lines.emit(text, total.type, "product")
        yield total


def block_access(
    lines: LaneBlock, access: Load | Store, axes: tuple[Axis, ...], block: Block | None
) -> "BlockAccess | None":
    """None unless any contiguous, aligned memref of this shape allows block instructions."""
    box = surface(access.tensor, access.indices, access.mask, axes) if block else None
    if block is None or box is None or box.down is None:
        return None
    size, strides = box.tensor.dtype.bytes, contiguous(box.tensor)
    pitch, width = (static(x * size) for x in (strides[box.dimension], box.tensor.shape[-1]))
    if size not in (2, 4) or not pitch or pitch % 16 or not width or width < LINE or width % 4:
        return None
    steps = (step * size for step, x in zip(strides, box.corner, strict=True) if x is not ZERO)
    if any(step % math.gcd(pitch, LINE) is not ZERO for step in steps):
        return None
    return BlockAccess(lines, box, axes, replace(block, stacked=()))


class BlockAccess:
    """The surface that a tile lies in. Its `element` is i32 where a block moves pairs of halves."""

    def __init__(
        self, lines: LaneBlock, box: Surface, axes: tuple[Axis, ...], block: Block
    ) -> None:
        self.lines, self.box, self.axes, self.block = lines, box, axes, block
        self.dtype, strides = box.tensor.dtype, contiguous(box.tensor)
        self.element = self.dtype if block.bytes == self.dtype.bytes else I32
        self.packing = block.bytes // self.dtype.bytes
        self.region = region(box, block, strides, ZERO)
        corner = sum((x * step for x, step in zip(box.corner, strides, strict=True)), start=ZERO)
        memory = lines.tensors[box.tensor]
        text = f"memref.extract_aligned_pointer_as_index {memory} : {memory.type} -> index"
        offset = lines.scalar((corner - self.region.back) * self.dtype.bytes)
        address = arithmetic.apply(lines, "add", lines.emit(text, Type(INDEX), "start"), offset)
        self.base = arithmetic.convert(lines, "cast", address, I64)
        # Given a constant coordinate, Intel's compiler may reuse an address register that an
        # earlier block has changed. So each starts from a zero that it cannot see through.
        zero = arithmetic.apply(lines, "and", address, lines.scalar(as_index(LINE - 1)))
        origin = map(lines.scalar, (self.region.y, self.region.x))
        self.origin = [arithmetic.apply(lines, "add", each, zero) for each in origin]

    def _descriptor(self, height: int, width: int, count: int = 1) -> Value:
        at, size = self.region, self.block.bytes
        several = f", #xegpu.block_tdesc_attr<array_length = {count} : i64>" if count > 1 else ""
        type_ = Type(self.element, "!xegpu.tensor_desc", (height, width), several)
        shape = self.lines.mixed([at.height, at.width // size])
        text = f"{self.base}, shape : [{shape}], strides : [{fixed(at.pitch) // size}, 1]"
        return self.lines.emit(f"xegpu.create_nd_tdesc {text} : i64 -> {type_}", type_, "surface")

    def _place(self, descriptor: Value, corner: Corner) -> str:
        x, y = (corner[self.axes.index(axis)] for axis in (self.box.across, self.box.down))
        offsets = (
            arithmetic.apply(self.lines, "add", start, self.lines.scalar(as_index(by)))
            if by
            else start
            for start, by in zip(self.origin, (y, x // self.packing), strict=True)
        )
        return f"{descriptor}[{commas(offsets)}]"

    def load(self, lanes: Axis | None, hint: str) -> Pieces:
        pieces, attribute = Pieces.of(self.axes, lanes), ""
        height, width = pieces.height, LANES
        if self.block.kind == "transform":
            height, attribute = _DEPTH, " <{packed}>"
            pieces = replace(pieces, height=_DEPTH)
        elif self.block.kind == "transpose":
            height, width = LANES, self.block.width
            pieces, attribute = replace(pieces, height=width * self.packing), _TRANSPOSED
        descriptor = self._descriptor(height, width)
        loaded = Type(self.element, "vector", (pieces.height // self.packing,))

        def piece(corner: Corner) -> Value:
            place = self._place(descriptor, corner)
            text = f"xegpu.load_nd {place}{attribute} : {descriptor.type} -> {loaded}"
            value = self.lines.emit(text, loaded, hint)
            if self.packing > 1:
                halves = Type(self.dtype, "vector", (pieces.height,))
                value = self.lines.emit(
                    f"vector.bitcast {value} : {loaded} to {halves}", halves, hint
                )
            return value if pieces.along else self.lines.extract(value, 0)

        return pieces.filled(map(piece, pieces.corners()))

    def store(self, x: Expr, pieces: Pieces) -> None:
        descriptor = self._descriptor(pieces.height, LANES)
        for corner in pieces.corners():
            value = self.lines.over(pieces.at(corner, x), [row_axis(pieces.height)])
            place = self._place(descriptor, corner)
            self.lines.add(f"xegpu.store_nd {value}, {place} : {value.type}, {descriptor.type}")

    def prefetch(self) -> None:
        block, box = self.block, self.box
        descriptor = self._descriptor(block.height, block.width, block.count)
        steps = {box.down: block.height, box.across: block.width * block.count * self.packing}
        ranges = (range(0, fixed(axis.extent), steps[axis]) for axis in self.axes)
        for corner in itertools.product(*ranges):
            place = self._place(descriptor, corner)
            self.lines.add(f"xegpu.prefetch_nd {place} : {descriptor.type}")
