"""Arithmetic, comparisons and logic, component by component."""

from collections.abc import Callable

import numpy as np

from xeflash_runtime.simulator.batch import Batch
from xeflash_runtime.simulator.operation import Builder, Operation, Site, per_lane
from xeflash_runtime.simulator.values import Array, signed

Function = Callable[..., Array]


def on_signed(function: Function) -> Function:
    return lambda *values: function(*map(signed, values))


def _negated(function: Function) -> Function:
    return lambda *values: ~function(*values)


def _division(function: Function, is_signed: bool) -> Builder:
    def run(batch: Batch, dividend: Array, divisor: Array) -> Array:
        batch.forbid(divisor == 0, "integer division by zero")
        if not is_signed:
            return function(dividend, divisor)
        left, right = signed(dividend), signed(divisor)
        overflows = (right == -1) & (left == np.iinfo(left.dtype).min)
        batch.forbid(overflows, "signed integer division overflows")
        return function(left, right).view(dividend.dtype)

    return lambda site: Operation(run, site.operands)


def _shift(function: Function) -> Function:
    # A shift by the width or more has an undefined result, but is allowed. Xe wraps the amount.
    return lambda base, amount: function(base, (amount % (8 * base.itemsize)).astype(base.dtype))


def _bit_count(site: Site) -> Operation:
    dtype = site.type.dtype
    return Operation(lambda _, value: np.bitwise_count(value).astype(dtype), site.operands)


def _less_or_greater(left: Array, right: Array) -> Array:
    return (left < right) | (left > right)


def _unordered(left: Array, right: Array) -> Array:
    return np.asarray(np.isnan(left) | np.isnan(right))


_ORDERINGS: dict[str, tuple[Function, Function]] = {
    "LessThan": (np.less, np.greater_equal),
    "LessThanEqual": (np.less_equal, np.greater),
    "GreaterThan": (np.greater, np.less_equal),
    "GreaterThanEqual": (np.greater_equal, np.less),
}

_FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("OpSNegate", "OpFNegate"), np.negative),
    **dict.fromkeys(("OpIAdd", "OpFAdd"), np.add),
    **dict.fromkeys(("OpISub", "OpFSub"), np.subtract),
    **dict.fromkeys(("OpIMul", "OpFMul", "OpVectorTimesScalar"), np.multiply),
    "OpFDiv": np.divide,
    "OpFRem": np.fmod,
    "OpFMod": np.mod,
    "OpDot": lambda left, right: (left * right).sum(axis=0, keepdims=True),
    "OpShiftLeftLogical": _shift(np.left_shift),
    "OpShiftRightLogical": _shift(np.right_shift),
    "OpShiftRightArithmetic": on_signed(_shift(np.right_shift)),
    **dict.fromkeys(("OpBitwiseOr", "OpLogicalOr"), np.bitwise_or),
    **dict.fromkeys(("OpBitwiseAnd", "OpLogicalAnd"), np.bitwise_and),
    **dict.fromkeys(("OpNot", "OpLogicalNot"), np.invert),
    "OpBitwiseXor": np.bitwise_xor,
    "OpSelect": np.where,
    "OpAny": lambda value: value.any(axis=0, keepdims=True),
    "OpAll": lambda value: value.all(axis=0, keepdims=True),
    "OpIsNan": np.isnan,
    "OpIsInf": np.isinf,
    "OpIsFinite": np.isfinite,
    "OpIsNormal": lambda value: np.isfinite(value) & (abs(value) >= np.finfo(value.dtype).tiny),
    "OpSignBitSet": np.signbit,
    "OpOrdered": _negated(_unordered),
    "OpUnordered": _unordered,
    **dict.fromkeys(("OpIEqual", "OpLogicalEqual", "OpPtrEqual", "OpFOrdEqual"), np.equal),
    **dict.fromkeys(("OpINotEqual", "OpLogicalNotEqual", "OpPtrNotEqual"), np.not_equal),
    **dict.fromkeys(("OpFOrdNotEqual", "OpLessOrGreater"), _less_or_greater),
    "OpFUnordEqual": _negated(_less_or_greater),
    "OpFUnordNotEqual": np.not_equal,
    **{
        prefix + name: function
        for name, (holds, fails) in _ORDERINGS.items()
        for prefix, function in [
            ("OpU", holds),
            ("OpS", on_signed(holds)),
            ("OpFOrd", holds),
            ("OpFUnord", _negated(fails)),
        ]
    },
}

BUILDERS: dict[str, Builder] = {
    **{name: per_lane(function) for name, function in _FUNCTIONS.items()},
    "OpUDiv": _division(np.floor_divide, is_signed=False),
    "OpUMod": _division(np.mod, is_signed=False),
    "OpSDiv": _division(lambda left, right: (left - np.fmod(left, right)) // right, is_signed=True),
    "OpSRem": _division(np.fmod, is_signed=True),
    "OpSMod": _division(np.mod, is_signed=True),
    "OpBitCount": _bit_count,
}
