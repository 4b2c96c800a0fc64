"""Constructors for scalar operations. Each returns the simplest equal expression that it knows."""

import math
from collections.abc import Iterable

import numpy as np

from . import index, overflow, semantics
from .dtypes import BF16, F32, HALVES, I1, I64, INDEX, QUARTERS, DType
from .expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Axis,
    Const,
    Expr,
    Load,
    Op,
    Operand,
    Reduce,
    Tensor,
    as_index,
)
from .interning import remembered

_SIGN_BIT = -(2**63)


def const(value: float, dtype: DType) -> Const:
    """`value`, rounded or wrapped to `dtype`."""
    if dtype is BF16 and (not value or not math.isfinite(value)):
        return Const(float(value), dtype)  # spares the import of ml_dtypes
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(float(np.array(value, "f8").astype(dtype.numpy)), dtype)
    half = 2 ** (dtype.bits - 1)
    return Const(int(value) & 1 if dtype is I1 else (int(value) + half) % (2 * half) - half, dtype)


@remembered
def identity(kind: str, dtype: DType) -> Const:
    return const(semantics.identity(kind, dtype), dtype)


def is_const(x: Expr, value: float) -> bool:
    return isinstance(x, Const) and bool(x.value == value)


def op(name: str, *inputs: Operand) -> Expr:
    """An operation that is not a conversion. A Python number takes the type of its neighbours."""
    for each in inputs:
        if not isinstance(each, (Expr, int)):  # As keys, 0.0 and -0.0 would be the same.
            return _simplified(name, *inputs)
    return _remembered_simplified(name, *inputs)


def _simplified(name: str, *inputs: Operand) -> Expr:
    values = inputs[1:] if name == "select" else inputs
    dtypes = {x.dtype for x in values if isinstance(x, Expr)}
    assert len(dtypes) <= 1, f"{name} of {sorted(map(str, dtypes))}"
    dtype = dtypes.pop() if dtypes else INDEX
    args = [x if isinstance(x, Expr) else const(x, dtype) for x in inputs]
    if name == "select":
        return _select(*args)
    if dtype is INDEX and (simple := _on_indices(name, *args)) is not None:
        return simple
    result = I1 if name in semantics.COMPARISONS else dtype
    if all(isinstance(x, Const) for x in args):
        return _fold(name, args, result)
    if dtype is I1:
        simple = _on_booleans(name, *args)
    else:
        simple = (_without_identity if dtype.is_float else _on_integers)(name, *args)
    return Op(name, args, result) if simple is None else simple


_remembered_simplified = remembered(_simplified)


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    return op("select", condition, chosen, otherwise)


def equal(a: Operand, b: Operand) -> Expr:
    return op("eq", a, b)


def all_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in conditions:
        result &= condition
    return result


def horner(x: Expr, coefficients: list[float]) -> Expr:
    """The polynomial with those coefficients, from its constant up."""
    total: Expr = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = op("fma", total, x, coefficient)
    return total


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Op) and condition.name == "and":
        return [part for child in condition.children for part in conjuncts(child)]
    return [] if condition is TRUE else [condition]


def cast(x: Expr, dtype: DType, name: str = "cast") -> Expr:
    """One of `semantics.CONVERSIONS`."""
    if x.dtype is dtype:
        return x
    if name == "cast" and isinstance(x, Const) and x.dtype.is_float and dtype.is_float:
        return const(x.value, dtype)
    if isinstance(x, Const):
        return _fold(name, [x], dtype)
    if name != "bitcast" and (x.dtype in QUARTERS or dtype in QUARTERS):
        return _through_f32(x, dtype, name)
    if name == "castu" and x.dtype is I1:
        name = "cast"
    if name == "cast" and not x.dtype.is_float and (exact := _exact_index(x)) is not None:
        x = exact
    elif isinstance(x, Op) and x.name == name == "cast" and _widens(x.children[0].dtype, x.dtype):
        (source,) = x.children
        # Passes know a rounding to 16 bits by its f32 operand.
        changes_half = source.dtype in HALVES and dtype in HALVES and source.dtype is not dtype
        x = source if (x.dtype.is_float or not dtype.is_float) and not changes_half else x
    return x if x.dtype is dtype else Op(name, (x,), dtype)


def _through_f32(x: Expr, dtype: DType, name: str) -> Expr:
    from . import float8  # which is written in terms of these constructors

    if x.dtype in QUARTERS:
        value, factor = float8.widened(x)
        return cast(value * factor, dtype, name)
    return float8.narrowed(cast(x, F32, name), dtype)


def load(tensor: Tensor, indices: Iterable[Expr], mask: Expr = TRUE) -> Expr:
    return const(0, tensor.dtype) if mask is FALSE else Load(tensor, indices, mask)


def reduction(kind: str, axis: Axis, body: Expr) -> Expr:
    if axis.extent is ZERO or body is identity(kind, body.dtype):
        return identity(kind, body.dtype)
    if axis.extent is ONE and axis not in body.free:
        return body
    return Reduce(kind, axis, body)


def _fold(name: str, args: list[Expr], dtype: DType) -> Const:
    values = [np.array(x.value).astype(x.dtype.numpy) for x in args if isinstance(x, Const)]
    return const(semantics.evaluate(name, values, dtype).item(), dtype)


