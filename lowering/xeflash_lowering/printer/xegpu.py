"""2D block instructions and matrix instructions in the xegpu dialect.

One operation stands for all the instructions that cover its tile. In its layout, `inst_data` is
the shape of one instruction, `lane_layout` is how the lanes lie over that, and `lane_data` is what
one lane holds in one register. A block's shape is in memory order, in the tensor's own elements,
with the blocks of a multi-block load side by side.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..ir.dtypes import DType
from ..ir.expr import ONE, ZERO, Axis, Expr, Load, Tensor
from ..ir.index import margin, product, static
from ..ir.kernel import Block, Contraction
from ..ir.program import Store, Window
from ..ir.scalar import conjuncts, op
from . import boxes
from .tensors import part_type
from .text import Value, commas, types
from .vectors import Vector, VectorBlock, tile_type

Pair = tuple[int, int]

BLOCK_LANES = 16  # 2D block instructions exist only for this subgroup size


def _layout(instruction: Pair, lanes: Pair, data: Pair = (1, 1), order: str = "") -> str:
    parts = f"inst_data = {[*instruction]}, lane_layout = {[*lanes]}, lane_data = {[*data]}"
    return f"#xegpu.layout<{parts}{order}>"


def _block_layout(block: Block, dtype: DType) -> str:
    packed = block.bytes // dtype.bytes
    shape = block.height, block.width * block.count * packed
    if block.kind == "transpose":
        return _layout(shape, (BLOCK_LANES, 1), (1, packed), ", order = [0, 1]")
    if block.kind == "transform":
        return _layout(shape, (1, BLOCK_LANES), (4 // dtype.bytes, 1))
    across = min(block.width, BLOCK_LANES)
    return _layout(shape, (BLOCK_LANES // across, across), (1, packed))


def dpas(
    lines: VectorBlock,
    parts: Contraction,
    axes: Sequence[Axis],
    columns: Axis | None,
    matrix: tuple[int, int, int],
) -> Vector:
    assert columns is not None
    (rows,), (m, n, k) = (axis for axis in axes if axis is not columns), matrix
    left, right = sorted((parts.left, parts.right), key=lambda load: columns in load.varies)
    a, b = lines.over(left, (rows, parts.axis)), lines.over(right, (parts.axis, columns))
    total, across = lines.over(parts.accumulator, (rows, columns)), min(n, k)
    layouts = {
        "layout_a": _layout((m, k), (n // across, across), (1, k // across)),
        "layout_b": _layout((k, n), (1, n), (4 // right.dtype.bytes, 1)),
        "layout_cd": _layout((m, n), (1, n)),
    }
    attributes = ",\n".join(f"  {name} = {layout}" for name, layout in layouts.items())
    text = f"{a}, {b}, {total} {{\n{attributes}\n}} : {types([a, b, total])} -> {total.type}"
    return Vector(lines.emit(f"xegpu.dpas {text}", total.type, "product"), (rows, columns))


class BlockAccess:
    """A descriptor of the plane that a tile lies in. The plane ends where the mask cuts it."""

    def __init__(
        self, lines: VectorBlock, access: Load | Store, axes: Sequence[Axis], block: Block
    ) -> None:
        tensor, box = access.tensor, boxes.strided(access.indices, axes)
        assert box and len(box.kept) == 2, f"{access} is not a block"
        along = [d for d, axis in enumerate(box.axes) if axis is not None]
        plane = _plane(lines, tensor, box, _limits(access, along, axes))
        self.lines, self.axes = lines, tuple(box.kept)
        self.vector = tile_type(tensor.dtype, self.axes)
        layout = _block_layout(block, tensor.dtype)
        self.type = f"!xegpu.tensor_desc<{str(self.vector)[len('vector<') : -1]}, {layout}>"
        text = f"xegpu.create_nd_tdesc {plane} : {plane.type} -> {self.type}"
        descriptor = lines.emit(text, self.vector, "descriptor")
        offsets = lines.mixed(box.window.offsets[d] for d in along)
        self.place = f"{descriptor}[{offsets}] <{{layout = {layout}}}>"

    def load(self, hint: str) -> Vector:
        text = f"xegpu.load_nd {self.place} : {self.type} -> {self.vector}"
        return Vector(self.lines.emit(text, self.vector, hint), self.axes)

    def prefetch(self) -> None:
        self.lines.add(f"xegpu.prefetch_nd {self.place} : {self.type}")

    def store(self, x: Expr) -> None:
        value = self.lines.over(x, self.axes)
        self.lines.add(f"xegpu.store_nd {value}, {self.place} : {value.type}, {self.type}")


def _limits(access: Load | Store, along: Sequence[int], axes: Sequence[Axis]) -> dict[int, Expr]:
    limits = {d: access.tensor.shape[d] for d in along}
    for slack in (x for x in map(margin, conjuncts(access.mask)) if x is not None):
        for d in along:
            limit = access.indices[d] + 1 + slack
            if limit.varies.isdisjoint(axes):
                limits[d] = op("min", limits[d], limit)
    return limits


def _plane(lines: VectorBlock, tensor: Tensor, box: boxes.Box, sizes: dict[int, Expr]) -> Value:
    memory, dimensions = lines.tensors[tensor], range(len(tensor.shape))
    offsets = tuple(ZERO if d in sizes else box.window.offsets[d] for d in dimensions)
    extents = tuple(sizes.get(d, ONE) for d in dimensions)
    if extents == tensor.shape and len(extents) == 2:
        return memory
    window = Window(offsets, extents, (ONE,) * len(extents), box.window.dropped)
    steps = [product(tensor.shape[d + 1 :]) for d in dimensions]
    start = static(sum((x * step for x, step in zip(offsets, steps, strict=True)), start=ZERO))
    known = None not in map(static, offsets) and start is not None
    strides = commas(static(steps[d]) or "?" for d in sizes)
    suffix = f", strided<[{strides}], offset: {start if known else '?'}>"
    type_ = replace(part_type(memory, window), suffix=suffix)
    text = f"memref.subview {memory}{lines.window(window)} : {memory.type} to {type_}"
    return lines.emit(text, type_, "plane")
