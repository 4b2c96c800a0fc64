"""Integer expressions over the sizes, strides and alignment of a call's arrays.

    ("//", ("+", "arg0.size1", 63), 64)

is the number of 64-row tiles in the first argument. Comparisons give 0 or 1, and any value other
than 0 counts as true.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from xeflash_runtime.errors import Error

# The first element of a tuple is the operator.
Formula: TypeAlias = int | str | tuple["Formula", ...]

MAX_DEPTH = 128
MAX_BITS = 128

_BINARY: dict[str, Callable[[int, int], int]] = {
    "-": operator.sub,
    "//": operator.floordiv,
    "%": operator.mod,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
}
_VARIADIC: dict[str, Callable[[Iterator[int]], int]] = {
    "+": sum,
    "*": math.prod,
    "min": min,
    "max": max,
    "and": all,
    "or": any,
}
_OPERAND_COUNTS = {
    **dict.fromkeys(_BINARY, (2, 2)),
    **dict.fromkeys(_VARIADIC, (0, math.inf)),
    "min": (1, math.inf),
    "max": (1, math.inf),
    "not": (1, 1),
    "select": (3, 3),
}


def names_in(formula: object, depth: int = 0) -> set[str]:
    """The names that `formula` uses. Raises if it is not well formed."""
    if depth > MAX_DEPTH:
        raise Error(f"a formula is nested more than {MAX_DEPTH} deep")
    match formula:
        case int() if not isinstance(formula, bool):
            _bounded(formula)
            return set()
        case str():
            return {formula}
        case tuple((str(op), *operands)):
            if op not in _OPERAND_COUNTS:
                raise Error(f"unknown operator {op!r} in a formula")
            fewest, most = _OPERAND_COUNTS[op]
            if not fewest <= len(operands) <= most:
                raise Error(f"{op!r} cannot take {len(operands)} operands")
            return {name for operand in operands for name in names_in(operand, depth + 1)}
    raise Error(f"{formula!r} is not a formula")


def evaluate(formula: Formula, values: Mapping[str, int]) -> int:
    """The value of `formula`. "and", "or" and "select" evaluate only the operands they need."""
    match formula:
        case int():
            return formula
        case str():
            return values[formula]
        case ("select", condition, if_true, if_false):
            return evaluate(if_true if evaluate(condition, values) else if_false, values)
        case ("not", operand):
            return int(not evaluate(operand, values))
        case (str(op), left, right) if op in _BINARY:
            try:
                return int(_BINARY[op](evaluate(left, values), evaluate(right, values)))
            except ZeroDivisionError:
                raise Error(f"division by zero in {describe(formula)}") from None
    operands = (evaluate(each, values) for each in formula[1:])
    return _bounded(int(_VARIADIC[str(formula[0])](operands)))


def _bounded(value: int) -> int:
    if value.bit_length() > MAX_BITS:
        raise Error(f"a formula's value has more than {MAX_BITS} bits")
    return value


def describe(formula: Formula) -> str:
    """`formula` as it reads in a message."""
    if not isinstance(formula, tuple):
        return str(formula)
    op, *operands = map(describe, formula)
    if op in ("min", "max", "not", "select") or len(operands) < 2:
        return f"{op}({', '.join(operands)})"
    return f"({f' {op} '.join(operands)})"
