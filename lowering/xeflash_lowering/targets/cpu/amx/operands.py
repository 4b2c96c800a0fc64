"""Bring the tiles that all rows share to the front of their step.

    for t:
        if steady:  k = load;  s = q · k
        if full:    k = load;  s = q · k
becomes
    for t:
        k = load
        if steady:  s = q · k
        if full:    s = q · k

There, `share_steps` can compute them once for many strips. A load carries its own mask, so it is
safe outside a branch.
"""

from collections.abc import Sequence
from dataclasses import replace

from ....ir.expr import ONE, Axis, Expr, Load, Symbol, Tensor
from ....ir.kernel import (
    For,
    Kernel,
    Let,
    Statement,
    contraction,
    map_exprs,
    statements,
    tiles_read,
)
from ..buffers import rereader


def hoist_operands(kernel: Kernel) -> Kernel:
    def changed(each: Statement) -> Statement:
        return _hoisted(each, kernel.rows) if isinstance(each, For) else each

    return replace(kernel, body=tuple(map(changed, kernel.body)))


def _hoisted(loop: For, rows: Axis | None) -> For:
    every = list(statements([loop]))
    unavailable = {each.tile for each in every if isinstance(each, Let)}
    carries = (carry for each in every if isinstance(each, For) for carry in each.carries)
    unavailable |= {tile for carry in carries for tile in (carry.tile, carry.result)}
    front: dict[tuple[tuple[Axis, ...], Expr], Let] = {}
    twins: dict[Tensor, Load] = {}

    def rest(body: Sequence[Statement]) -> tuple[Statement, ...]:
        kept: list[Statement] = []
        for each in body:
            if isinstance(each, For) and each.counter.extent is ONE:
                kept.append(replace(each, body=rest(each.body)))
            elif (
                isinstance(each, Let)
                and rows not in each.axes
                and unavailable.isdisjoint(tiles_read([each]))
            ):
                value = rereader(twins)(each.value)
                first = front.setdefault((each.axes, value), replace(each, value=value))
                twins[each.tile] = first.tile[()]
                unavailable.remove(each.tile)
            else:
                kept.append(each)
        return tuple(kept)

    body = rest(loop.body)
    (result,) = map_exprs([replace(loop, body=(*front.values(), *body))], rereader(twins))
    assert isinstance(result, For)
    return result


def sharing_axes(kernel: Kernel) -> tuple[For | None, tuple[Axis, ...]]:
    """The outermost loop that holds a contraction, and the grid axes no right operand needs."""
    needs: dict[Tensor, frozenset[Symbol]] = {}
    needed: set[Symbol] = set()
    loop = None
    for outermost in kernel.body:
        for each in statements([outermost]):
            if not isinstance(each, Let):
                continue
            sources = (needs.get(tile, frozenset()) for tile in tiles_read([each]))
            needs[each.tile] = each.value.free.union(*sources)
            if len(each.axes) == 2 and (parts := contraction(each.value)):
                needed |= needs.get(parts.right.tensor, frozenset(kernel.grid))
                loop = loop or (outermost if isinstance(outermost, For) else None)
    return loop, tuple(axis for axis in kernel.grid if axis not in needed)
