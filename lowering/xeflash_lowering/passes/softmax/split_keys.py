"""Split a softmax's keys among several workers, where there are too few rows to keep them busy.

    m = max(j) s[j]               o = sum(j) exp(s[j] - m) * v[j]
becomes a kernel with one more parallel axis, and a short one after it:
    m[p] = max(j in part p) s[j]  o[p] = sum(j in part p) exp(s[j] - m[p]) * v[j]
    m    = max(p) m[p]            o    = sum(p) exp(m[p] - m) * o[p]
"""

import math
from dataclasses import replace

import numpy as np

from ...ir.expr import Axis, Expr, Reduce, Tensor
from ...ir.index import ceil_divide
from ...ir.patterns import factors, guard, multiplied, zero_unless
from ...ir.program import Compute, Store
from ...ir.rewrite import axes_in, find, replacer, substitute, walk
from ...ir.scalar import op, select
from .masks import visible_part
from .match import first_softmax


def split_keys(compute: Compute, parts: int, multiple: int = 256) -> list[Compute]:
    """At most `parts` parts, each a `multiple` of keys. Unchanged if it has no softmax to split."""
    sums = first_softmax(compute)
    if not sums or parts < 2:
        return [compute]
    first = next(iter(sums.values()))
    maximum, keys = first.maximum, first.maximum.axis
    outer = set(axes_in(frozenset().union(*(total.free for total in sums))))
    nested = any(
        maximum in walk(total)
        for total in find(Reduce, *compute.exprs)
        if total is not maximum and total not in sums
    )
    if (
        nested
        or maximum.kind != "max"
        or axes_in(keys.extent.free)
        or not outer <= set(compute.axes)
    ):
        return [compute]

    part = Axis("part", parts)
    key = Axis(keys.name, ceil_divide(keys.extent, parts * multiple) * multiple)
    inside = part * key.extent + key < keys.extent

    def in_part(x: Expr) -> Expr:
        return guard(substitute(x, {keys: part * key.extent + key}), inside, key)

    visible, score = visible_part(in_part(maximum.body))
    score = select(visible & inside, score, -math.inf)
    own_maximum = Reduce("max", key, score)
    shift = op("max", own_maximum, float(np.finfo(score.dtype.numpy).min))  # never -inf
    own_weight = op(first.node.name, score - shift)

    stores: list[Store] = []

    def stored(name: str, value: Expr) -> Expr:
        axes = (*(a for a in compute.axes if a in value.varies), part)
        axes = (*axes[:-2], part, *axes[-2:-1]) if name == "accumulators" else axes
        tensor = Tensor(name, value.dtype, tuple(axis.extent for axis in axes))
        stores.append(Store(tensor, axes, value))
        return tensor[axes]

    maxima = stored("maxima", own_maximum)
    merged: dict[Expr, Expr] = {maximum: Reduce("max", part, maxima)}
    for total, weight in sums.items():
        own = replacer({in_part(weight.node): own_weight})(in_part(total.body))
        terms = (x if own_weight in walk(x) else zero_unless(inside, x) for x in factors(own))
        name = "sums" if total.body is weight.node else "accumulators"
        partial = stored(name, Reduce("add", key, multiplied(terms, total)))
        correction = op(first.node.name, maxima - replacer(merged)(weight.shift))
        merged[total] = select(keys.extent > 0, Reduce("add", part, correction * partial), 0)

    axes = (*(axis for axis in compute.axes if axis in outer), part)
    partials = Compute(axes, tuple(reversed(stores)), location=compute.location)
    return [replace(partials, reason="the keys are split"), compute.map(replacer(merged))]
