"""Which dimensions a reshape mixes."""

from collections.abc import Sequence

from .expr import ZERO, Expr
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
