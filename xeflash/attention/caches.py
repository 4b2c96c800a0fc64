"""Keeping keys and values: `quantize` and `append`. docs/serving.md is their reference."""

from typing import Any

import numpy as np

from xeflash_runtime.arguments import Argument
from xeflash_runtime.artifact import Error
from xeflash_runtime.devices import Device
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.resident import DeviceArray

from . import lengths
from .arrays import adopt, element_type, without_doubles
from .describe import FLOATS, QUANTISED, STORED_AS, broadcasts, check_scale, operand
from .launch import run_beside
from .spec import Append, Quantise
from .tensors import as_operator


@as_operator
def quantize(array: Any, dtype: Any = "int8", *, device: str | Device = "auto") -> tuple[Any, Any]:
    """`(quantised, scale)`, such that `array` is about `quantised * scale[..., None]`.

    Args:
        array: f32, f16 or bf16. Each row of its last dimension gets a scale, in f32.
        dtype: "int8", "float8_e4m3fn" or "float8_e5m2", by name or as a library's dtype.
        device: By default, where the array is.
    """
    name = quantised_name(dtype)
    given = adopt("array", array)
    _require_floats("array", given)
    if not given.ndim or not given.shape[-1]:
        raise Error(f"array has shape {given.shape}; its rows must have at least one element")
    spec = Quantise((operand("array", given),), STORED_AS[name], given.shape[-1])
    results = [(given.shape, spec.dtype), (given.shape[:-1], "f32")]
    quantised, scale = run_beside(spec, {"array": given}, device, array, results)
    return quantised, scale


@as_operator
def append(
    k_cache: Any,
    v_cache: Any,
    k: Any,
    v: Any,
    kv_lengths: Any,
    block_table: Any = None,
    cu_seqlens: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    rotary: tuple[Any, Any] | None = None,
    interleaved: bool = False,
    *,
    device: str | Device = "auto",
) -> None:
    """Writes `k` and `v` after each entry's first `kv_lengths` keys, which it leaves unchanged.

    Args:
        k_cache, v_cache: (..., heads, capacity, head size), or with `block_table`
            (pages, heads, page length, head size).
        k, v: (..., heads, new tokens, head size), or with `cu_seqlens` (tokens, heads, head size).
        k_scale, v_scale: For a quantised cache. One with the cache's shape less its last dimension
            is written, in f32. One that broadcasts to that is used as it is.
        rotary: (cos, sin), each (positions, pairs). They turn the first 2 * pairs columns of K.
        interleaved: A pair is two neighbouring columns, instead of one from each half.
        device: By default, where the caches are.
    """
    caches = {"k_cache": k_cache, "v_cache": v_cache}
    arrays = {name: adopt(name, cache, written=True) for name, cache in caches.items()}
    arrays |= {"k": adopt("k", k), "v": adopt("v", v)}
    arrays["kv_lengths"] = lengths.integers("kv_lengths", kv_lengths)
    if block_table is not None:
        arrays["block_table"] = lengths.integers("block_table", block_table)
    counts = _new_tokens(arrays, cu_seqlens)
    if cu_seqlens is not None:
        arrays["places"] = np.stack(_places(counts), axis=1)

    written, broadcasting = [], []
    for name, scale in (("k", k_scale), ("v", v_scale)):
        cache, scales = arrays[f"{name}_cache"], f"{name}_scale"
        _require_floats(name, arrays[name])
        check_scale(f"{name}_cache", cache, given=scale is not None)
        if element_type(cache.dtype) not in QUANTISED:
            _require_floats(f"{name}_cache", cache)
        elif (shape := adopt(scales, scale).shape) == cache.shape[:-1]:
            arrays[scales] = adopt(scales, scale, written=True)
            _require_floats(scales, arrays[scales], ("f32",))
            written.append(scales)
        elif broadcasts(shape, cache.shape[:-1]):
            arrays[scales] = without_doubles(adopt(scales, scale))
            _require_floats(scales, arrays[scales])
            broadcasting.append(scales)
        else:
            raise Error(
                f"{scales} has shape {shape}, which does not broadcast to {cache.shape[:-1]}"
            )
    if rotary is not None:
        arrays |= _angles(rotary, arrays["k"].shape[-1])

    guarded = any(isinstance(arrays.get(x), DeviceArray) for x in ("kv_lengths", "block_table"))
    if not guarded:
        _check_room(arrays, counts)
    spec = Append(
        tuple(operand(x, array, array.ndim * (x in broadcasting)) for x, array in arrays.items()),
        batch_rank=counts.ndim,
        head_size=arrays["k"].shape[-1],
        value_size=arrays["v"].shape[-1],
        page_length=0 if block_table is None else arrays["k_cache"].shape[2],
        written_scales=tuple(written),
        rotary_pairs=0 if rotary is None else arrays["cos"].shape[1],
        interleaved=bool(interleaved),
        guarded=guarded,
    )
    run_beside(spec, arrays, device)


