"""Differentiate a scalar expression, in reverse mode.

    y = tanh(x * w)      gives      dx = dy * (1 - y*y) * w,      dw = dy * (1 - y*y) * x

The gradient is another expression over the same axes, which shares the nodes of the original. It is
for one point: whoever asks for it adds up the points that read the same element.
"""

import math
from collections.abc import Callable, Collection

from .dtypes import computed_in
from .expr import Expr, Op
from .rewrite import walk
from .scalar import cast, const, equal, op, operands, select

Rule = Callable[..., tuple[Expr | None, ...]]


def _winner(gradient: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """For max(a, b). A tie is shared, so that max(x, x) has the slope of x."""
    share = select(equal(a, b), const(0.5, a.dtype), select(a > b, const(1, a.dtype), 0))
    return gradient * share, gradient * (1 - share)


def _power(gradient: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    by_base = select(equal(b, 0), 0, gradient * b * op("pow", a, b - 1))
    return by_base, select(equal(a, 0), 0, gradient * y * op("log", a))


# From the gradient `g` of a result `y`, and from the operands, the gradient of each operand.
_RULES: dict[str, Rule] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "neg": lambda g, y, x: (-g,),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -g * y / b),
    "fma": lambda g, y, a, b, c: (g * b, g * a, g),
    "fmod": lambda g, y, a, b: (g, -g * op("trunc", a / b)),
    "pow": _power,
    "atan2": lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)),
    "abs": lambda g, y, x: (select(x > 0, g, select(x < 0, -g, 0)),),
    "max": lambda g, y, a, b: _winner(g, a, b),
    "min": lambda g, y, a, b: _winner(g, b, a),
    "select": lambda g, y, condition, a, b: (
        None,
        select(condition, g, 0),
        select(condition, 0, g),
    ),
    "cast": lambda g, y, x: (cast(g, computed_in(x.dtype)),),
    "exp": lambda g, y, x: (g * y,),
    "exp2": lambda g, y, x: (g * y * math.log(2),),
    "expm1": lambda g, y, x: (g * (y + 1),),
    "log": lambda g, y, x: (g / x,),
    "log2": lambda g, y, x: (g / x / math.log(2),),
    "log1p": lambda g, y, x: (g / (x + 1),),
    "sqrt": lambda g, y, x: (g / y * 0.5,),
    "sin": lambda g, y, x: (g * op("cos", x),),
    "cos": lambda g, y, x: (-g * op("sin", x),),
    "tanh": lambda g, y, x: (g * (1 - y * y),),
    "erf": lambda g, y, x: (g * op("exp", -x * x) * (2 / math.sqrt(math.pi)),),
}
_FLAT = ("floor", "ceil", "trunc", "roundeven")


def gradients(result: Expr, gradient: Expr, inputs: Collection[Expr]) -> dict[Expr, Expr]:
    """The gradient of each of `inputs`, given that of `result`. What lies below one is constant."""
    order = list(walk(result, into=lambda node: node not in inputs and isinstance(node, Op)))
    active = set(inputs)
    for node in order:
        if _passes_gradients(node) and not active.isdisjoint(node.children):
            active.add(node)
    found = {result: gradient} if result in active else {}
    for node in reversed(order):
        if node in found and node not in inputs:
            assert isinstance(node, Op)
            parts = _RULES[node.name](found[node], node, *node.children)
            for child, part in zip(node.children, parts, strict=True):
                if child in active and part is not None:
                    found[child] = found[child] + part if child in found else part
    return {x: found.get(x, const(0, computed_in(x.dtype))) for x in inputs}


def detached(x: Expr) -> Expr:
    """`x`, as a value through which no gradient passes."""
    return op("copysign", x, x) if x.dtype.is_float else x


def _passes_gradients(node: Expr) -> bool:
    is_detached = len(set(operands(node, "copysign"))) == 1
    return isinstance(node, Op) and node.dtype.is_float and not (is_detached or node.name in _FLAT)