def _widens(source: DType, target: DType) -> bool:
    return source.is_float == target.is_float and source.bits < target.bits


def _exact_index(x: Expr) -> Expr | None:
    """The index that an integer equals, if it was made from one and cannot have wrapped."""
    if isinstance(x, Const):
        return Const(x.value, INDEX)
    if isinstance(x, Op) and x.name == "cast" and x.dtype is not I1:
        (source,) = x.children
        if source.dtype is not INDEX:
            return None
        # Products of sizes count elements, and so fit. A hash has large factors, and wraps.
        counts = x.dtype.bits == 64 and all(abs(c) < 2**31 for c in index.terms(source).values())
        return source if counts or index.fits(source, x.dtype.bits) else None
    return None


def _on_indices(name: str, a: Expr, b: Expr = ZERO) -> Expr | None:
    match name:
        case "add" | "sub":
            return index.add(a, b, 1 if name == "add" else -1)
        case "neg":
            return index.add(ZERO, a, -1)
        case "mul":
            return index.multiply(a, b)
        case "floordiv":
            return index.floor_divide(a, b)
        case "min" | "max":
            return index.extremum(name, a, b)
        case "le" | "lt":
            rearranged = overflow.at_most(a, b, strictly=name == "lt")
            if rearranged is None:
                return _below(a, b) if name == "lt" else ~_below(b, a)
            return rearranged
        case "eq":
            return index.is_zero(a - b)
        case "abs":
            return index.extremum("max", a, -a)
        case "truncdiv" | "divu" | "ltu" if index.nonnegative(a) and index.nonnegative(b):
            return a < b if name == "ltu" else a // b
    return None


def _below(a: Expr, b: Expr) -> Expr:
    """`a < b` for indices, in a form that no later substitution turns into a difference."""
    return op("ltu", *(op("xor", cast(x, I64), _SIGN_BIT) for x in (a, b)))


def _compared_plainly(a: Expr, b: Expr) -> Expr | None:
    """Undoes `_below` once its sides read no memory, as after inlining."""
    sides = []
    for side in (a, b):
        match side:
            case Const(dtype=DType.I64):
                sides.append(as_index(side.value ^ _SIGN_BIT))
            case Op(name="xor", children=(x, Const(value=bit))) if bit == _SIGN_BIT:
                if (exact := _exact_index(x)) is not None and not overflow.reads_memory(exact):
                    sides.append(exact)
    return overflow.at_most(sides[0], sides[1], strictly=True) if len(sides) == 2 else None


def _on_integers(name: str, *args: Expr) -> Expr | None:
    """Exports do their index arithmetic in i32 and i64. This takes it back to indices."""
    if name == "ltu" and (plain := _compared_plainly(*args)) is not None:
        return plain
    indices = [exact for x in args if (exact := _exact_index(x)) is not None]
    if len(indices) == len(args) and (simple := _on_indices(name, *indices)) is not None:
        return simple if simple.dtype is I1 else cast(simple, args[0].dtype)
    return _without_identity(name, *args)


def _without_identity(name: str, a: Expr, b: Expr | None = None, *_: Expr) -> Expr | None:
    neutral = {"sub": "add", "div": "mul"}.get(name, name)
    if b is None or neutral not in semantics.REDUCTIONS:
        return None
    if b is identity(neutral, a.dtype):
        return a
    return b if name == neutral and a is identity(name, a.dtype) else None


def _on_booleans(name: str, a: Expr, b: Expr = FALSE) -> Expr | None:
    match name:
        case "not":
            if (slack := index.margin(a)) is not None:
                return slack < 0
            if isinstance(a, Op) and a.name in ("and", "or"):
                return op("or" if a.name == "and" else "and", *(~x for x in a.children))
            return a.children[0] if isinstance(a, Op) and a.name == "not" else None
        case "and" | "or" if a is b or identity("or" if name == "and" else "and", I1) in (a, b):
            return a if a is b or isinstance(a, Const) else b
        case "and" if b in conjuncts(a):
            return a
        case "xor" if TRUE in (a, b):
            return ~(b if a is TRUE else a)
        case "add" | "sub":
            return op("xor", a, b)
        case "mul":
            return a & b
        case "eq":
            return ~op("xor", a, b)
    return _without_identity(name, a, b)


def _select(condition: Expr, a: Expr, b: Expr) -> Expr:
    assert condition.dtype is I1 and a.dtype is b.dtype
    if isinstance(condition, Const) or a is b:
        return b if condition is FALSE else a
    if isinstance(condition, Op) and condition.name == "not":
        return _select(condition.children[0], b, a)
    if a.dtype is I1 and (isinstance(a, Const) or isinstance(b, Const)):
        if isinstance(a, Const):
            return condition | b if a is TRUE else ~condition & b
        return condition & a if b is FALSE else ~condition | a
    if not a.dtype.is_float and a.dtype is not INDEX:
        x, y = _exact_index(a), _exact_index(b)
        if x is not None and y is not None:
            return cast(_select(condition, x, y), a.dtype)
    return Op("select", (condition, a, b), a.dtype)


def operands(x: Expr, *names: str) -> tuple[Expr, ...]:
    """The operands of `x` if it is one of the named operations, and otherwise none."""
    return x.children if isinstance(x, Op) and x.name in names else ()
