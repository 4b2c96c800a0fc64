"""Conversions between number formats, and casts that keep the bits."""

from collections.abc import Callable

import numpy as np

from xeflash_runtime.simulator.declarations import Decoration
from xeflash_runtime.simulator.errors import Unsupported
from xeflash_runtime.simulator.operation import Builder, Operation, Site, per_lane
from xeflash_runtime.simulator.values import Array, DType, reinterpret, signed

TF32_DROPPED_BITS = 13
_NEAREST_EVEN, _TOWARD_ZERO = (0,), (1,)
_QUIET_NAN_BIT = 1 << 22


def _round_off(value: Array, dropped: int) -> Array:
    """The bits of f32 `value`, rounded to nearest even so that the low `dropped` are zero."""
    bits = value.view("u4")
    rounded = bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)
    return np.asarray(
        np.where(np.isnan(value), bits | _QUIET_NAN_BIT, rounded) >> dropped << dropped
    )


def to_bfloat16(value: Array) -> Array:
    return (_round_off(value, 16) >> 16).astype("u2")


def from_bfloat16(bits: Array) -> Array:
    return np.asarray(bits.astype("u4") << 16).view("f4")


def _to_integer(value: Array, dtype: DType) -> Array:
    """Out of range the result is undefined. Saturating keeps it the same on every host."""
    limits, wide = np.iinfo(dtype), np.nan_to_num(value.astype("f8"))
    inside = np.maximum(wide, limits.min).astype(dtype)
    return np.asarray(np.where(wide >= limits.max, dtype.type(limits.max), inside))


def _conversion(function: Callable[[Array, DType], Array], to_integer: bool = False) -> Builder:
    def build(site: Site) -> Operation:
        decorations, dtype = site.module.decorations[site.result], site.type.dtype
        rounding = _TOWARD_ZERO if to_integer else _NEAREST_EVEN
        if decorations.get(Decoration.ROUNDING_MODE, rounding) != rounding:
            raise Unsupported("rounding modes other than the default")
        if Decoration.SATURATED_CONVERSION in decorations and not to_integer:
            raise Unsupported("saturating conversions between integers")
        return Operation(lambda _, value: function(value, dtype).view(dtype), site.operands)

    return build


def _bitcast(site: Site) -> Operation:
    source, result = site.type_of(0), site.type
    if source.components * source.dtype.itemsize != result.components * result.dtype.itemsize:
        raise ValueError("a bitcast changes the number of bits")
    dtype = result.dtype
    return Operation(lambda _, value: reinterpret(value, dtype), site.operands)


BUILDERS: dict[str, Builder] = {
    **dict.fromkeys(
        ("OpConvertUToF", "OpUConvert", "OpFConvert", "OpConvertPtrToU", "OpConvertUToPtr"),
        _conversion(lambda value, dtype: value.astype(dtype)),
    ),
    **dict.fromkeys(
        ("OpConvertSToF", "OpSConvert"),
        _conversion(lambda value, dtype: signed(value).astype(dtype)),
    ),
    "OpConvertFToU": _conversion(_to_integer, to_integer=True),
    "OpConvertFToS": _conversion(
        lambda value, dtype: _to_integer(value, np.dtype(f"i{dtype.itemsize}")), to_integer=True
    ),
    **dict.fromkeys(
        ("OpBitcast", "OpCopyObject", "OpPtrCastToGeneric", "OpGenericCastToPtr"), _bitcast
    ),
    "OpConvertFToBF16INTEL": per_lane(to_bfloat16),
    "OpConvertBF16ToFINTEL": per_lane(from_bfloat16),
    "OpRoundFToTF32INTEL": per_lane(lambda value: _round_off(value, TF32_DROPPED_BITS)),
}
