"""Time what should save work, or cost little, beside the call that it is measured against.

    python bench/savings.py [--device host] [--tokens 32768] [group ...]

Each row gives a ratio of times. For a block mask, that is to its share of the dense time.
"""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from timing import medians

import xeflash
from xeflash.cli.table import table
from xeflash_runtime.dtypes import numpy_dtype

BLOCK, HEAD_SIZE, PAGE = 128, 64, 16
random = np.random.default_rng(0)


class Case(NamedTuple):
    """`call` should take about `share` of the time of all the `baseline` calls."""

    name: str
    call: Callable[[], object]
    baseline: list[Callable[[], object]]
    share: float = 1.0


def normal(device: str, *shape: int, dtype: str = "f32") -> Any:
    return xeflash.to_device(random.standard_normal(shape, "f").astype(numpy_dtype(dtype)), device)


def sparse(tokens: int, device: str) -> Iterator[Case]:
    dense = partial(xeflash.attention, *(normal(device, 1, 2, tokens, HEAD_SIZE) for _ in "qkv"))
    documents, width, count = np.arange(tokens) * 64 // tokens, 128, tokens // BLOCK
    chosen = random.random((2, count, count)).argsort()[..., : max(count // 16, 1)]
    mods: dict[str, Callable[..., Any]] = {
        "64 documents": lambda b, h, i, j: documents[i] == documents[j],
        "13 x 13 neighbourhood": lambda b, h, i, j: (
            (abs(i // width - j // width) <= 6) & (abs(i % width - j % width) <= 6)
        ),
    }
    masks = {name: xeflash.block_mask(x, None, None, tokens, tokens) for name, x in mods.items()}
    masks["top-k blocks"] = xeflash.BlockMask(chosen, np.full((2, count), chosen.shape[-1]))
    for name, blocks in masks.items():
        yield Case(name, partial(dense, blocks=blocks), [dense], blocks.counts.mean() / count)


def ragged(tokens: int, device: str) -> Iterator[Case]:
    def varlen(lengths: list[int]) -> Callable[[], object]:
        arrays = (normal(device, sum(lengths), 8, HEAD_SIZE) for _ in "qkv")
        return partial(xeflash.attention_varlen, *arrays, *[np.cumsum([0, *lengths])] * 2)

    def paged(queries: list[int]) -> Callable[[], object]:
        slots = longest // 64
        k, v = (normal(device, len(queries) * slots, 2, 64, HEAD_SIZE) for _ in "kv")
        pages, valid = np.arange(len(queries) * slots).reshape(-1, slots), [longest] * len(queries)
        q, edges = normal(device, sum(queries), 8, HEAD_SIZE), np.cumsum([0, *queries])
        return partial(
            xeflash.attention_paged, q, k, v, pages, valid, cu_seqlens_q=edges, causal=True
        )

    longest = max(tokens // 16, 256)
    short = [8] * (longest // 2)
    yield Case("short and long", varlen([*short, longest]), [varlen(short), varlen([longest])])
    decodes, prefill = [1] * 16, [longest // 4]
    yield Case("decoding and prefill", paged(decodes + prefill), [paged(decodes), paged(prefill)])


def decode(tokens: int, device: str) -> Iterator[Case]:
    k, v = (normal(device, max(tokens // 8192, 1), 8, tokens, 128, dtype="bf16") for _ in "kv")
    attend = partial(xeflash.attention, normal(device, len(k), 32, 1, 128, dtype="bf16"))
    for dtype in ("int8", "float8_e4m3fn", "float8_e5m2"):
        (k8, k_scale), (v8, v_scale) = (xeflash.quantize(x, dtype) for x in (k, v))
        quantised = partial(attend, k8, v8, k_scale=k_scale, v_scale=v_scale)
        yield Case(f"decoding, {dtype} to bf16", quantised, [partial(attend, k, v)])


def layouts(tokens: int, device: str) -> Iterator[Case]:
    pages = random.permutation(max(tokens // 64, 1))[None]
    length = pages.size * PAGE

    def cache(parts: int, heads: int, size: int, tokens_first: bool) -> Any:
        if tokens_first:
            stored = normal(device, parts, length // parts, heads, size, dtype="bf16")
            return stored.transpose(0, 2, 1, 3)
        return normal(device, parts, heads, length // parts, size, dtype="bf16")

    for heads, kv_heads, size in ((32, 8, 128), (12, 12, 64)):
        q, calls = normal(device, 1, heads, 1, size, dtype="bf16"), {}
        for name, tokens_first in (("heads first", False), ("tokens first", True)):
            k, v = (cache(1, kv_heads, size, tokens_first) for _ in "kv")
            calls[name] = partial(xeflash.attention, q, k, v)
            k, v = (cache(pages.size, kv_heads, size, tokens_first) for _ in "kv")
            calls[f"pages, {name}"] = partial(xeflash.attention_paged, q, k, v, pages, [length])
        plain = calls.pop("heads first")
        for name, call in calls.items():
            yield Case(f"decoding, {heads} / {kv_heads} heads, {name}", call, [plain])


def int8(tokens: int, device: str) -> Iterator[Case]:
    for length, size in ((tokens // 8, 128), (tokens // 32, 64)):
        arrays = (normal(device, 1, 4, length, size, dtype="bf16") for _ in "qkv")
        exact = partial(xeflash.attention, *arrays)
        name = f"int8 products to bf16, {length} tokens, head size {size}"
        yield Case(name, partial(exact, precision="int8"), [exact])


def dropout(tokens: int, device: str) -> Iterator[Case]:
    dout, *arrays = (normal(device, 1, 4, max(tokens // 16, 256), HEAD_SIZE) for _ in range(4))

    def step(**options: Any) -> object:
        results = xeflash.attention(*arrays, return_lse=True, **options)
        return xeflash.attention_backward(dout, *arrays, *results, **options)

    yield Case("a training step with dropout", partial(step, dropout=0.1, seed=0), [step])


GROUPS = {group.__name__: group for group in (sparse, ragged, decode, layouts, int8, dropout)}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--device", default="host")
    parser.add_argument("--tokens", type=int, default=32768)
    options = parser.parse_args()
    device = xeflash.find_device(options.device)

    def finished(call: Callable[[], object]) -> None:
        """A call on resident arrays only enqueues its work."""
        call()
        device.wait()

    rows = [["case", "ms", "baseline, ms", "ratio"]]
    for group in options.groups:
        for case in GROUPS[group](options.tokens, options.device):
            calls = (partial(finished, call) for call in (case.call, *case.baseline))
            own, *others = medians(dict(enumerate(calls)), rounds=3).values()
            baseline = sum(others) * case.share
            rows.append(
                [case.name, *(f"{x:.2f}" for x in (own * 1e3, baseline * 1e3, own / baseline))]
            )
    print(table(rows))


if __name__ == "__main__":
    main()
