"""The OpenCL.std extended instructions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from xeflash_runtime.simulator import datatypes, opcodes
from xeflash_runtime.simulator.batch import Batch
from xeflash_runtime.simulator.errors import Unsupported
from xeflash_runtime.simulator.instructions.access import advance, load, store
from xeflash_runtime.simulator.instructions.arithmetic import Function, on_signed
from xeflash_runtime.simulator.operation import Builder, Operation, Site, no_effect, per_lane
from xeflash_runtime.simulator.values import Array, signed


def _fused_multiply_add(left: Array, right: Array, addend: Array) -> Array:
    wide = np.longdouble if left.itemsize == 8 else np.float64
    return np.asarray(np.multiply(left, right, dtype=wide) + addend, left.dtype)


def _round_half_away(value: Array) -> Array:
    whole = np.trunc(value)
    return np.where(abs(value - whole) >= 0.5, whole + np.sign(value), whole)


def _from_math(function: Callable[[float], float]) -> Function:
    return lambda value: np.asarray(np.frompyfunc(function, 1, 1)(value), value.dtype)


def _from_integers(function: Callable[..., Array]) -> Function:
    """`function` takes the operands' limits, then the operands as integers that never overflow."""

    def run(*values: Array) -> Array:
        dtype = values[0].dtype
        return function(np.iinfo(dtype), *(each.astype(object) for each in values)).astype(dtype)

    return run


def _leading_zeros(value: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        value = value | value >> shift
    return np.asarray(np.bitwise_count(~value), value.dtype)


def _select(otherwise: Array, chosen: Array, condition: Array) -> Array:
    return np.where(signed(condition) < 0 if len(condition) > 1 else condition, chosen, otherwise)


_SAME_IN_NUMPY = """cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmax fmin fmod hypot log
    log2 log10 log1p nextafter rint sin sinh sqrt tan tanh trunc"""

_FLOATING: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "sin", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cosh", "sinh", "tanh")},
    **dict.fromkeys(("fma", "mad"), _fused_multiply_add),
    **dict.fromkeys(("pow", "powr"), np.power),
    "pown": lambda value, power: np.power(value, signed(power), dtype="f8").astype(value.dtype),
    "ldexp": lambda value, power: np.ldexp(value, signed(power)),
    "exp10": lambda value: np.power(10, value),
    "rsqrt": lambda value: 1 / np.sqrt(value),
    "recip": np.reciprocal,
    "divide": np.divide,
    "round": _round_half_away,
    "erf": _from_math(math.erf),
    "erfc": _from_math(math.erfc),
    "fclamp": lambda value, low, high: np.fmin(np.fmax(value, low), high),
    "fmax_common": np.fmax,
    "fmin_common": np.fmin,
    "select": _select,
}

_INTEGER: dict[str, Function] = {
    "abs": np.abs,
    "abs_diff": lambda left, right: np.maximum(left, right) - np.minimum(left, right),
    "max": np.maximum,
    "min": np.minimum,
    "clamp": np.clip,
    "add_sat": _from_integers(lambda limits, x, y: np.clip(x + y, limits.min, limits.max)),
    "sub_sat": _from_integers(lambda limits, x, y: np.clip(x - y, limits.min, limits.max)),
    "mul_hi": _from_integers(lambda limits, x, y: x * y >> limits.bits),
}

_FUNCTIONS: dict[str, Function] = {
    **_FLOATING,
    **{f"u_{name}": function for name, function in _INTEGER.items()},
    **{f"s_{name}": on_signed(function) for name, function in _INTEGER.items()},
    "clz": _leading_zeros,
    "ctz": lambda value: np.bitwise_count(~value & value - 1).astype(value.dtype),
    "popcount": lambda value: np.bitwise_count(value).astype(value.dtype),
}


def _vector_load(site: Site, half: bool) -> Operation:
    result = site.type
    element = datatypes.scalar(np.dtype("f2") if half else result.dtype)
    stored = datatypes.vector(element, result.components)

    def run(batch: Batch, index: Array, pointer: Array) -> Array:
        address = advance(pointer, index, element.size * result.components)
        return load(stored, element.size, batch, address).astype(result.dtype, copy=False)

    return Operation(run, site.operands[:2])


def _vector_store(site: Site, half: bool) -> Operation:
    if any(site.operands[3:]):
        raise Unsupported("rounding modes other than the default")

    def run(batch: Batch, value: Array, index: Array, pointer: Array) -> None:
        value = value.astype("f2") if half else value
        store(value.itemsize, batch, advance(pointer, index, value.itemsize * len(value)), value)

    return Operation(run, site.operands[:3])


_BUILDERS: dict[str, Builder] = {
    **{name: per_lane(function) for name, function in _FUNCTIONS.items()},
    "vloadn": partial(_vector_load, half=False),
    "vstoren": partial(_vector_store, half=False),
    **dict.fromkeys(("vload_half", "vload_halfn"), partial(_vector_load, half=True)),
    **dict.fromkeys(
        ("vstore_half", "vstore_halfn", "vstore_half_r", "vstore_halfn_r"),
        partial(_vector_store, half=True),
    ),
    "prefetch": no_effect,
}


def _extended(site: Site) -> Operation:
    library, number = site.module.names[site.operands[0]], site.operands[1]
    if library != "OpenCL.std":
        raise Unsupported(f"the instruction set {library}")
    name = opcodes.OPENCL_STD.get(number, f"instruction {number}").removeprefix("native_")
    if name not in _BUILDERS:
        raise Unsupported(f"OpenCL.std {name}")
    return _BUILDERS[name](replace(site, operands=site.operands[2:]))


BUILDERS: dict[str, Builder] = {"OpExtInst": _extended}
