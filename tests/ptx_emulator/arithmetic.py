"""The instructions that each thread does by itself, on arrays of their own type."""

import ml_dtypes
import numpy as np

TYPES = {
    **{f"{kind}{bits}": np.dtype(f"{letter}{bits // 8}") for bits in (8, 16, 32, 64)
       for kind, letter in (("b", "u"), ("u", "u"), ("s", "i"))},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "pred": np.dtype("u1"),
}  # fmt: skip

_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_COMPARISONS = {
    **{"eq": np.equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "ne": lambda a, b: (a < b) | (a > b)},
    **{"num": lambda a, b: (a == a) & (b == b), "nan": lambda a, b: (a != a) | (b != b)},
}


def _divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _fma(a, b, c):
    if a.itemsize < 8:
        return a.astype("f8") * b + c
    high_a, high_b = ((x.view("u8") >> 27 << 27).view("f8") for x in (a, b))
    low_a, low_b = a - high_a, b - high_b
    exact = high_a * high_b + c + (high_a * low_b + low_a * high_b) + low_a * low_b
    return np.where(np.isfinite(exact), exact, a * b + c)


def _permute(a, b, selector):
    eight = a.astype("u8") | b.astype("u8") << 32
    result = np.zeros_like(eight)
    for position in range(4):
        choice = (selector >> 4 * position).astype("u8")
        byte = eight >> (choice & 7) * 8 & 0xFF
        result |= np.where(choice & 8, (byte >> 7) * 0xFF, byte) << 8 * position
    return result


PLAIN = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"min": np.fmin, "max": np.fmax, "div": _divide, "rem": np.fmod, "fma": _fma},
    **{"sqrt": np.sqrt, "rcp": np.reciprocal, "ex2": np.exp2, "prmt": _permute},
    "mad": lambda a, b, c: a * b + c,
    "copysign": lambda sign, size: np.copysign(size, sign),
}


def compute(name, modifiers, read):
    """`read(position, type)` gives a source operand."""
    kind = modifiers[-1]
    dtype = TYPES.get(kind)
    if name == "cvt":
        return _convert(modifiers, read)
    if name == "selp":
        return np.where(read(2, "pred"), read(0, kind), read(1, kind))
    if name == "setp":
        a, b, test = read(0, kind), read(1, kind), modifiers[0]
        unordered = test not in _COMPARISONS
        return _COMPARISONS[test[:2] if unordered else test](a, b) | (
            unordered & _COMPARISONS["nan"](a, b)
        )
    if name in ("shl", "shr"):
        count = np.minimum(read(1, "u32"), 8 * dtype.itemsize).astype(dtype)
        return (np.left_shift if name == "shl" else np.right_shift)(read(0, kind), count)
    if name == "bfe":
        spare = (8 * dtype.itemsize - read(2, "u32")).astype(dtype)
        return read(0, kind) << spare - read(1, "u32").astype(dtype) >> spare
    if name == "not" and kind == "pred":
        return read(0, kind) ^ 1
    if "hi" in modifiers:
        product = read(0, kind).astype(object) * read(1, kind).astype(object)
        return (product >> 8 * dtype.itemsize).astype(dtype)
    if "wide" in modifiers:
        wide = f"{kind[0]}{16 * dtype.itemsize}"
        product = read(0, kind).astype(TYPES[wide]) * read(1, kind)
        return product + read(2, wide) if name == "mad" else product
    function = {"min": np.minimum, "max": np.maximum}[name] if "NaN" in modifiers else PLAIN[name]
    count = getattr(function, "nin", None) or function.__code__.co_argcount
    result = function(*(read(n, kind) for n in range(count))).astype(dtype)
    return np.where(abs(result) < 2.0**-126, 0, result) if "ftz" in modifiers else result


def _convert(modifiers, read):
    *how, target, source = modifiers
    if target.endswith("x2"):
        high, low = (read(n, source).astype(TYPES[target[:-2]]).view("u2") for n in (0, 1))
        return high.astype("u4") << 16 | low
    value, dtype = read(0, source), TYPES[target]
    if rounding := _ROUNDINGS.get(how[0] if how else ""):
        value = rounding(value)
        if dtype.kind != "f":
            limits = np.iinfo(dtype)
            value = np.nan_to_num(value.astype("f8")).clip(limits.min, limits.max)
    return value.astype(dtype)
