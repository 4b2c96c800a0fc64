"""Write index expressions as the formulas of a manifest."""

from collections.abc import Mapping

from xeflash_runtime.artifact import Formula

from ..errors import CompileError
from ..ir import index
from ..ir.dtypes import I1
from ..ir.expr import Const, Expr, Op
from ..ir.scalar import operands

_VARIADIC = ("+", "*", "min", "max", "and", "or")
_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "floordiv": "//"},
    **{"eq": "==", "lt": "<", "le": "<="},
    **{name: name for name in ("min", "max", "select")},
}
_ON_BOOLEANS = _OPERATORS | {"xor": "!=", "and": "and", "or": "or", "not": "not"}  # not bitwise


class Formulas:
    """`names` holds what a launch knows, and `derived` the value of those that it works out."""

    def __init__(self, names: Mapping[Expr, str], derived: Mapping[Expr, Expr]) -> None:
        self._names, self._derived = names, derived
        self._done: dict[Expr, Formula] = {}

    def __call__(self, x: Expr) -> Formula:
        if x not in self._done:
            self._done[x] = self._write(x)
        return self._done[x]

    def _write(self, x: Expr) -> Formula:
        if x in self._derived:
            return self(self._derived[x])
        if x in self._names:
            return self._names[x]
        if isinstance(x, Const) and not x.dtype.is_float:
            return int(x.value)
        if isinstance(x, Op) and not x.dtype.is_float:
            if remainder := _remainder(x):
                return ("%", *map(self, remainder))
            parts = tuple(map(self, x.children))
            if x.name == "cast" and x.dtype.bits >= min(32, x.children[0].dtype.bits):
                return parts[0]
            if x.name == "truncdiv":
                signs = [("select", ("<", each, 0), -1, 1) for each in parts]
                sizes = (("*", sign, each) for sign, each in zip(signs, parts, strict=True))
                return ("*", *signs, ("//", *sizes))
            if name := (_ON_BOOLEANS if x.dtype is I1 else _OPERATORS).get(x.name):
                return (name, *(each for part in parts for each in _spliced(name, part)))
        raise CompileError(f"a size must follow from the sizes of the arguments, but one is {x}")


def _remainder(x: Op) -> tuple[Expr, ...]:
    """`(a, b)`, if `x` is `a - b*(a // b)`, which is how indices spell a remainder."""
    atoms = (atom for monomial in index.terms(x) for atom in monomial) if x.name == "add" else ()
    quotients = (operands(atom, "floordiv") for atom in atoms)
    return next((pair for pair in quotients if pair and pair[0] % pair[1] is x), ())


def _spliced(operator: str, operand: Formula) -> tuple[Formula, ...]:
    """What `operand` adds to the operands of `operator`: a sum within a sum adds its terms."""
    if operator in _VARIADIC and isinstance(operand, tuple) and operand[0] == operator:
        return operand[1:]
    return (operand,)
