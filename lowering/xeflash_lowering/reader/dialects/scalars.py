"""What the operations of `arith` and `math` are in terms of the IR's own."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from ...ir.dtypes import F32, F64, HALVES, I1, I8, INDEX, DType
from ...ir.expr import FALSE, TRUE, ZERO, Axis, Expr, Op
from ...ir.index import ceil_divide, nonnegative
from ...ir.scalar import cast, const, equal, horner, op, select
from ..sizes import known_at_launch

Formula: TypeAlias = Callable[..., Expr]


def is_nan(x: Expr) -> Expr:
    return ~equal(x, x)


def signed(x: Expr, dtype: DType) -> Expr:
    """A conversion that reads an integer as signed, so that a true i1 is -1."""
    if x.dtype is I1 and dtype is not I1:
        return select(x, const(-1, dtype), const(0, dtype))
    return cast(x, dtype)


def unsigned(x: Expr, dtype: DType) -> Expr:
    narrows = not (x.dtype.is_float or dtype.is_float) and dtype.bits <= x.dtype.bits
    is_natural = x.dtype is INDEX and nonnegative(x)
    return cast(x, dtype, "cast" if narrows or is_natural else "castu")


def choose(condition: Expr, a: Expr, b: Expr) -> Expr:
    """A select. torch-mlir broadcasts a dynamic dimension with `select(size == 1, 0, i)`."""
    tests_size = isinstance(condition, Op) and condition.name == "eq"
    if a is ZERO and isinstance(b, Axis) and tests_size and known_at_launch(condition):
        return b if condition is equal(b.extent, 1) else broadcast_index(b, condition)
    return select(condition, a, b)


def broadcast_index(axis: Axis, is_unit: Expr) -> Expr:
    return axis * select(is_unit, 0, 1)


def _less(a: Expr, b: Expr) -> Expr:
    return signed(a, I8) < signed(b, I8) if a.dtype is I1 else a < b


def _extremum(name: str, a: Expr, b: Expr) -> Expr:
    return op({"max": "and", "min": "or"}[name] if a.dtype is I1 else name, a, b)


def _ceil_divide(a: Expr, b: Expr) -> Expr:
    if a.dtype is INDEX and nonnegative(b):
        return ceil_divide(a, b)
    return a // b + cast(~equal(a % b, 0), a.dtype)


def _ceil_divide_unsigned(a: Expr, b: Expr) -> Expr:
    if a.dtype is INDEX and nonnegative(a) and nonnegative(b):
        return _ceil_divide(a, b)
    return select(equal(a, 0), 0, op("divu", a - 1, b) + 1)


def _remainder(division: str, a: Expr, b: Expr) -> Expr:
    return a - op(division, a, b) * b


def _round(x: Expr) -> Expr:
    """To the nearest integer, with ties away from zero."""
    whole = op("trunc", x)
    away = op("copysign", op("abs", whole) + 1, x)
    return select(op("abs", x - whole) >= 0.5, away, whole)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    power: Expr = const(1, base.dtype)
    square = base
    for bit in range(base.dtype.bits - 1):
        power = select(equal(op("shr", exponent, bit) & 1, 0), power, power * square)
        square = square * square
    return select((exponent < 0) & ~equal(op("abs", base), 1), 0, power)


def _widened(formula: Formula) -> Formula:
    """A formula of several steps rounds to a 16-bit type only once."""

    def apply(x: Expr) -> Expr:
        return cast(formula(cast(x, F32)), x.dtype) if x.dtype in HALVES else formula(x)

    return apply


def _odd(formula: Formula) -> Formula:
    return lambda x: op("copysign", formula(op("abs", x)), x)


def _sinh(x: Expr) -> Expr:
    return (op("expm1", x) - op("expm1", -x)) * 0.5


def _cathetus(x: Expr) -> Expr:
    return op("sqrt", (1 - x) * (1 + x))


def _asinh(x: Expr) -> Expr:
    near = op("log1p", x + x * x / (1 + op("sqrt", x * x + 1)))
    return select(x > 1e9, op("log", x) + math.log(2), near)


def _acosh(x: Expr) -> Expr:
    return op("log1p", x - 1 + op("sqrt", x - 1) * op("sqrt", x + 1))


def _erfc(x: Expr) -> Expr:
    """`1 - erf(x)` cancels as x grows, so Laplace's continued fraction takes over, in w = 1/x²."""
    w = np.polynomial.Polynomial([0, 1])
    above, below = w * 0, w**0
    for n in range(60 if x.dtype is F64 else 12, 0, -1):
        above, below = n * (n - 0.5) * w**2 * below, (1 + (2 * n + 0.5) * w) * below - above
    size = select(x > 30, 30, x)  # past which it is zero
    square = size * size
    top, bottom = (horner(1 / square, [*p.coef]) for p in (below, (1 + w / 2) * below - above))
    decay = op("exp", -square) * (1 - op("fma", size, size, -square))
    return select(x > 1.25, decay * (top / (bottom * size * math.sqrt(math.pi))), 1 - op("erf", x))


