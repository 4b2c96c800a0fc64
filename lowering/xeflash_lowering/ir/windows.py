"""Index arithmetic for parts of tensors, and loads that stay in bounds."""

from collections.abc import Iterable, Sequence

from .expr import ONE, TRUE, Expr, Tensor
from .program import Window
from .scalar import all_of, equal, load, select


def within(indices: Iterable[Expr], shape: Iterable[Expr]) -> Expr:
    """Whether the indices are in bounds. What can be proved is left out."""
    pairs = zip(indices, shape, strict=True)
    return all_of(side for index, extent in pairs for side in (index >= 0, index < extent))


def bounded_load(tensor: Tensor, indices: Sequence[Expr], mask: Expr = TRUE) -> Expr:
    """An element, or zero where the indices are out of bounds."""
    return load(tensor, indices, mask & within(indices, tensor.shape))


def locate(window: Window, indices: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """Whether an element of the whole tensor is in the window, and its indices there."""
    conditions, inner = [], []
    for index, offset, stride in zip(indices, window.offsets, window.strides, strict=True):
        inner.append((index - offset) // stride)
        if stride is not ONE:
            conditions.append(equal((index - offset) % stride, 0))
    inside = all_of([within(inner, window.sizes), *conditions])
    return inside, [index for d, index in enumerate(inner) if d not in window.dropped]


def overlay(source: Tensor, window: Window, indices: Sequence[Expr], outside: Expr) -> Expr:
    """An element of a tensor that holds `source` in `window`, and `outside` elsewhere."""
    inside, inner = locate(window, indices)
    return select(inside, load(source, inner, inside), outside)


def position_of(window: Window, inner: Iterable[Expr]) -> list[Expr]:
    """The indices in the whole tensor of an element of the window."""
    rest = iter(inner)
    return [
        offset if d in window.dropped else offset + stride * next(rest)
        for d, (offset, stride) in enumerate(zip(window.offsets, window.strides, strict=True))
    ]
