"""Time each option of `xeflash.attention` alone, beside PyTorch's nearest call.

python bench/options.py --device host --tokens 4096 [--dtype bf16]

PyTorch gets an option as a ready-made mask or bias. It has no call for those that are left blank.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from timing import medians

import xeflash
import xeflash.torch
from xeflash.bench.contenders.pytorch import tensor
from xeflash.cli.table import table
from xeflash_runtime.dtypes import HostArray, numpy_dtype

HEADS, HEAD_SIZE, PAGE = 4, 64, 64
Calls = dict[tuple[str, str], Callable[[], object]]


def calls(tokens: int, dtype: str, device: str) -> Calls:
    random, element = np.random.default_rng(0), numpy_dtype(dtype)
    q, k, v = arrays = random.standard_normal((3, 1, HEADS, tokens, HEAD_SIZE)).astype(element)
    per_head = np.float32(2) ** -np.arange(1, HEADS + 1, dtype=np.float32)
    document = np.arange(tokens) * 8 // tokens
    back = np.subtract.outer(np.arange(tokens), np.arange(tokens))
    kept, bias = random.random(back.shape) < 0.9, random.standard_normal(back.shape).astype(element)
    alibi = (-per_head[None, :, None, None] * abs(back)).astype(element)

    def masked(mask: HostArray) -> dict[str, Any]:
        return {"attn_mask": tensor(mask, "cpu")}

    options: dict[str, tuple[dict[str, Any], dict[str, Any] | None]] = {
        "plain": ({}, {}),
        "causal": ({"causal": True}, {"is_causal": True}),
        "causal, 512 keys back": ({"window": (512, 0)}, masked((back >= 0) & (back <= 512))),
        "mask_mod, 8 documents": (
            {"mask_mod": lambda b, h, i, j: document[i] == document[j]},
            masked(document[:, None] == document),
        ),
        "mask, causal as data": ({"mask": back >= 0}, masked(back >= 0)),
        "mask, random": ({"mask": kept}, masked(kept)),
        "bias": ({"bias": bias}, masked(bias)),
        "score_mod, a slope": (
            {"score_mod": lambda s, b, h, i, j: s + (j - i) / 512},
            masked(bias),
        ),
        "softcap": ({"softcap": 30.0}, None),
        "alibi_slopes": ({"alibi_slopes": per_head}, masked(alibi)),
        "sinks": ({"sinks": per_head}, None),
        "return_lse": ({"return_lse": True}, None),
        "out": ({"out": np.empty_like(q)}, None),
        "kv_lengths, half": (
            {"kv_lengths": np.array([tokens // 2])},
            masked(back[:1] > -tokens // 2),
        ),
    }
    attention = partial(xeflash.attention, device=device)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    found: Calls = {}

    def add(name: str, operands: Any, ours: dict[str, Any], theirs: dict[str, Any] | None) -> None:
        found[name, "ours"] = partial(attention, *operands, **ours)
        if theirs is not None:
            found[name, "peer"] = partial(sdpa, *(tensor(x, "cpu") for x in operands), **theirs)

    for name, (ours, theirs) in options.items():
        add(name, arrays, ours, theirs)
    projection = np.ascontiguousarray(arrays.transpose(1, 3, 0, 2, 4))
    add("views of one projection", projection.transpose(2, 0, 3, 1, 4), {}, {})
    add("columns strided", [np.asfortranarray(x) for x in arrays], {}, {})

    packed, ends = [np.ascontiguousarray(x[0].swapaxes(0, 1)) for x in arrays], [0, tokens]
    found["varlen", "ours"] = partial(
        xeflash.attention_varlen, packed[0], packed[1], packed[2], ends, ends, device=device
    )
    pages = [x[0].reshape(HEADS, -1, PAGE, HEAD_SIZE).swapaxes(0, 1).copy() for x in (k, v)]
    order = np.arange(tokens // PAGE)[None]
    found["paged", "ours"] = partial(
        xeflash.attention_paged, q, pages[0], pages[1], order, [tokens], device=device
    )
    xeflash.torch.set_device(device)
    found["PyTorch adapter", "ours"] = partial(
        xeflash.torch.scaled_dot_product_attention, *(tensor(x, "cpu") for x in arrays)
    )
    return found


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="f32", choices=("f32", "bf16", "f16"))
    parser.add_argument("--tokens", type=int, default=4096, help=f"a multiple of {PAGE}")
    options = parser.parse_args()
    found = medians(calls(options.tokens, options.dtype, options.device))
    rows = [["option", "ms", "of plain", "speed-up over PyTorch"]]
    for (name, who), seconds in found.items():
        if who == "ours":
            ratio = f"{found[name, 'peer'] / seconds:.2f}" if (name, "peer") in found else ""
            share = seconds / found["plain", "ours"]
            rows.append([name, f"{seconds * 1e3:.3g}", f"{share:.2f}", ratio])
    print(table(rows))


if __name__ == "__main__":
    main()
