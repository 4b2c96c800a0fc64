"""Write the functions that PTX has no instruction for as arithmetic.

NVIDIA's own library is not part of the driver. The functions that attention spends time in come
from `approximate`. The others are computed in f64, which leaves an f32 result one rounding off.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cache

from ...errors import CompileError
from ...ir.dtypes import F32, F64, I64
from ...ir.expr import Expr, Op
from ...ir.kernel import Kernel, map_exprs
from ...ir.rewrite import rewriter
from ...ir.scalar import cast, const, equal, horner, op, select
from ...kernel_passes.approximate import erf, exp, tanh

_MANTISSA, _BIAS = 52, 1023
_LN2_HIGH, _LN2_LOW = math.log(2), 2.3190468138462996e-17
_PIECE_BITS = 28  # times an f32, that many are exact in f64


def expand_functions(kernel: Kernel) -> Kernel:
    def rule(node: Expr) -> Expr | None:
        if not isinstance(node, Op) or not node.dtype.is_float:
            return None
        name, dtype = node.name, node.dtype
        if dtype is F32 and name in _IN_F32:
            return _IN_F32[name](*node.children)
        if dtype is F64 and name in (*_FOR_F32, "erf"):
            raise CompileError(
                f"sm80 has no {name} for f64", note="compute it in f32, or use the device host"
            )
        if wide := _FOR_F64.get(name) or _FOR_F32.get(name):
            return cast(wide(*(cast(x, F64) for x in node.children)), dtype)
        return None

    return replace(kernel, body=map_exprs(kernel.body, rewriter(rule)))


def _clamped(x: Expr, limit: float) -> Expr:
    return select(x < -limit, -limit, select(x > limit, limit, x))


def _small_expm1(x: Expr) -> Expr:
    """For |x| up to about log(2) / 2."""
    return x * horner(x, [1 / math.factorial(n) for n in range(1, 15)])


def _scaled(x: Expr, exponent: Expr) -> Expr:
    """In two steps, since 2**exponent alone is out of range near either end."""
    half = op("floor", exponent * 0.5)
    for part in (half, exponent - half):
        x *= cast(op("shl", cast(part + _BIAS, I64), _MANTISSA), F64, "bitcast")
    return x


def _exp(x: Expr) -> Expr:
    x = _clamped(x, 800)
    n = op("roundeven", x * math.log2(math.e))
    rest = op("fma", n, -_LN2_LOW, op("fma", n, -_LN2_HIGH, x))
    return _scaled(1 + _small_expm1(rest), _without_nan(n))


def _exp2(x: Expr) -> Expr:
    x = _clamped(x, 1200)
    n = op("roundeven", x)
    return _scaled(1 + _small_expm1((x - n) * _LN2_HIGH), _without_nan(n))


def _without_nan(x: Expr) -> Expr:
    return select(equal(x, x), x, 0)


def _expm1(x: Expr) -> Expr:
    return select(op("abs", x) < 0.35, _small_expm1(x), _exp(x) - 1)


def _tanh(x: Expr) -> Expr:
    decay = _expm1(op("abs", x) * -2)
    return op("copysign", decay / (decay + 2), x)


def _logarithm(x: Expr, per_octave: float, per_e: float) -> Expr:
    """x = 2**n * m with m near 1, and log(m) = 2*atanh((m - 1) / (m + 1))."""
    tiny = x < 2.0**-1000
    bits = cast(select(tiny, x * 2.0**100, x), I64, "bitcast")
    n = op("shr", bits - cast(const(math.sqrt(0.5), F64), I64, "bitcast"), _MANTISSA)
    m = cast(bits - op("shl", n, _MANTISSA), F64, "bitcast")
    ratio = (m - 1) / (m + 1)
    series = ratio * horner(ratio * ratio, [2 * per_e / n for n in range(1, 23, 2)])
    octaves = cast(n, F64)
    finite = op("fma", select(tiny, octaves - 100, octaves), per_octave, series)
    unusual = select(equal(x, 0), -math.inf, select(x > 0, x, math.nan))
    return select((x > 0) & (x < math.inf), finite, unusual)


def _log(x: Expr) -> Expr:
    return _logarithm(x, _LN2_HIGH, 1)


def _log2(x: Expr) -> Expr:
    return _logarithm(x, 1, math.log2(math.e))


def _log1p(x: Expr) -> Expr:
    """The last factor makes up for the rounding of 1 + x."""
    total = 1 + x
    exact = equal(total, 1) | equal(total, math.inf)
    return select(exact, x, _log(total) * (x / (total - 1)))


def _is_negative(x: Expr) -> Expr:
    return cast(x, I64, "bitcast") < 0


def _pow(x: Expr, y: Expr) -> Expr:
    size, whole = op("abs", x), equal(y, op("floor", y))
    odd = whole & ~equal(y * 0.5, op("floor", y * 0.5))
    power = select(equal(size, 1) & equal(y, y), 1, _exp2(y * _log2(size)))
    real = select((x < 0) & (size < math.inf) & ~whole, math.nan, power)
    return select(equal(y, 0) | equal(x, 1), 1, select(_is_negative(x) & odd, -real, real))


@cache
def _turns_per_radian() -> list[float]:
    """1 / (2*pi) as a sum of short pieces, enough for the largest f32. Pi is by Machin's series."""
    pi = sum(
        Fraction(weight * (-1) ** n, (2 * n + 1) * base ** (2 * n + 1))
        for weight, base in ((16, 5), (-4, 239))
        for n in range(60)
    )
    scales = (2 ** (_PIECE_BITS * n) for n in range(1, 9))
    return [math.floor(scale / (2 * pi)) % 2**_PIECE_BITS / scale for scale in scales]


