"""Time each option of `xeflash.attention` alone, as a share of the time of the plain call.

python bench/options.py --device opencl:cpu --tokens 4096
"""

import statistics
import time
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import xeflash
from xeflash.cli.table import table

HEADS, HEAD_SIZE, PAGE, ROUNDS = 4, 64, 64, 7


def calls(tokens: int, device: str) -> dict[str, Callable[[], object]]:
    random = np.random.default_rng(0)
    q, k, v = random.standard_normal((3, 1, HEADS, tokens, HEAD_SIZE), np.float32)
    per_head = np.float32(2) ** -np.arange(1, HEADS + 1, dtype=np.float32)
    document = np.arange(tokens) * 8 // tokens
    options: dict[str, dict[str, Any]] = {
        "plain": {},
        "causal": {"causal": True},
        "causal, 512 keys back": {"causal": True, "window": (512, 0)},
        "mask_mod, 8 documents": {"mask_mod": lambda b, h, i, j: document[i] == document[j]},
        "mask, causal as data": {"mask": np.tri(tokens, dtype=bool)},
        "mask, random": {"mask": random.random((tokens, tokens)) < 0.9},
        "bias": {"bias": random.standard_normal((tokens, tokens), np.float32)},
        "softcap": {"softcap": 30.0},
        "alibi_slopes": {"alibi_slopes": per_head},
        "sinks": {"sinks": per_head},
        "return_lse": {"return_lse": True},
        "kv_lengths, half": {"kv_lengths": np.array([tokens // 2])},
    }
    attention = partial(xeflash.attention, device=device)
    found: dict[str, Callable[[], object]] = {
        name: partial(attention, q, k, v, **each) for name, each in options.items()
    }
    found["columns strided"] = partial(attention, *(np.asfortranarray(x) for x in (q, k, v)))
    packed = [np.ascontiguousarray(x[0].swapaxes(0, 1)) for x in (q, k, v)]
    ends = [0, tokens]
    found["varlen"] = partial(
        xeflash.attention_varlen, packed[0], packed[1], packed[2], ends, ends, device=device
    )
    pages = [x[0].reshape(HEADS, -1, PAGE, HEAD_SIZE).swapaxes(0, 1).copy() for x in (k, v)]
    order = np.arange(tokens // PAGE)[None]
    found["paged"] = partial(
        xeflash.attention_paged, q, pages[0], pages[1], order, [tokens], device=device
    )
    return found


def medians(timed: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The calls take turns. The first round compiles them, and is left out."""
    seconds: dict[str, list[float]] = {name: [] for name in timed}
    for _ in range(1 + ROUNDS):
        for name, call in timed.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tokens", type=int, default=4096, help=f"a multiple of {PAGE}")
    options = parser.parse_args()
    found = medians(calls(options.tokens, options.device))
    rows = [[name, f"{x * 1e3:.2f}", f"{x / found['plain']:.2f}"] for name, x in found.items()]
    print(table([["option", "ms", "of plain"], *rows]))


if __name__ == "__main__":
    main()