_COMPOSED: dict[str, Formula] = {
    "rsqrt": lambda x: 1 / op("sqrt", x),
    "cbrt": _odd(lambda x: op("pow", x, 1 / 3)),
    "log10": lambda x: op("log", x) * math.log10(math.e),
    "tan": lambda x: op("sin", x) / op("cos", x),
    "sinh": _sinh,
    "cosh": lambda x: (op("exp", x) + op("exp", -x)) * 0.5,
    "asin": lambda x: op("atan2", x, _cathetus(x)),
    "acos": lambda x: op("atan2", _cathetus(x), x),
    "atan": lambda x: op("atan2", x, 1),
    "asinh": _odd(_asinh),
    "acosh": _acosh,
    "atanh": lambda x: (op("log1p", x) - op("log1p", -x)) * 0.5,
    "erfc": _erfc,
    "round": _round,
}


def _direct(
    arity: int, dialect: str, *alike: str, **renamed: str
) -> dict[str, tuple[int, Formula]]:
    names = {name: name for name in alike} | renamed
    return {f"{dialect}.{theirs}": (arity, partial(op, ours)) for theirs, ours in names.items()}


# Each has its number of operands, which are all of one type.
ON_FLOATS: dict[str, tuple[int, Formula]] = {
    **_direct(1, "arith", negf="neg"),
    **_direct(2, "arith", addf="add", subf="sub", mulf="mul", divf="div", remf="fmod"),
    **_direct(2, "arith", maximumf="max", minimumf="min", maxf="max", minf="min"),
    **_direct(2, "arith", maxnumf="maxnum", minnumf="minnum"),
    **_direct(1, "math", "exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "sin", "cos"),
    **_direct(1, "math", "tanh", "erf", "floor", "ceil", "trunc", "roundeven", absf="abs"),
    **_direct(2, "math", "copysign", "atan2", powf="pow"),
    **_direct(3, "math", "fma"),
    **_direct(3, "vector", "fma"),
    **{f"math.{name}": (1, _widened(formula)) for name, formula in _COMPOSED.items()},
    "math.clampf": (3, lambda x, low, high: op("max", op("min", x, high), low)),
    "math.isnan": (1, is_nan),
    "math.isinf": (1, lambda x: equal(op("abs", x), math.inf)),
    "math.isfinite": (1, lambda x: op("abs", x) < math.inf),
}
ON_INTEGERS: dict[str, tuple[int, Formula]] = {
    **_direct(2, "arith", addi="add", subi="sub", muli="mul", andi="and", ori="or", xori="xor"),
    **_direct(2, "arith", divsi="truncdiv", divui="divu", floordivsi="floordiv"),
    **_direct(2, "arith", shli="shl", shrsi="shr", shrui="shru"),
    **_direct(1, "math", absi="abs"),
    "arith.maxsi": (2, partial(_extremum, "max")),
    "arith.minsi": (2, partial(_extremum, "min")),
    "arith.maxui": (2, lambda a, b: a | b if a.dtype is I1 else select(op("ltu", a, b), b, a)),
    "arith.minui": (2, lambda a, b: a & b if a.dtype is I1 else select(op("ltu", a, b), a, b)),
    "arith.remsi": (2, partial(_remainder, "truncdiv")),
    "arith.remui": (2, partial(_remainder, "divu")),
    "arith.ceildivsi": (2, _ceil_divide),
    "arith.ceildivui": (2, _ceil_divide_unsigned),
    "math.ipowi": (2, _integer_power),
}

# Both tables are in the order of the numbers that the generic form uses.
INTEGER_PREDICATES: dict[str, Formula] = {
    "eq": equal,
    "ne": lambda a, b: ~equal(a, b),
    "slt": _less,
    "sle": lambda a, b: ~_less(b, a) if a.dtype is I1 else a <= b,
    "sgt": lambda a, b: _less(b, a),
    "sge": lambda a, b: ~_less(a, b) if a.dtype is I1 else a >= b,
    "ult": partial(op, "ltu"),
    "ule": lambda a, b: ~op("ltu", b, a),
    "ugt": lambda a, b: op("ltu", b, a),
    "uge": lambda a, b: ~op("ltu", a, b),
}
FLOAT_PREDICATES: dict[str, Formula] = {
    "false": lambda a, b: FALSE,
    "oeq": equal,
    "ogt": lambda a, b: a > b,
    "oge": lambda a, b: a >= b,
    "olt": lambda a, b: a < b,
    "ole": lambda a, b: a <= b,
    "one": lambda a, b: (a < b) | (a > b),
    "ord": lambda a, b: equal(a, a) & equal(b, b),
    "ueq": lambda a, b: ~((a < b) | (a > b)),
    "ugt": lambda a, b: ~(a <= b),
    "uge": lambda a, b: ~(a < b),
    "ult": lambda a, b: ~(a >= b),
    "ule": lambda a, b: ~(a > b),
    "une": lambda a, b: ~equal(a, b),
    "uno": lambda a, b: is_nan(a) | is_nan(b),
    "true": lambda a, b: TRUE,
}


def formula_for(on_floats: str, on_integers: str, dtype: DType) -> Formula | None:
    """Whichever of two operations applies to `dtype`."""
    entry = ON_FLOATS.get(on_floats) if dtype.is_float else ON_INTEGERS.get(on_integers)
    return entry[1] if entry else None
