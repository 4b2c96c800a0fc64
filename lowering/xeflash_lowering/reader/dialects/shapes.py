"""Reshapes and slices, which tensors and memrefs have in common."""

from collections.abc import Sequence

from ...errors import CompileError
from ...ir.dtypes import INDEX
from ...ir.expr import ZERO, Expr, Tensor, as_index
from ...ir.index import product, static
from ...ir.program import Window
from ...ir.scalar import cast, equal
from ..access import extract, insert, reshape, stays_inside, tensor_of
from ..builder import Builder, Meaning, converts
from ..text.syntax import Node, Type, Value
from ..views import View


def reshaped(builder: Builder, source: Tensor | View, shape: Sequence[Expr]) -> Tensor | View:
    message = f"cannot reshape {list(source.shape)} to {list(shape)}"
    builder.require(equal(product(source.shape), product(shape)), message)
    if isinstance(source, Tensor):
        return reshape(builder, source, shape)
    return View(source.origin, source.dtype, tuple(shape), source)


def _groups(node: Node, rank: int) -> list[list[int]]:
    groups: list[list[int]] = node.items("reassociation", list)
    if groups and (not all(groups) or [d for group in groups for d in group] != [*range(rank)]):
        raise CompileError(f"the groups {groups} must list the {rank} dimensions in order")
    return [[int(d) for d in group] for group in groups]


@converts("tensor.collapse_shape", "memref.collapse_shape")
def _collapse(builder: Builder, node: Node) -> Meaning:
    (source,) = map(builder.shaped, node.operands)
    groups = _groups(node, len(source.shape))
    return reshaped(builder, source, [product(source.shape[d] for d in group) for group in groups])


@converts("tensor.expand_shape", "memref.expand_shape")
def _expand(builder: Builder, node: Node) -> Meaning:
    given, *sizes = node.operands
    source, groups = builder.shaped(given), _groups(node, len(node.type.shape))
    if len(groups) != len(source.shape):
        raise CompileError(f"{given.type} needs {len(source.shape)} groups, not {len(groups)}")
    if node.optional("static_output_shape") is not None:
        shape = list(builder.mixed(node.items("static_output_shape", int), sizes))
        builder.know_at_launch(*shape)
    else:  # before LLVM 19, each group had at most one dynamic size, which was implied
        shape = [as_index(1 if extent is None else extent) for extent in node.type.shape]
        for group, extent in zip(groups, source.shape, strict=True):
            if dynamic := [d for d in group if node.type.shape[d] is None]:
                (unknown,) = dynamic
                shape[unknown] = extent // product(shape[d] for d in group)
    for group, extent in zip(groups, source.shape, strict=True):
        parts = [shape[d] for d in group]
        builder.require(equal(product(parts), extent), f"cannot expand {extent} into {parts}")
    return reshaped(builder, source, shape)


@converts("tensor.reshape", "memref.reshape")
def _reshape(builder: Builder, node: Node) -> Meaning:
    source, sizes = node.operands
    elements = builder.elements.get(tensor_of(builder, sizes))
    if sizes.type.dtype.is_float:
        raise CompileError(f"a shape cannot be {sizes.type}")
    if elements is not None:
        shape = [cast(size, INDEX) for size in elements]
    elif None not in node.type.shape:
        shape = list(builder.mixed(node.type.shape, []))
    else:
        raise CompileError("the new shape must be a constant or a tensor.from_elements")
    return reshaped(builder, builder.shaped(source), shape)


@converts("tensor.cast", "memref.cast", "memref.assume_alignment")
def _cast(builder: Builder, node: Node) -> list[Meaning]:
    (source,) = map(builder.shaped, node.operands)
    return [source] * len(node.results)


@converts("tensor.dim", "memref.dim")
def _dim(builder: Builder, node: Node) -> Expr:
    source, index = node.operands
    shape, dimension = builder.shaped(source).shape, static(builder.scalar(index, INDEX))
    if dimension is None or not 0 <= dimension < len(shape):
        raise CompileError(f"{node.name} needs a constant below the rank of {source.type}")
    return shape[dimension]


def _window(builder: Builder, node: Node, whole: Value, part: Type) -> Window:
    names, rank = ("static_offsets", "static_sizes", "static_strides"), len(whole.type.shape)
    offsets, sizes, strides = (
        builder.mixed(node.items(name, int), values)
        for name, values in zip(names, node.groups()[-3:], strict=True)
    )
    if not len(offsets) == len(sizes) == len(strides) == rank:
        raise CompileError(f"a slice of {whole.type} needs {rank} offsets, sizes and strides")
    kept, dropped = list(part.shape), set()
    for d, stated in enumerate(node.items("static_sizes", int)):
        if stated == 1 and kept[:1] != [1] and len(kept) < rank - d:
            dropped.add(d)
        else:
            kept = kept[1:]
    builder.know_at_launch(*sizes)
    if any(stride is ZERO for stride in strides):
        raise CompileError("a slice cannot have a stride of 0")
    return Window(offsets, sizes, strides, frozenset(dropped))


@converts("tensor.extract_slice", "memref.subview")
def _slice(builder: Builder, node: Node) -> Meaning:
    source = builder.shaped(node.operands[0])
    window = _window(builder, node, node.operands[0], node.type)
    if isinstance(source, Tensor):
        return extract(builder, source, window)
    stays_inside(builder, window, source.shape)
    return View(source.origin, source.dtype, window.shape, source, window)


@converts("tensor.insert_slice")
def insert_slice(builder: Builder, node: Node) -> Tensor:
    source, into, *_ = node.operands
    window = _window(builder, node, into, source.type)
    return insert(builder, tensor_of(builder, source), tensor_of(builder, into), window)
