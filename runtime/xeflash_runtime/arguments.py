"""From what a caller passes to arrays that a kernel can address."""

from collections.abc import Sequence

import numpy as np

from xeflash_runtime.artifact import Array, Error
from xeflash_runtime.dtypes import HostArray, numpy_dtype
from xeflash_runtime.layout import aligned_copy

# Deciding whether strided views meet is NP-complete. Past this effort, assume that they do.
_OVERLAP_EFFORT = 10_000


def as_arrays(declared: Sequence[Array], values: Sequence[object]) -> list[HostArray]:
    """`values` as they are where possible, and otherwise copies that the caller writes back."""
    if len(values) != len(declared):
        plural = "" if len(declared) == 1 else "s"
        raise Error(f"the program takes {len(declared)} argument{plural}, not {len(values)}")
    arrays = []
    written = []
    for index, (argument, value) in enumerate(zip(declared, values, strict=True)):
        if argument.access != "read":
            _require_writable(argument.name, value)
            written.append(index)
        array = value if type(value) is np.ndarray else _convert(argument, value)
        arrays.append(array)
    for index in written:
        _separate(declared, arrays, index)
    return [
        array if array.flags.aligned and array.dtype.isnative else aligned_copy(array)
        for array in arrays
    ]


def _convert(argument: Array, value: object) -> HostArray:
    if isinstance(value, int | float) and not argument.shape:
        return _number(argument, value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{argument.name} cannot be read as a NumPy array: {error}") from None
    if array.dtype.kind in "OSU":
        raise Error(f"{argument.name} must be an array of numbers, not {type(value).__name__}")
    return array


def _number(argument: Array, value: int | float) -> HostArray:
    dtype = numpy_dtype(argument.dtype)
    unfit = Error(f"{argument.name} is {argument.dtype}, which cannot hold {value!r}")
    if dtype.kind in "bi" and isinstance(value, float):
        raise unfit
    if dtype.kind == "b" and value not in (0, 1):
        raise unfit
    try:
        if dtype.kind == "i":
            return np.array(value, f"{'i' if value < 0 else 'u'}{dtype.itemsize}")
        return np.array(float(value), dtype)
    except OverflowError:
        raise unfit from None


def _require_writable(name: str, value: object) -> None:
    if not isinstance(value, np.ndarray):
        raise Error(f"{name} is written in place, so it must be a NumPy array")
    if not value.flags.writeable:
        raise Error(f"{name} is written in place, but the array is read-only")
    if value.flags.forc:
        return
    extent = value.itemsize
    for stride, size in sorted(zip(map(abs, value.strides), value.shape, strict=True)):
        if size > 1 and stride < extent:
            raise Error(f"{name} is written in place, but its strides let elements overlap")
        extent += (size - 1) * stride


def _separate(declared: Sequence[Array], arrays: list[HostArray], written: int) -> None:
    """Copy the inputs that share memory with argument `written`, so that they are read first."""
    for index, argument in enumerate(declared):
        if index != written and np.may_share_memory(
            arrays[index],
            arrays[written],
            max_work=_OVERLAP_EFFORT,  # type: ignore[arg-type]
        ):
            if argument.access != "read":
                raise Error(
                    f"{declared[written].name} and {argument.name} are both written in place, "
                    "but they overlap"
                )
            arrays[index] = aligned_copy(arrays[index])
