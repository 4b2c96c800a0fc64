"""Finds the reduction in a recurrence.

    for k: acc = acc + x[k]     is     init + add<k>(x[k])

A recurrence that is not of this kind, such as an argmax, stays a `Fold`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from ...ir import folds
from ...ir.expr import Axis, Carried, Expr, Op, Slot, Symbol
from ...ir.rewrite import Substitution
from ...ir.scalar import cast, op, reduction, select
from ...ir.semantics import REDUCTIONS
from .scalars import is_nan


def reduce_over(kind: str, axes: Sequence[Axis], body: Expr) -> Expr:
    for axis in reversed(axes):
        body = reduction(kind, axis, body)
    return body


def final_value(
    slot: Slot, axes: Sequence[Axis], inits: Mapping[Slot, Expr], updates: Mapping[Slot, Expr]
) -> Expr:
    """What `slot` holds after a step for each point of `axes`."""
    carried, init, update = Carried(slot), inits[slot], updates[slot]
    if not axes:
        first: dict[Symbol, Expr] = dict(inits.items())
        return Substitution(first)(update)

    def is_term(x: Expr) -> bool:
        return x.free.isdisjoint(inits)

    if update is carried:
        return init
    match update:
        case Op(name="cast", children=(wide,)) if wide.dtype.is_float and slot.dtype.is_float:
            # Sums may stay wider than they are written.
            parts = _split(wide, cast(carried, wide.dtype), is_term)
        case _:
            parts = _split(update, carried, is_term)
    if parts:
        kind, term = parts
        return cast(op(kind, cast(init, term.dtype), reduce_over(kind, axes, term)), slot.dtype)
    extremum = _selected_extremum(update, carried, init, axes, is_term)
    return _fold(slot, axes, inits, updates) if extremum is None else extremum


def needed_slots(slot: Slot, updates: Mapping[Slot, Expr]) -> list[Slot]:
    needed = [slot]
    for each in needed:
        needed += [
            other for other in updates if other in updates[each].free and other not in needed
        ]
    return [each for each in updates if each in needed]


def _split(update: Expr, carried: Expr, is_term: Callable[[Expr], bool]) -> tuple[str, Expr] | None:
    """`(kind, term)` such that the update is `kind(carried, term)`."""
    if not isinstance(update, Op):
        return None
    kind = "add" if update.name in ("sub", "fma") else update.name

    def leaves(x: Expr) -> list[Expr]:
        if not isinstance(x, Op) or is_term(x):
            return [x]
        if x.name == kind:
            return [leaf for child in x.children for leaf in leaves(child)]
        if (kind, x.name) == ("add", "sub"):
            return [*leaves(x.children[0]), -x.children[1]]
        if (kind, x.name) == ("add", "fma"):
            return [x.children[0] * x.children[1], *leaves(x.children[2])]
        return [x]

    if kind not in REDUCTIONS:
        return None
    parts = leaves(update)
    terms = [part for part in parts if is_term(part)]
    if not terms or carried not in parts or len(terms) != len(parts) - 1:
        return None
    return kind, reduce(partial(op, kind), terms)


def _selected_extremum(
    update: Expr, carried: Expr, init: Expr, axes: Sequence[Axis], is_term: Callable[[Expr], bool]
) -> Expr | None:
    """A maximum or a minimum that is spelled with a select, unless NaN makes its order matter."""
    if not (isinstance(update, Op) and update.name == "select"):
        return None
    _, a, b = update.children
    term = b if a is carried else a
    if carried not in (a, b) or not is_term(term):
        return None
    for kind, order in (("max", 1), ("min", -1)):
        for comparison in ("lt", "le"):

            def beats(x: Expr, y: Expr, name: str = comparison, order: int = order) -> Expr:
                return op(name, *(y, x)[::order])

            for x, y in ((term, carried), (carried, term)):
                wins = [beats(x, y)]
                if term.dtype.is_float:
                    wins = [beats(x, y) | is_nan(x), is_nan(x) | beats(x, y)]
                if any(update is select(condition, x, y) for condition in wins):
                    return op(kind, init, reduce_over(kind, axes, term))
            if update is select(beats(term, carried), term, carried):  # a NaN term never wins
                best = reduce_over(f"{kind}num", axes, term)
                return select(beats(best, init), best, init)
    return None


def _fold(
    slot: Slot, axes: Sequence[Axis], inits: Mapping[Slot, Expr], updates: Mapping[Slot, Expr]
) -> Expr:
    slots = needed_slots(slot, updates)

    def nest(axes: Sequence[Axis], firsts: Sequence[Expr]) -> list[Expr]:
        if len(axes) == 1:
            return folds.fold(axes[0], slots, firsts, [updates[each] for each in slots])
        outer = [Slot(each.name, each.dtype) for each in slots]
        return folds.fold(axes[0], outer, firsts, nest(axes[1:], [*map(Carried, outer)]))

    return nest(axes, [inits[each] for each in slots])[slots.index(slot)]