def quantised_name(dtype: Any) -> str:
    """The key in `STORED_AS` for a name, or for a dtype of NumPy's or PyTorch's."""
    name = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
    if name not in STORED_AS:
        raise Error(f"dtype must be one of {', '.join(map(repr, STORED_AS))}, not {dtype!r}")
    return name


def _require_floats(name: str, array: Argument, allowed: tuple[str, ...] = FLOATS) -> None:
    if element_type(array.dtype) not in allowed:
        raise Error(f"{name} has dtype {array.dtype}; expected {' or '.join(allowed)}")


def _new_tokens(arrays: dict[str, Argument], cu_seqlens: Any) -> HostArray:
    """How many each entry gets. Raises unless the shapes agree."""
    cache, k, table = arrays["k_cache"].shape, arrays["k"].shape, arrays.get("block_table")
    if len(cache) < 3 or not cache[-1] or (table is not None and (len(cache) != 4 or not cache[2])):
        wanted = "..., heads, capacity" if table is None else "pages, heads, page length"
        raise Error(f"k_cache has shape {cache}; expected ({wanted}, head size)")
    if table is not None and table.ndim != 2:
        raise Error(f"block_table has shape {table.shape}; expected (batch, pages for each entry)")
    batch, heads = cache[:-3] if table is None else table.shape[:1], cache[-3]
    rows = (*batch, heads, *k[-2:-1]) if cu_seqlens is None else (*k[:1], heads)
    value_size = max((1, *arrays["v_cache"].shape[-1:]))
    for name, expected in {
        "v_cache": (*cache[:-1], value_size),
        "k": (*rows, cache[-1]),
        "v": (*rows, value_size),
        "kv_lengths": batch,
    }.items():
        if arrays[name].shape != expected:
            raise Error(f"{name} has shape {arrays[name].shape}; expected {expected}")
    if cu_seqlens is None:
        return np.full(batch, k[-2])
    counts = np.diff(lengths.checked_offsets("cu_seqlens", cu_seqlens, k[0]))
    if counts.shape != batch:
        raise Error(f"cu_seqlens has {len(counts)} sequences, but the batch has shape {batch}")
    return counts


def _places(counts: HostArray) -> tuple[HostArray, HostArray]:
    """For each new token, its entry, and how many of that entry's come before it."""
    entries = np.repeat(np.arange(len(counts)), counts)
    return entries, np.arange(len(entries)) - (np.cumsum(counts) - counts)[entries]


def _angles(rotary: Any, head_size: int) -> dict[str, Argument]:
    if not isinstance(rotary, tuple | list) or len(rotary) != 2:
        raise Error("rotary must be a pair of arrays, (cos, sin)")
    cos, sin = (without_doubles(adopt("rotary", table)) for table in rotary)
    if cos.ndim != 2 or cos.shape != sin.shape or not 0 < cos.shape[1] <= head_size // 2:
        raise Error(
            f"rotary has shapes {cos.shape} and {sin.shape}; expected (positions, pairs) for both, "
            f"with 1 to {head_size // 2} pairs"
        )
    _require_floats("rotary", cos)
    _require_floats("rotary", sin)
    return {"cos": cos, "sin": sin}


def _check_room(arrays: dict[str, Any], counts: HostArray) -> None:
    valid, cache, table = arrays["kv_lengths"], arrays["k_cache"].shape, arrays.get("block_table")
    limits = {"the cache has room for": cache[-2] * (1 if table is None else table.shape[1])}
    limits |= {"rotary has positions for": len(arrays["cos"])} if "cos" in arrays else {}
    for what, limit in limits.items():
        wrong = (valid < 0) | (valid > limit - counts)
        lengths.refuse("kv_lengths", valid, wrong, f"{what} {limit} keys, the new ones included")
    if table is None:
        return
    entries, offsets = _places(counts)
    slots, rows = np.divmod(valid[entries] + offsets, cache[2])
    pages = table[entries, slots]
    wrong = np.zeros(table.shape, bool)
    wrong[entries, slots] = (pages < 0) | (pages >= cache[0])
    lengths.refuse("block_table", table, wrong, f"the caches have {cache[0]} pages")
    targets = np.sort(pages * cache[2] + rows)
    for target in targets[1:][targets[1:] == targets[:-1]][:1]:
        raise Error(f"block_table sends two new keys to one place, in page {target // cache[2]}")