def _sine(x: Expr, shift: float) -> Expr:
    """Whole turns are dropped from each exact product, so a large angle keeps its accuracy."""
    turns: Expr = const(shift, F64)
    for piece in _turns_per_radian():
        turns += x * piece - op("roundeven", x * piece)
        turns -= op("roundeven", turns)
    folded = select(op("abs", turns) > 0.25, op("copysign", 0.5, turns) - turns, turns)
    angle = folded * math.tau
    return angle * horner(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(8)])


def _atan2(y: Expr, x: Expr) -> Expr:
    up, along = op("abs", y), op("abs", x)
    steep = up > along
    slope = select(steep, along / up, up / along)
    slope = select(equal(up, along), cast(up > 0, F64), slope)
    for _ in range(2):  # halves the angle
        slope = slope / (1 + op("sqrt", op("fma", slope, slope, 1)))
    angle = slope * horner(slope * slope, [4 * (-1) ** n / (2 * n + 1) for n in range(8)])
    angle = select(steep, math.pi / 2 - angle, angle)
    return op("copysign", select(_is_negative(x), math.pi - angle, angle), y)


def _fmod(x: Expr, y: Expr) -> Expr:
    """Long division, in digits short enough that each step is exact."""
    rest, size = op("abs", x), op("abs", y)
    for place in range(9, -1, -1):
        unit = size * 2.0 ** (_PIECE_BITS * place)
        rest = select(rest < unit, rest, op("fma", -op("floor", rest / unit), unit, rest))
    return op("copysign", rest, x)


_Function = Callable[..., Expr]
_IN_F32: dict[str, _Function] = {
    "exp": exp,
    "tanh": tanh,
    "erf": erf,
    # These two stay as they are, since PTX has an instruction for them.
    "exp2": lambda x: op("exp2", x),
    "exp2fast": lambda x: op("exp2fast", x),
}
_FOR_F64: dict[str, _Function] = {
    "exp": _exp,
    "exp2": _exp2,
    "exp2fast": _exp2,
    "expm1": _expm1,
    "tanh": _tanh,
    "log": _log,
    "log2": _log2,
    "log1p": _log1p,
}
_FOR_F32: dict[str, _Function] = {  # these would lose bits of an f64
    "pow": _pow,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 0.25),
    "atan2": _atan2,
    "fmod": _fmod,
}
