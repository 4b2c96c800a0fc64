"""Reading and writing parts of tensors and memrefs. A write to a memref makes a new tensor."""

from collections.abc import Sequence
from dataclasses import replace

from ..errors import CompileError
from ..ir.expr import TRUE, Expr, Tensor
from ..ir.index import nonnegative
from ..ir.program import (
    Compute,
    Insert,
    Operation,
    Reshape,
    Slice,
    Store,
    Window,
    axes_for,
    point_of,
    results_of,
)
from ..ir.scalar import all_of, equal
from ..ir.windows import bounded_load, overlay, position_of, within
from .builder import Builder, Meaning
from .text.syntax import Value
from .views import View

_MOST_UPDATES = 8  # each is a launch


def contents(builder: Builder, source: Tensor | View) -> Tensor:
    if isinstance(source, Tensor):
        return source
    if source.parent is None:
        return builder.contents[source]
    whole = contents(builder, source.parent)
    if source.window:
        return extract(builder, whole, source.window)
    return reshape(builder, whole, source.shape)


def tensor_of(builder: Builder, value: Value) -> Tensor:
    return contents(builder, builder.shaped(value))


def value_of(builder: Builder, meaning: Meaning) -> Expr | Tensor:
    return meaning if isinstance(meaning, Expr) else contents(builder, meaning)


def allocate(builder: Builder, origin: Value, initial: Tensor) -> View:
    view = View(origin, initial.dtype, initial.shape)
    builder.contents[view] = initial
    return view


def assign(builder: Builder, target: Tensor | View, new: Tensor) -> list[Tensor]:
    """Gives `new` to a destination. Returns the operation's results: none, for a memref."""
    builder.same_shape(target.shape, new.shape)
    if target.dtype is not new.dtype:
        raise CompileError(f"cannot write {new.dtype} to a destination of {target.dtype}")
    if isinstance(target, Tensor):
        return [new]
    if target.parent is None:
        builder.contents[target] = new
    elif target.window:
        whole = contents(builder, target.parent)
        assign(builder, target.parent, insert(builder, new, whole, target.window))
    else:
        assign(builder, target.parent, reshape(builder, new, target.parent.shape))
    return []


def reshape(builder: Builder, source: Tensor, shape: Sequence[Expr]) -> Tensor:
    if tuple(shape) == source.shape:
        return source
    result = builder.new(source.dtype, shape)
    builder.emit(Reshape(result, source, location=builder.node.location))
    return result


def extract(builder: Builder, source: Tensor, window: Window) -> Tensor:
    shape = window.shape
    if not stays_inside(builder, window, source.shape):
        return builder.define(
            source.dtype, shape, lambda *at: bounded_load(source, position_of(window, at))
        )
    result = builder.new(source.dtype, shape)
    builder.emit(Slice(result, source, window, location=builder.node.location))
    return result


def insert(builder: Builder, source: Tensor, into: Tensor, window: Window) -> Tensor:
    builder.same_shape(source.shape, window.shape)
    if source.dtype is not into.dtype:
        raise CompileError(f"cannot insert {source.dtype} into a tensor of {into.dtype}")
    if stays_inside(builder, window, into.shape):
        result = builder.new(into.dtype, into.shape)
        builder.emit(Insert(result, source, into, window, location=builder.node.location))
    else:
        result = builder.define(
            into.dtype, into.shape, lambda *at: overlay(source, window, at, into[at])
        )
    builder.insertions[result] = source, into, window
    return result


def update_in_place(builder: Builder, body: list[Operation], old: Tensor, new: Tensor) -> None:
    """Where a few insertions make a buffer's `new` contents, rewrites them to store only those."""
    chain, tensor = [], new
    while tensor in builder.insertions:
        part, tensor, window = builder.insertions[tensor]
        chain.append((part, window))
    if tensor is not old or not 0 < len(chain) <= _MOST_UPDATES:
        return
    position = next(n for n, operation in enumerate(body) if new in results_of(operation))
    updates = []
    while chain:
        part, window = chain.pop()
        result, axes = replace(new) if chain else new, axes_for(part.shape)
        point = point_of(axes)
        at = tuple(position_of(window, point))
        store = Store(result, at, part[point], within(at, old.shape), onto=tensor)
        updates.append(Compute(axes, (store,), location=body[position].location))
        tensor = result
    body[position : position + 1] = updates


def stays_inside(builder: Builder, window: Window, shape: Sequence[Expr]) -> bool:
    """Whether the window is certain to be in bounds, if need be through a `Check`."""
    conditions = []
    for offset, size, stride, extent in zip(
        window.offsets, window.sizes, window.strides, shape, strict=True
    ):
        last = offset + (size - 1) * stride
        conditions += [offset >= 0, last < extent]
        if not nonnegative(stride):
            conditions.append(equal(size, 0) | (last >= 0) & (offset < extent))
    inside = all_of(conditions)
    if builder.guard is not TRUE:  # both branches of an `scf.if` are computed
        return inside is TRUE
    where = f"offsets {list(window.offsets)} and sizes {list(window.sizes)}"
    return builder.require(inside, f"the slice with {where} leaves the shape {list(shape)}")
