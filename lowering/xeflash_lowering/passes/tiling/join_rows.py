"""Make one axis of the rows and of another axis that reads the same right operands.

    s[g < 4, i, j] = select(j <= i, q[g, i] · k[j], -inf)
becomes, with r = 4*i + g,
    s[r, j] = select(4*j <= r, q[r % 4, r // 4] · k[j], -inf)

Grouped heads are the usual case. A tile then holds fewer queries, so it wastes less at the edge of
a mask, and a few queries read their keys once for the whole group.
"""

from dataclasses import replace

from ...ir import index
from ...ir.dtypes import I1
from ...ir.expr import Axis, Expr, Fold, Load, Reduce
from ...ir.patterns import factors, loop_limits
from ...ir.rewrite import Substitution, axes_in, find, replacer, walk
from ...schedule.nest import Nest, describe
from ...schedule.tiles import Schedule

_MOST_MEMBERS = 256


def join_rows(nest: Nest) -> Nest | None:
    """None if there is no such axis, or if the rows would no longer load or mask as quickly."""
    if (found := _shared_axes(nest)) is None:
        return None
    (position, member), compute = found, nest.compute
    count = index.fixed(member.extent)
    rows = Axis(position.name, position.extent * count)
    place = Substitution({position: rows // count, member: rows % count})
    conditions: dict[Expr, Expr] = {}
    for node in walk(*compute.exprs):
        slack = index.margin(node)
        parts = index.linear(slack, position) if slack and position in slack.varies else None
        if parts and (slope := index.static(parts[0])) in (1, -1):
            if member in parts[1].varies or not index.fits(parts[1], 48):
                return None
            rest = parts[1] * count
            conditions[place(node)] = (rest + rows if slope > 0 else rest + count - 1 - rows) >= 0
    axes = (*(axis for axis in compute.axes if axis not in (*found, nest.columns)), rows)
    compute = compute.map(place).map(replacer(conditions))
    joined = describe(replace(compute, axes=(*axes, *filter(None, [nest.columns]))))
    return joined if joined.rows is rows else None


def as_scheduled(nest: Nest, schedule: Schedule) -> Nest:
    """The nest whose rows the schedule tiles."""
    return (schedule.joins_rows and join_rows(nest)) or nest


def _shared_axes(nest: Nest) -> tuple[Axis, Axis] | None:
    """The axis of the positions, and the short one of the members of a group."""
    compute, exprs = nest.compute, nest.compute.exprs
    if not nest.inner_products or nest.rows is None or find(Fold, *exprs):
        return None
    parts = (x for each in nest.products for x in factors(each.total.body) if not find(Reduce, x))
    right = [x for x in parts if nest.long_axis in x.varies]
    taken = frozenset().union(*(x.varies for x in (*right, *loop_limits(*exprs))))
    free = [a for a in compute.axes if a not in {*taken, *compute.untiled, nest.columns}]
    if len(free) != 2 or nest.rows not in free:
        return None
    masks = [x for x in walk(*exprs) if x.dtype is I1 and not find(Reduce, x)]
    places = [*(x.indices for x in find(Load, *exprs)), *(x.indices for x in compute.stores)]
    for member, position in (free, free[::-1]):
        short = 1 < (index.static(member.extent) or 0) <= _MOST_MEMBERS
        if short and not any(member in x.varies for x in masks):
            return (
                None if any(_runs_along(x, position, nest) for x in places) else (position, member)
            )
    return None


def _runs_along(indices: tuple[Expr, ...], position: Axis, nest: Nest) -> bool:
    """Whether neighbouring positions are neighbours in an array that has much for each."""
    axes = {axis for x in indices for axis in axes_in(x.varies)}
    has_much = nest.columns in axes or not axes <= {*nest.compute.axes}
    return has_much and position in indices[-1].varies
