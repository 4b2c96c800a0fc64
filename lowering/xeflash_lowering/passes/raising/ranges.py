"""Gives a fold the same range at every point, and says with `needed` which steps count.

    fold<c < last(i // 16) - first(i // 16)>(... k[64*(c + first(i // 16)) + j] ...)
becomes
    fold<t < 64>(... k[64*t + j] ...), needed where first(i // 16) <= t < last(i // 16)

The old bounds suited the old tiles. Tiling works out new ones from `needed`.
"""

from ...ir import folds
from ...ir.dtypes import INDEX
from ...ir.expr import ZERO, Axis, Expr, Fold, Op, Size, as_index
from ...ir.index import from_terms, linear, nonnegative, static, terms, upper_bound
from ...ir.rewrite import Substitution, rewrite
from ...ir.scalar import op, operands, select
from .loads import bound_axes, loads_in


def even_out(root: Expr) -> Expr:
    return rewrite(root, lambda node: _even(node) if isinstance(node, Fold) else None)


def _is_uniform(x: Expr) -> bool:
    return all(isinstance(symbol, Size) for symbol in x.free) and not loads_in(x)


def _even(loop: Fold) -> Expr | None:
    old, first = loop.counter, _first_step(loop)
    if (first is ZERO and _is_uniform(old.extent)) or (loop.start, loop.stop) != (ZERO, old.extent):
        return None
    counts = [x for x in operands(old.extent, "max") if x is not ZERO]
    stop = first + (counts[0] if len(counts) == 1 else old.extent)
    largest = _ceiling(stop)
    if largest is None:
        return None
    counter = Axis(old.name, op("max", largest, 0))
    shifted, runs = Substitution({old: counter - first}), (counter >= first) & (counter < stop)
    pairs = zip(loop.updates, loop.carried, strict=True)
    updates = [select(runs, shifted(update), carried) for update, carried in pairs]
    needed = runs & shifted(loop.needed)
    result, *_ = folds.fold(counter, folds.slots_of(loop), loop.inits, updates, needed=needed)
    return result.children[0]


def _first_step(loop: Fold) -> Expr:
    """The offset of the counter in the loads, if it is the same for a whole tile of points."""
    inner = bound_axes(*loop.updates)
    for node in loads_in(*loop.updates):
        for index in node.indices:
            line = linear(index, loop.counter)
            if line is None or not (slope := static(line[0])):
                continue
            offset = from_terms(
                {
                    monomial: factor
                    for monomial, factor in terms(line[1]).items()
                    if any(isinstance(x, Op) and not _is_uniform(x) for x in monomial)
                }
            )
            first = offset // slope
            outside = first.free.isdisjoint({*inner, *folds.slots_of(loop)})
            if first * slope is offset and outside and nonnegative(first):
                return first
    return ZERO


def _ceiling(x: Expr) -> Expr | None:
    """A value that is known at launch, and is never less than `x`."""
    if _is_uniform(x):
        return x
    if isinstance(x, Axis):
        return _ceiling(x.extent - 1)
    if not isinstance(x, Op) or x.dtype is not INDEX:
        return None
    parts = [_ceiling(child) for child in x.children]
    known = [part for part in parts if part is not None]
    if x.name == "min" and known:
        return op("min", known[0], known[-1])
    if x.name == "select" and None not in parts[1:]:
        return op("max", *known[-2:])
    rises = x.name in ("add", "max")
    if x.name in ("mul", "floordiv") and _is_uniform(x.children[1]):
        rises = nonnegative(x.children[1])
    if rises and len(known) == len(parts):
        return op(x.name, *known)
    bound = upper_bound(x, 2**20)
    return None if bound is None else as_index(bound)
