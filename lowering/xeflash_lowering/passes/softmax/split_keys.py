"""Split a softmax's keys among several workers, where there are too few rows to keep them busy.

    m = max(j) s[j]               o = sum(j) exp(s[j] - m) * v[j]
becomes a kernel with one more parallel axis, and a short one after it:
    m[p] = max(j in part p) s[j]  o[p] = sum(j in part p) exp(s[j] - m[p]) * v[j]
    m    = max(p) m[p]            o    = sum(p) exp(m[p] - m) * o[p]
"""

import math

import numpy as np

from ...ir.affine import is_affine, steps_where
from ...ir.expr import TRUE, ZERO, Expr, Reduce
from ...ir.patterns import factors, multiplied, zero_unless
from ...ir.program import Compute
from ...ir.rewrite import axes_in, find, replacer, walk
from ...ir.scalar import conjuncts, equal, op, select
from ...schedule.nest import describe
from ..masks.simplify import visible_part
from ..tiling.split_sums import PART_MULTIPLE, Parts
from .headroom import HEADROOM, cancel_headroom, needs_headroom
from .invariance import shift_cancels
from .match import first_softmax


def split_keys(compute: Compute, count: int, multiple: int = PART_MULTIPLE) -> list[Compute]:
    """Into `count` parts, each a `multiple` of keys. Unchanged if it has no softmax to split."""
    sums = first_softmax(compute)
    if not sums or count < 2:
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

    parts = Parts(keys, count, multiple, _visible_keys(compute, maximum))
    visible, score = visible_part(parts(maximum.body))
    score = select(visible & parts.inside, score, -math.inf)
    # Where any reference does as well as the maximum, a part need not find the true one.
    is_free = first.node.name == "exp" and shift_cancels(compute.exprs, maximum, sums)
    own_maximum = Reduce("maxany" if is_free else "max", parts.inner, score)
    lowest = float(np.finfo(score.dtype.numpy).min)
    own_shift = own_maximum if is_free else op("max", own_maximum, lowest)
    own_weight = op(first.node.name, score - own_shift)

    headroom = HEADROOM if needs_headroom(sums) else 1.0
    log2_base = math.log2(math.e) if first.node.name == "exp" else 1

    def summed(term: Expr) -> Expr:
        total = Reduce("add", parts.inner, term)
        return select(equal(own_maximum, -math.inf), 0, total) if is_free else total

    # A reference may have dropped a NaN, but the sum of the weights has not.
    is_number = equal(summed(own_weight), summed(own_weight)) if is_free else TRUE
    maxima = parts.stored("maxima", select(is_number, own_maximum, math.nan), compute)
    merged: dict[Expr, Expr] = {maximum: Reduce("max", parts.part, maxima)}
    for total, weight in sums.items():
        own = factors(replacer({parts(weight.node): own_weight})(parts(total.body)))
        terms = (x if own_weight in walk(x) else zero_unless(parts.inside, x) for x in own)
        value = summed(multiplied(terms, total))
        part_at = int(total.body is not weight.node)
        partial = parts.stored("sums", value * (1 / headroom), compute, part_at)
        correction = op("exp2fast", (maxima - replacer(merged)(weight.shift)) * log2_base)
        added = Reduce("add", parts.part, correction * partial)
        merged[total] = added * headroom
    first_kernel, merge = parts.kernels(compute, merged, "the keys are split")
    return [first_kernel, cancel_headroom(merge)]


def _visible_keys(compute: Compute, maximum: Reduce) -> tuple[Expr, Expr]:
    """The first key and the one after the last, for all the rows that read the same keys.

    A cache is mostly empty, or a window shows only its end, and then most parts would be idle.
    """
    keys, streamed = maximum.axis, describe(compute).streamed
    own = [a for a in compute.axes if streamed and all(a in x.varies for x in streamed)]
    rows = [axis for axis in compute.axes if axis not in own]
    conditions = conjuncts(visible_part(maximum.body)[0])
    limits = [x for x in conditions if keys in x.varies and is_affine(x, rows, keys)]
    return steps_where(limits, rows, keys, ZERO, keys.extent, everywhere=False)
