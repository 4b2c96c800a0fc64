"""Lengths, offsets and page numbers. They address memory.

Of those on the host, kernels only see a checked copy. Those on a device are checked there.
"""

from collections.abc import Mapping

import numpy as np

from xeflash_runtime.arguments import Argument
from xeflash_runtime.artifact import Error
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.resident import DeviceArray

from .arrays import adopt


def integers(name: str, value: object) -> Argument:
    array = adopt(name, value)
    if array.dtype.kind not in "iu" and array.size:
        raise Error(f"{name} has dtype {array.dtype}; expected integers")
    return (
        array if isinstance(array, DeviceArray) else np.asarray(array).astype(np.int64, order="C")
    )


def carrying(first: int, second: int) -> HostArray:
    """An array without elements, whose shape gives a kernel two run-time sizes."""
    return np.empty((first, second, 0), np.int8)


def spans(offsets: Mapping[str, object], tokens: Mapping[str, int]) -> HostArray:
    """For each sequence: its first token and how many it has, in "q" and then in any "k"."""
    q, *others = (checked_offsets(f"cu_seqlens_{x}", offsets[x], tokens[x]) for x in offsets)
    for k in others:
        if len(q) != len(k):
            raise Error(f"cu_seqlens_k has {len(k)} offsets; expected {len(q)}, like cu_seqlens_q")
    return np.stack([column for x in (q, *others) for column in (x[:-1], np.diff(x))], axis=1)


def checked_offsets(name: str, value: object, tokens: int) -> HostArray:
    """They size a launch, so they are read back if they are on a device."""
    offsets = np.asarray(integers(name, value), np.int64)
    if offsets.ndim != 1 or not offsets.size:
        raise Error(f"{name} has shape {offsets.shape}; expected (sequences + 1,)")
    if offsets[0] != 0 or offsets[-1] != tokens:
        raise Error(
            f"{name} runs from {offsets[0]} to {offsets[-1]}; expected 0 to {tokens}, "
            "the number of tokens"
        )
    refuse(name, offsets[1:], offsets[1:] < offsets[:-1], "offsets must not decrease", start=1)
    return offsets


def check_lengths(lengths: HostArray, keys: int | HostArray) -> None:
    if isinstance(keys, int) and _largest(lengths) <= keys:
        return
    wrong = (lengths < 0) | (lengths > keys)
    limit = keys if isinstance(keys, int) else "the keys of its sequence"
    refuse("kv_lengths", lengths, wrong, f"a length must be from 0 to {limit}")


def check_pages(table: HostArray, lengths: HostArray, pages: int, page_length: int) -> None:
    """Entries past a length are padding, and may hold anything."""
    table = table[:, : -(-_largest(lengths) // page_length)]
    if _largest(table) < pages:
        return
    used = np.arange(table.shape[1]) * page_length < lengths[:, None]
    wrong = used & ((table < 0) | (table >= pages))
    refuse("block_table", table, wrong, f"the caches have {pages} pages")


def _largest(integers: HostArray) -> int:
    """A negative number counts as larger than any other. `max` would take a microsecond more."""
    unsigned = integers.view(np.uint64)
    return int(unsigned.item(unsigned.argmax())) if unsigned.size else 0


def refuse(name: str, values: HostArray, wrong: HostArray, reason: str, start: int = 0) -> None:
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0])
        index = f"[{', '.join(str(each + start) for each in at)}]" if at else ""
        raise Error(f"{name}{index} is {values[at]}, but {reason}")


def require_for_pages(kv_lengths: object) -> None:
    if kv_lengths is None:
        raise Error("kv_lengths is needed, to say how much of each entry's pages is in use")
