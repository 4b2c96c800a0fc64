"""Recognise a softmax's weights: `exp(score - shift)`, where the shift holds the row's maximum."""

from dataclasses import dataclass

from ...ir.expr import Axis, Expr, Op, Reduce
from ...ir.patterns import is_exp, narrow, unrounded
from ...ir.program import Compute
from ...ir.rewrite import axes_in, find, walk
from ...ir.scalar import is_const, operands
from ...ir.semantics import ALLOWANCES


@dataclass(frozen=True)
class Weight:
    node: Op
    shift: Expr
    maximum: Reduce


def weight(x: Expr) -> Weight | None:
    if not (isinstance(x, Op) and is_exp(x) and (difference := operands(x.children[0], "sub"))):
        return None
    score, shift = difference
    for node in walk(shift, into=lambda node: not isinstance(node, Reduce)):
        if isinstance(node, Reduce) and node.kind.startswith("max") and node.body is score:
            return None if node.axis in shift.varies else Weight(x, shift, node)
    return None


def is_weight(x: Expr) -> bool:
    """Whether `x` is `exp(score - maximum)`: at most 1, and 1 somewhere in its row."""
    found = weight(x)
    return found is not None and found.shift is found.maximum


def weights_in(x: Expr, axis: Axis) -> list[Weight]:
    along = (n for n in walk(x, into=lambda node: axis in node.varies) if axis in n.varies)
    return [found for node in along if (found := weight(node)) and found.maximum.axis is axis]


def summed_weight(x: Expr) -> Weight | None:
    """The weight that `x` sums, if it sums one, times anything that is free of the maximum."""
    if not (isinstance(x, Reduce) and x.kind == "add"):
        return None
    found = weights_in(x.body, x.axis)
    return found[0] if len(found) == 1 and _proportional(x.body, found[0]) else None


def first_softmax(compute: Compute) -> dict[Reduce, Weight]:
    """The sums that share the innermost maximum, each with its weight.

    A sum that also runs along an enclosing reduction's axis has no place in the maximum's loop.
    """
    sums = {
        node: found
        for node in find(Reduce, *compute.exprs)
        if (found := summed_weight(node))
        if set(axes_in(node.free - found.maximum.free)) <= set(compute.axes)
    }
    kinds = {total: (each.maximum, each.node.name) for total, each in sums.items()}
    return {t: each for t, each in sums.items() if kinds[t] == next(iter(kinds.values()))}


def _proportional(x: Expr, to: Weight) -> bool:
    if x is to.node:
        return True
    if unrounded(x) is not None:
        return _proportional(narrow(x).children[0], to)
    if allowed := operands(x, *ALLOWANCES):
        return _proportional(allowed[0], to)
    involved = [child for child in x.children if to.maximum in walk(child)]
    if len(involved) != 1 or not isinstance(x, Op):
        return False
    masked = x.name == "select" and is_const(x.children[2], 0) and involved[0] is x.children[1]
    scaled = x.name == "mul" or (x.name == "div" and involved[0] is x.children[0])
    return (masked or scaled) and _proportional(involved[0], to)
