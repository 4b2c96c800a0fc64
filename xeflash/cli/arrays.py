"""The arrays of `xeflash run`: drawn at random, or in .npz files.

Such a file cannot hold the types that NumPy lacks, bf16 and fp8, so float32 stands for them.
"""

import io
import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xeflash_runtime.artifact import Array, Error, evaluate, names_in
from xeflash_runtime.dtypes import ML_DTYPES, HostArray, numpy_dtype

_BATCH, _LENGTH = 2, 128
_TRUE_SHARE = 0.8
_OUTPUT_NAME = re.compile(r"out\d+")


def free_sizes(arguments: Sequence[Array]) -> dict[str, int]:
    """A default for each size that a call chooses: small for batches and heads, else a length."""
    sizes = {}
    for argument in arguments:
        shape = argument.shape
        for axis, size in enumerate(shape):
            if size == f"{argument.name}.size{axis}":
                outer = axis == 0 or any(not isinstance(x, int) for x in shape[axis + 1 : -1])
                sizes[str(size)] = _BATCH if outer and axis < len(shape) - 2 else _LENGTH
            sizes |= {name: _LENGTH for name in names_in(size) if name.endswith(".value")}
    return sizes


def draw(arguments: Sequence[Array], chosen: Mapping[str, int], seed: int) -> list[HostArray]:
    sizes = free_sizes(arguments)
    scalars = {f"{x.name}.value" for x in arguments if not x.shape and x.dtype.startswith("i")}
    if unknown := chosen.keys() - sizes.keys() - scalars:
        known = f"those are {', '.join(sizes)}" if sizes else "the program has none"
        raise Error(f"{min(unknown)} is not a size that a call can choose; {known}")
    sizes |= chosen
    generator = np.random.default_rng(seed)
    arrays = []
    for argument in arguments:
        if unknown := set[str]().union(*map(names_in, argument.shape)) - sizes.keys():
            raise Error(f"{argument.name} cannot be drawn, since its shape uses {min(unknown)}")
        shape = tuple(evaluate(size, sizes) for size in argument.shape)
        if min(shape, default=0) < 0:
            raise Error(f"with these sizes, {argument.name} would have the shape {shape}")
        sizes |= {f"{argument.name}.size{axis}": size for axis, size in enumerate(shape)}
        if math.prod(max(size, 1) for size in shape) >= 2**60:
            raise Error(f"{argument.name} would be too large, with the shape {shape}")
        values: HostArray
        if f"{argument.name}.value" in sizes:
            values = np.array(sizes[f"{argument.name}.value"])
        elif argument.dtype == "i1":
            values = generator.random(shape) < _TRUE_SHARE
        elif argument.dtype.startswith("i"):
            values = generator.integers(0, 2, shape)  # They may be indices.
        else:
            values = generator.standard_normal(shape, np.float32)
        arrays.append(np.asarray(values).astype(numpy_dtype(argument.dtype)))
    return arrays


def read_npz(path: str, arguments: Sequence[Array]) -> tuple[list[HostArray], dict[str, HostArray]]:
    """The arguments, and by name any outputs that the file holds too."""
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise Error(f"{path} is not an .npz file; write one with numpy.savez")
            file.seek(0)
            with np.load(file) as stored:
                if missing := [x.name for x in arguments if x.name not in stored]:
                    held = ", ".join(stored) or "nothing"
                    raise Error(f"{path} lacks {', '.join(missing)}; it holds {held}")
                inputs = [_as_declared(_numbers(stored, x.name, path), x) for x in arguments]
                outputs = filter(_OUTPUT_NAME.fullmatch, stored)
                return inputs, {name: _numbers(stored, name, path) for name in outputs}
    except Error:
        raise
    except Exception as error:  # Each layer and each decompressor has exceptions of its own.
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _numbers(stored: Mapping[str, Any], name: str, path: str) -> HostArray:
    array: HostArray = np.asarray(stored[name])
    if array.dtype.kind == "V":
        raise Error(
            f"{name} in {path} holds raw bytes ({array.dtype.str}), which is how numpy.savez "
            "writes bfloat16 and fp8; save it with .astype(numpy.float32)"
        )
    return array


def _as_declared(array: HostArray, declared: Array) -> HostArray:
    is_stand_in = declared.dtype in ML_DTYPES and array.dtype.name == "float32"
    return array.astype(numpy_dtype(declared.dtype)) if is_stand_in else array


def as_npz(arrays: Sequence[HostArray]) -> bytes:
    file = io.BytesIO()
    stored = (x.astype(np.float32) if x.dtype.name in ML_DTYPES.values() else x for x in arrays)
    named: dict[str, Any] = {f"out{number}": array for number, array in enumerate(stored)}
    np.savez(file, **named)
    return file.getvalue()
