"""Writes to memrefs, and the crossings between memrefs and tensors."""

from ...ir.expr import Tensor
from ..access import allocate, assign, tensor_of
from ..builder import Builder, Meaning, converts
from ..text.syntax import Node
from .tensor import with_element


@converts("memref.store")
def _store(builder: Builder, node: Node) -> list[Tensor]:
    return assign(builder, builder.shaped(node.operands[1]), with_element(builder, node))


@converts("memref.copy", "bufferization.materialize_in_destination")
def _copy(builder: Builder, node: Node) -> list[Tensor]:
    source, target = node.operands
    return assign(builder, builder.shaped(target), tensor_of(builder, source))


@converts("memref.dealloc")
def _dealloc(builder: Builder, node: Node) -> list[Tensor]:
    return []


@converts("bufferization.to_tensor")
def _to_tensor(builder: Builder, node: Node) -> Tensor:
    (source,) = node.operands
    return tensor_of(builder, source)


@converts("bufferization.to_buffer", "bufferization.to_memref")
def _to_buffer(builder: Builder, node: Node) -> Meaning:
    (source,) = node.operands
    return allocate(builder, source, tensor_of(builder, source))
