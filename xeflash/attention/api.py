"""The public functions. docs/api.md is their reference."""

from collections.abc import Callable
from typing import Any, TypeAlias

from xeflash_runtime.devices import Device

from . import lengths
from .blocks import BlockMask
from .calls import call, call_by_name, ragged
from .options import Causal, Window
from .tensors import as_operator

Mod: TypeAlias = Callable[..., Any]


@as_operator
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    scale: float | None = None,
    causal: Causal = False,
    window: Window | None = None,
    mask: Any = None,
    bias: Any = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    kv_lengths: Any = None,
    score_mod: Mod | None = None,
    mask_mod: Mod | None = None,
    blocks: BlockMask | None = None,
    k_scale: Any = None,
    v_scale: Any = None,
    dropout: float = 0.0,
    seed: Any = None,
    return_lse: bool = False,
    out: Any = None,
    precision: str | None = None,
    device: str | Device = "auto",
    **unknown: object,
) -> Any:
    """softmax(q kᵀ · scale) v, in the kind of array that `q` is.

    A score is scaled, soft-capped, given ALiBi, `bias` and `score_mod`, and then masked. A query
    that sees no key gives zeros.

    Args:
        q, k, v: (..., heads, length, head size) with any strides, all f32, f16 or bf16. K and V
            may have fewer heads than Q, and V another head size.
        scale: Defaults to 1 / sqrt(head size).
        causal: True lines the last query up with the last key, and "top_left" the first two.
        window: (left, right): how many keys on each side of that diagonal a query sees.
        mask, bias: Broadcast to the scores. A True in `mask` keeps the key.
        softcap: Makes each score `softcap * tanh(score / softcap)`.
        alibi_slopes: For each query head, what a step away from the diagonal takes off a score.
        sinks: For each query head, one more logit, which has no value.
        kv_lengths: The valid keys of each batch entry. The diagonal ends at the last of them.
        score_mod: `(score, b, h, q_idx, kv_idx) -> score`, traced.
        mask_mod: `(b, h, q_idx, kv_idx) -> bool`, traced.
        blocks: Lists of the blocks of scores to compute. The others are hidden.
        k_scale, v_scale: For K or V in int8 or fp8, what to multiply each key or value by.
        dropout: The probability that a weight is made zero. The others are scaled up to match.
        seed: Decides which. By default it is fresh, and for tensors from PyTorch's generator.
        return_lse: Also return the log of each row's sum of exponentials, in f32.
        out: Where to put the result. It must not overlap an input.
        precision: "tf32" and "int8" permit quicker products, of that type's accuracy.
    """
    return call(
        "dense", {"q": q, "k": k, "v": v}, (), unknown, scale, causal, window, mask, bias, softcap,
        alibi_slopes, sinks, kv_lengths, score_mod, mask_mod, blocks, k_scale, v_scale, dropout,
        seed, return_lse, out, precision, device,
    )  # fmt: skip


@as_operator
def attention_varlen(
    q: Any, k: Any, v: Any, cu_seqlens_q: Any, cu_seqlens_k: Any, **options: Any
) -> Any:
    """Attention within each of several sequences that lie end to end.

    Args:
        q, k, v: (tokens, heads, head size).
        cu_seqlens_q, cu_seqlens_k: Where each sequence starts, and then the number of tokens.
        options: Those of `attention`, as for a batch that is padded to its longest sequence.
    """
    arrays = ragged("varlen", {"q": q, "k": k, "v": v}, q=cu_seqlens_q, k=cu_seqlens_k)
    return call_by_name("varlen", arrays, options)


@as_operator
def attention_paged(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    block_table: Any,
    kv_lengths: Any,
    *,
    cu_seqlens_q: Any = None,
    **options: Any,
) -> Any:
    """Attention over keys and values that are kept in pages.

    Args:
        q: (batch, heads, length, head size), or with `cu_seqlens_q` (tokens, heads, head size).
        k_cache, v_cache: (pages, heads, page length, head size).
        block_table: (batch, slots): each entry's pages in order. Unused slots may hold anything.
        kv_lengths: (batch,): how many keys each entry has.
        cu_seqlens_q: Where each entry's queries start, and then the number of tokens.
        options: Those of `attention`.
    """
    lengths.require_for_pages(kv_lengths)
    table = lengths.integers("block_table", block_table)
    arrays = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "block_table": table}
    options["kv_lengths"] = kv_lengths
    if cu_seqlens_q is None:
        return call_by_name("paged", arrays, options)
    return call_by_name("ragged", ragged("ragged", arrays, q=cu_seqlens_q), options)
