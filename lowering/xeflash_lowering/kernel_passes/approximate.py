"""Write f32 exponentials, and the functions built on them, as arithmetic that vectorises.

    2**x  =  2**n * p(x - n),    n the nearest integer to x

Each polynomial interpolates its function at Chebyshev points, which is within a bit of the best.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..ir.dtypes import F32, I32
from ..ir.expr import Const, Expr, Op
from ..ir.kernel import Kernel, map_exprs
from ..ir.rewrite import rewriter
from ..ir.scalar import cast, const, horner, op, select
from ..ir.semantics import ROUNDER

_BIAS = 127
# A smaller weight counts as zero. Its product with an ordinary value could be subnormal, and each
# subnormal operand costs an Intel core a microcode assist.
_LEAST_EXPONENT = -100


def approximate(kernel: Kernel, degree: int, scales: bool = False) -> Kernel:
    """`degree` is that of a softmax's weights: 5 for f32's accuracy, 3 for that of 16 bits.

    A machine that `scales` has the operations "fraction" and "scale2".
    """
    fast = _scaled_exp2 if scales else exp2fast
    expansions: dict[str, Callable[[Expr], Expr]] = {
        "exp2fast": lambda x: fast(x, degree),
        "exp": exp,
        "tanh": tanh,
        "erf": erf,
    }

    def with_factor(node: Expr) -> Expr | None:
        """A power of two that multiplies an exponential goes into its coefficients."""
        match node:
            case Op(name="mul", children=(Op(name="exp2fast", children=(x,)), Const(value=by))):
                fraction, exponent = math.frexp(by)
                if node.dtype is F32 and fraction == 0.5 and -32 <= exponent <= 0:
                    return fast(x, degree, exponent - 1)
        return None

    def alone(node: Expr) -> Expr | None:
        if isinstance(node, Op) and node.dtype is F32 and node.name in expansions:
            return expansions[node.name](node.children[0])
        return None

    first, second = rewriter(with_factor), rewriter(alone)
    return replace(kernel, body=map_exprs(kernel.body, lambda x: second(first(x))))


@cache
def _fit(function: Callable[[Any], Any], degree: int, low: float, high: float) -> list[float]:
    """The polynomial that meets the function at Chebyshev's points, from its constant up."""
    angles = np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1)
    points = (low + high + (high - low) * np.cos(angles)) / 2
    powers = np.vander(points, increasing=True)
    return [float(each) for each in np.linalg.solve(powers, function(points))]


def _exp2_slope(r: Any) -> Any:
    return np.divide(np.expm1(r * math.log(2)), r, out=np.full_like(r, math.log(2)), where=r != 0)


def fraction_exp2(r: Expr, degree: int, power: int = 0, start: float = -0.5) -> Expr:
    """2**(r + power), for r from `start` to one more. Exact at 0."""
    coefficients = [1.0, *_fit(_exp2_slope, degree - 1, start, start + 1)]
    return horner(r, [math.ldexp(each, power) for each in coefficients])


def _power_of_two(biased: Expr) -> Expr:
    return cast(op("shl", biased, 23), F32, "bitcast")


def _scaled_exp2(x: Expr, degree: int, power: int = 0) -> Expr:
    """As `exp2fast`."""
    polynomial = fraction_exp2(op("fraction", x), degree, power, start=0)
    return select(x < _LEAST_EXPONENT - power, 0, op("scale2", polynomial, x))


def exp2fast(x: Expr, degree: int, power: int = 0) -> Expr:
    """2**(x + power)."""
    least = _LEAST_EXPONENT - power
    x = select(x < least, least, x)
    x = select(x > _BIAS, _BIAS, x)
    # The exponent field counts from `least`, where it is 0 and so makes the result 0.
    shifted = x + (ROUNDER - least)
    fraction = fraction_exp2(x - (shifted - (ROUNDER - least)), degree, _BIAS + _LEAST_EXPONENT)
    return fraction * _power_of_two(cast(shifted, I32, "bitcast"))


def exp(x: Expr) -> Expr:
    x = select(x < -104, -104, x)
    x = select(x > 89, 89, x)
    log2e = const(math.log2(math.e), F32)
    shifted = op("fma", x, log2e, ROUNDER)
    r = op("fma", x, math.log2(math.e) - log2e.value, op("fma", x, log2e, ROUNDER - shifted))
    # In two steps, since 2**n alone is out of range near either end.
    n = cast(shifted, I32, "bitcast") - cast(const(ROUNDER, F32), I32, "bitcast")
    half = op("shr", n, 1)
    return fraction_exp2(r, 6) * _power_of_two(half + _BIAS) * _power_of_two(n - half + _BIAS)


def _tanh_ratio(square: Any) -> Any:
    return np.tanh(np.sqrt(square)) / np.sqrt(square)


def tanh(x: Expr) -> Expr:
    size = op("abs", x)
    decay = exp2fast(size * (-2 * math.log2(math.e)), 6)
    near_zero = x * horner(x * x, _fit(_tanh_ratio, 4, 0, 0.25))
    return select(size < 0.5, near_zero, op("copysign", (1 - decay) / (1 + decay), x))


def _erf_ratio(square: Any) -> Any:
    return np.array([math.erf(math.sqrt(each)) / math.sqrt(each) for each in square])


def _log2_erfc(x: Any) -> Any:
    return np.array([math.log2(math.erfc(each + 2.5)) for each in x])


def erf(x: Expr) -> Expr:
    size = op("abs", x)
    near_zero = x * horner(x * x, _fit(_erf_ratio, 6, 0, 1))
    tail = exp2fast(horner(select(size > 4, 4, size) - 2.5, _fit(_log2_erfc, 9, -1.5, 1.5)), 6)
    return select(size < 1, near_zero, op("copysign", 1 - tail, x))
