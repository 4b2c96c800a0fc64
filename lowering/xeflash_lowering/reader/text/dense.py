"""The data of dense constants. Unlike xDSL, this keeps a splat small and reads hex as bits."""

import math
from collections.abc import Sequence

import numpy as np

from ...errors import CompileError
from ...ir.dtypes import I1, DType
from ...ir.semantics import Values
from .syntax import Type


def static_shape(declared: Type) -> tuple[int, ...]:
    if declared.kind == "scalar" or None in declared.shape:
        raise CompileError(f"a dense constant needs a static shape, not {declared}")
    return tuple(extent or 0 for extent in declared.shape)


def from_hex(text: str, declared: Type, header: int = 0) -> Values:
    """Little-endian elements, after `header` bytes."""
    shape, dtype = static_shape(declared), declared.dtype
    try:
        raw = np.frombuffer(bytes.fromhex(text.removeprefix("0x"))[header:], "u1")
    except ValueError:
        raise CompileError("the constant's data is not a hexadecimal string") from None
    count = math.prod(shape)
    if dtype is I1 and raw.size != count and raw.size == -(-count // 8):
        raw = np.unpackbits(raw, count=count, bitorder="little")
    if raw.size not in (dtype.bytes, count * dtype.bytes):
        raise CompileError(f"{declared} takes {count * dtype.bytes} bytes, not {raw.size}")
    data = raw != 0 if dtype is I1 else raw.view(dtype.numpy)
    return data.reshape(shape if data.size == count else ())


def from_literals(spellings: Sequence[str], shape: Sequence[int], declared: Type) -> Values:
    expected = static_shape(declared)
    if shape and tuple(shape) != expected and (spellings or math.prod(expected)):
        raise CompileError(f"a literal of shape {list(shape)} does not fit {declared}")
    return numbers(spellings, declared.dtype).reshape(expected if shape else ())


def numbers(spellings: Sequence[str], dtype: DType) -> Values:
    with np.errstate(all="ignore"):
        values = [_number(spelling, dtype) for spelling in spellings]
        return np.array(values, "f8" if dtype.is_float else "i8").astype(dtype.numpy)


def _number(spelling: str, dtype: DType) -> float:
    digits = spelling.lstrip("- ")
    sign = -1 if spelling.startswith("-") else 1
    if dtype is I1 and digits in ("true", "false"):
        return digits == "true"
    is_hex = digits.startswith("0x")
    if dtype.is_float and not is_hex and digits[0].isdigit():
        return sign * float(digits)
    if is_hex or digits.isdigit():
        value = sign * int(digits, 16 if is_hex else 10)
        if dtype.is_float and 0 <= value < 2**dtype.bits:
            return float(np.array(value, f"u{dtype.bytes}").view(dtype.numpy))
        if not dtype.is_float and -(2 ** (dtype.bits - 1)) <= value < 2**dtype.bits:
            return (value + 2**63) % 2**64 - 2**63
    raise CompileError(f"{spelling[:40]} is not a value of type {dtype}")
