"""Elementwise operations in C. Operands and results are safe to nest without more parentheses."""

import math
from collections.abc import Sequence

import numpy as np

from ...ir.dtypes import BF16, F16, F32, F64, HALVES, I1, I8, I16, I32, I64, INDEX, QUARTERS, DType
from ..llvm.spirv import OPENCL_NAMES
from .code import bare

TYPES = {I1: "bool", I8: "char", I16: "short", I32: "int", I64: "long", INDEX: "long"}
TYPES |= {F16: "ushort", BF16: "ushort", F32: "float", F64: "double"}
TYPES |= dict.fromkeys(QUARTERS, "char")  # only ever moved, as their bits
UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}

_COMPARISONS = {"eq": "==", "lt": "<", "le": "<=", "ltu": "<"}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_SIGNS |= {"shl": "<<", "shr": ">>", "shru": ">>", **_COMPARISONS}


def stored(dtype: DType) -> str:
    """The type of an element in memory."""
    return "uchar" if dtype is I1 else TYPES[dtype]


def call(name: str, *operands: object) -> str:
    return f"{name}({', '.join(bare(str(each)) for each in operands)})"


def literal(number: float, dtype: DType) -> str:
    if dtype in HALVES:
        bits = (
            np.float16(number).view("u2") if dtype is F16 else np.float32(number).view("u4") >> 16
        )
        return f"(ushort)0x{int(bits):04X}"
    if dtype in QUARTERS:
        return f"(char){np.array(number, dtype.numpy).view(np.int8)}"
    if dtype is I1:
        return "true" if number else "false"
    if not dtype.is_float:
        text = "LONG_MIN" if number == -(2**63) else str(int(number))
        text = "INT_MIN" if number == -(2**31) else text
    elif math.isfinite(number):
        text = str(np.float32(number)) + "f" if dtype is F32 else repr(float(number))
    else:
        text = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    text = f"({text})" if text.startswith("-") else text
    return text if dtype in (I32, INDEX, F32) else f"({TYPES[dtype]}){text}"


def operation(name: str, dtype: DType, operands: Sequence[str]) -> str:
    """`dtype` is that of the operands."""
    if name == "select":
        return "({} ? {} : {})".format(*operands)
    if dtype in HALVES:
        result = operation(name, F32, [call(f"from_{dtype}", each) for each in operands])
        return result if name in _COMPARISONS else call(f"to_{dtype}", result)
    if not dtype.is_float:
        return _on_integers(name, dtype, operands)
    a, b = operands[0], operands[-1]
    if name in _SIGNS:
        return f"({a} {_SIGNS[name]} {b})"
    if name in ("max", "min"):  # fmax and fmin would drop a NaN
        return f"({a} {'>' if name == 'max' else '<'} {b} || isnan({a}) ? {a} : {b})"
    return f"(-{a})" if name == "neg" else call(OPENCL_NAMES.get(name, name), *operands)


def _on_integers(name: str, dtype: DType, operands: Sequence[str]) -> str:
    type_, a, b = TYPES[dtype], operands[0], operands[-1]
    if name in ("min", "max", "maxany"):
        return f"({a} {'<' if name == 'min' else '>'} {b} ? {a} : {b})"
    if name == "not":
        return f"(!{a})" if dtype is I1 else f"({type_})~{a}"
    # Signed overflow is undefined in C, and narrow operands are promoted to int.
    if name in ("add", "sub", "mul", "neg", "shl"):
        a = f"({UNSIGNED[max(dtype.bytes, 4)]}){a}"
    elif name in ("shru", "divu", "ltu"):
        a, b = (f"({UNSIGNED[dtype.bytes]}){each}" for each in (a, b))
    elif name == "shr":
        a = f"({type_}){a}"
    if name in _SIGNS:
        text = f"({a} {_SIGNS[name]} {b})"
    else:
        text = f"(-{a})" if name == "neg" else call(name, *(a, b)[: len(operands)])
    if name in _COMPARISONS or (dtype is I1 and name in ("and", "or", "xor")):
        return text
    return f"({text} & 1)" if dtype is I1 else f"({type_}){text}"


def convert(name: str, value: str, source: DType, target: DType) -> str:
    if name == "bitcast":
        return call(f"as_{TYPES[target]}", f"({TYPES[source]}){value}")
    if source in HALVES:
        return convert(name, call(f"from_{source}", value), F32, target)
    if source is target:
        return value
    if target in HALVES:
        return call(f"to_{target}", convert(name, value, source, F32))
    if target is I1:
        return f"({value} != 0)" if source.is_float else f"({value} & 1)"
    if name == "castu":
        value = f"({UNSIGNED[(target if source.is_float else source).bytes]}){value}"
    return f"({TYPES[target]}){value}"
