"""Element types."""

from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

_ML_DTYPES = {"bf16": "bfloat16", "f8E4M3FN": "float8_e4m3fn", "f8E5M2": "float8_e5m2"}


class DType(Enum):
    I1 = "i1"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    INDEX = "index"  # never overflows, so the laws of algebra hold; stored as i64
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"
    # These two are only loaded, stored and converted. See `float8`.
    F8E4M3FN = "f8E4M3FN"
    F8E5M2 = "f8E5M2"

    # Interning hashes a type for every node, and Enum's own hash is written in Python.
    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.value

    @cached_property
    def is_float(self) -> bool:
        return self.value[0] != "i"

    @cached_property
    def bits(self) -> int:
        return 64 if self is DType.INDEX else int(self.value.lstrip("ibf").partition("E")[0])

    @cached_property
    def bytes(self) -> int:
        return max(1, self.bits // 8)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if name := _ML_DTYPES.get(self.value):
            import ml_dtypes  # slow to import

            dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
            return dtype
        if self is DType.I1:
            return np.dtype(bool)
        return np.dtype(f"{self.value[0]}{self.bytes}")


I1, I8, I16, I32, I64, INDEX, F16, BF16, F32, F64, F8E4M3FN, F8E5M2 = DType
HALVES = (F16, BF16)
QUARTERS = (F8E4M3FN, F8E5M2)


def computed_in(dtype: DType) -> DType:
    """The type that sums and other long computations use: f32 for a 16-bit float."""
    return F32 if dtype in HALVES else dtype
