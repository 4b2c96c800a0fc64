"""Tell whether a result is the same whatever is subtracted in place of a row's maximum.

Raise the subtracted value by δ. The "maximum" then gains δ, and each sum of weights is multiplied
by exp(-δ). Following that through an expression shows whether δ cancels, as it does in
`sum(w*v) / sum(w)` and in `max + log(sum(w))`.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ...ir.expr import Const, Expr, Op, Reduce
from ...ir.rewrite import walk
from ...ir.scalar import is_const


@dataclass(frozen=True)
class _Change:
    """The value becomes `value * exp(power*δ) + gain*δ`. At most one of the two is not zero."""

    gain: float = 0
    power: float = 0


_NONE = _Change()


def shift_cancels(roots: Iterable[Expr], maximum: Reduce, sums: Collection[Expr]) -> bool:
    roots = list(roots)
    known: dict[Expr, _Change | None] = dict.fromkeys(sums, _Change(power=-1))
    known[maximum] = _Change(gain=1)
    for node in walk(*roots, into=lambda node: node not in known):
        if node not in known:
            changes = [change for child in node.children if (change := known[child])]
            known[node] = _follow(node, changes) if len(changes) == len(node.children) else None
    return all(known[root] == _NONE for root in roots)


def _follow(node: Expr, changes: list[_Change]) -> _Change | None:
    if all(change == _NONE for change in changes):
        return _NONE
    if not isinstance(node, Op):
        return None
    a, b, last = changes[0], changes[-1], node.children[-1]
    sign = -1 if node.name in ("sub", "div") else 1
    match node.name:
        case "cast" if node.dtype.is_float and node.dtype.bits >= 32:
            return a
        case "add" | "sub" if a.power == b.power:
            return _Change(a.gain + sign * b.gain, a.power)
        case "mul" | "div" if a.gain == b.gain == 0:
            return _Change(power=a.power + sign * b.power)
        case "neg":
            return _Change(-a.gain, a.power)
        case "exp" if not a.power:
            return _Change(power=a.gain)
        case "log" if not a.gain:
            return _Change(gain=a.power)
        case "eq" if _absorbs(last, a):
            return _NONE
        case "select" if a == _NONE:
            if _absorbs(node.children[1], b):
                return b
            return changes[1] if changes[1] == b or _absorbs(last, changes[1]) else None
    return None


def _absorbs(x: Expr, change: _Change) -> bool:
    """Whether `x` is a constant that `change` would leave as it is."""
    if not isinstance(x, Const):
        return False
    return not math.isfinite(x.value) or (is_const(x, 0) and not change.gain)
