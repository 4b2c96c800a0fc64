"""Which dimensions a reshape mixes, and where it takes an element."""

from collections.abc import Sequence

from .expr import ONE, ZERO, Expr
from .index import product


def groups(shape: Sequence[Expr], other: Sequence[Expr]) -> list[tuple[range, range]]:
    """The shortest runs of dimensions that hold the same elements in both shapes."""
    cuts = [(0, 0)]
    for ours in range(1, len(shape)):
        for theirs in range(cuts[-1][1] + 1, len(other)):
            before = product(shape[:ours]), product(other[:theirs])
            after = product(shape[ours:]), product(other[theirs:])
            if any(a is b and a is not ZERO for a, b in (before, after)):
                cuts.append((ours, theirs))
                break
    ends = [*cuts[1:], (len(shape), len(other))]
    return [(range(a, c), range(b, d)) for (a, b), (c, d) in zip(cuts, ends, strict=True)]


def reassociation(shape: Sequence[Expr], collapsed: Sequence[Expr]) -> list[list[int]] | None:
    """The dimensions of `shape` that make up each of `collapsed`, if it is a mere collapse."""
    if not collapsed:
        return []
    pairs = groups(shape, collapsed)
    if any(not ours or len(theirs) != 1 for ours, theirs in pairs):
        return None
    return [list(ours) for ours, _ in pairs]


def reshaped(indices: Sequence[Expr], shape: Sequence[Expr], other: Sequence[Expr]) -> list[Expr]:
    """The indices into `other` of the element that is at `indices` in `shape`."""
    # Wherever the leading dimensions of both shapes hold equally many, the rest is independent.
    for ours in range(1, len(shape)):
        for theirs in range(1, len(other)):
            if product(shape[:ours]) is product(other[:theirs]):
                return [
                    *reshaped(indices[:ours], shape[:ours], other[:theirs]),
                    *reshaped(indices[ours:], shape[ours:], other[theirs:]),
                ]
    position: Expr = ZERO
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    result: list[Expr] = []
    for dimension, size in enumerate(other):
        step = product(other[dimension + 1 :])
        result.append(ZERO if size is ONE else position // step)
        position -= result[-1] * step
    return result
