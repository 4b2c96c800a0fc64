"""Compute in f32 what the program wrote in 16 bits, or needlessly in f64.

    f16(x) * f16(y) + f16(z)         becomes      f16(x*y + z)
    f32(f64(x) * 0.1)                becomes      x * 0.1

A rounding to 16 bits survives in one place, on a factor of a contraction: it lets the matrix unit
take that operand at its own width.
"""

import math

import numpy as np

from ...ir import folds
from ...ir.dtypes import F32, F64, HALVES
from ...ir.expr import FALSE, Carried, Const, Expr, Op, Reduce, Result, Slot
from ...ir.patterns import factors, multiplied, unrounded
from ...ir.program import Compute
from ...ir.rewrite import Substitution, rebuild, rewriter, walk
from ...ir.scalar import cast, const, op, operands, reduction
from ...ir.semantics import CONVERSIONS

# Done in f32, these lose no more than a rounding, whatever came before them.
_WELL_CONDITIONED = ("mul", "div", "sqrt", "neg", "abs", "max", "min", "select")


def settle_precision(compute: Compute) -> Compute:
    return compute.map(rewriter(_leave_f64)).map(rewriter(_Widen())).map(_Unround())


def _leave_f64(node: Expr) -> Expr | None:
    if not isinstance(node, Op) or node.children[-1].dtype is not F64:
        return None
    if node.name == "cast" and node.dtype in (F32, *HALVES):
        narrowed = _in_f32(node.children[0])
        return None if narrowed is None else cast(narrowed, node.dtype)
    if node.name not in ("eq", "lt", "le"):
        return None
    sides: list[Expr] = []
    for side, upward in zip(node.children, (node.name == "le", node.name == "lt"), strict=True):
        if isinstance(side, Const):  # the nearest f32 on the side that keeps the answer
            near = const(side.value, F32).value
            if near != side.value and not math.isnan(near):
                if node.name == "eq":
                    return FALSE
                if (near < side.value) == upward:
                    near = np.nextafter(np.float32(near), math.inf if upward else -math.inf)
            sides.append(const(near, F32))
        elif _is_widened(side):
            sides.append(cast(side, F32))
    return op(node.name, *sides) if len(sides) == 2 else None


def _is_widened(x: Expr) -> bool:
    return any(source.dtype.is_float for source in operands(x, "cast"))


def _in_f32(x: Expr) -> Expr | None:
    """`x` without f64, if its f64 holds nothing that f32 would lose."""
    if x.dtype is not F64:
        return x
    if isinstance(x, Const):
        near = const(x.value, F32)
        in_range = not math.isfinite(x.value) or math.isclose(near.value, x.value, rel_tol=1e-7)
        return near if in_range else None
    if not isinstance(x, Op) or x.name in ("castu", "bitcast"):
        return None
    if x.name == "cast":
        return cast(x.children[0], F32)
    one_step = all(isinstance(each, Const) or _is_widened(each) for each in x.children)
    sums = [n for n in walk(x) if n.dtype is F64 and operands(n, "add", "sub")]
    if x.name not in _WELL_CONDITIONED and not one_step and sums != [x]:
        return None
    narrowed = [each for child in x.children if (each := _in_f32(child)) is not None]
    return op(x.name, *narrowed) if len(narrowed) == len(x.children) else None


class _Widen:
    """A rule that makes each 16-bit operation an f32 one, between conversions."""

    def __init__(self) -> None:
        self.folds: dict[Expr, list[Expr]] = {}

    def __call__(self, node: Expr) -> Expr | None:
        match node:
            case Op() if node.name not in CONVERSIONS and node.children[-1].dtype in HALVES:
                return cast(op(node.name, *map(_wide, node.children)), node.dtype)
            case Reduce() if node.dtype in HALVES:
                return cast(reduction(node.kind, node.axis, _wide(node.body)), node.dtype)
            case Result() if any(carried.dtype in HALVES for carried in node.fold.carried):
                loop = node.fold
                if loop not in self.folds:
                    slots = [Slot(c.slot.name, _wide(c).dtype) for c in loop.carried]
                    pairs = zip(loop.carried, slots, strict=True)
                    rebind = Substitution({c.slot: cast(Carried(s), c.dtype) for c, s in pairs})
                    updates = [_wide(rebind(update)) for update in loop.updates]
                    inits = [_wide(init) for init in loop.inits]
                    self.folds[loop] = folds.fold(
                        loop.counter, slots, inits, updates, loop.start, loop.stop
                    )
                return cast(self.folds[loop][node.position], node.dtype)
        return None


def _wide(x: Expr) -> Expr:
    return cast(x, F32) if x.dtype in HALVES else x


class _Unround:
    """Drops the roundings that `_Widen` has put between operations."""

    def __init__(self) -> None:
        self.done: dict[Expr, Expr] = {}

    def __call__(self, node: Expr) -> Expr:
        if node not in self.done:
            self.done[node] = self._apply(node)
        return self.done[node]

    def _apply(self, node: Expr) -> Expr:
        if (source := unrounded(node)) is not None:
            return self(source)
        if isinstance(node, Reduce) and node.kind == "add":
            body = node.body
            while (source := unrounded(body)) is not None:
                body = source
            if len(parts := factors(body)) > 1:
                return rebuild(node, [multiplied(map(self._keep_rounding, parts), body)])
        return rebuild(node, [self(child) for child in node.children])

    def _keep_rounding(self, factor: Expr) -> Expr:
        source = unrounded(factor)
        if source is None:
            return self(factor)
        return cast(cast(self(source), factor.children[0].dtype), F32)
