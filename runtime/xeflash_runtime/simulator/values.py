"""Values as arrays of shape (components, lanes).

A scalar has one component. A value that is the same in every lane may have one lane, which NumPy
broadcasts. Integers and pointers are unsigned. An array or struct is its bytes. No value is
changed once made, so values may share memory.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

# Undefined data is made of this byte, so that it is NaN in every floating-point format.
POISON = 0xFF

_UNSIGNED: dict[int, DType] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_SIGNED: dict[int, DType] = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def word(size: int) -> DType:
    """The unsigned integer of `size` bytes."""
    return _UNSIGNED[size]


def signed(value: Array) -> Array:
    return value.view(_SIGNED[value.itemsize])


def reinterpret(value: Array, dtype: DType) -> Array:
    """The same bytes in each lane, as components of another type."""
    if value.itemsize == dtype.itemsize:
        return value.view(dtype)
    return np.ascontiguousarray(value.T).view(dtype).T.copy()


def widen(value: Array, lanes: int) -> Array:
    """`value` with a column for every lane."""
    return value if value.shape[1] == lanes else np.broadcast_to(value, (len(value), lanes))


def concatenate(parts: tuple[Array, ...]) -> Array:
    """The components of all `parts` as one value."""
    lanes = max(part.shape[1] for part in parts)
    return np.concatenate([widen(part, lanes) for part in parts])
