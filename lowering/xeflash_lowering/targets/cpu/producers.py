"""Compute a tile a word at a time, where it is wanted only in words and in reductions.

    p[i, j] = exp2(s[i, j]);   l[i] = sum(j) p[i, j];   ...;   w[i, h] = pair(p[i, 2h], p[i, 2h+1])
becomes
    even[i, h] = exp2(s[i, 2h]);   odd[i, h] = exp2(s[i, 2h + 1])
    w[i, h] = pair(even[i, h], odd[i, h]);   l[i] = sum(h) even[i, h] + odd[i, h]

One loop then does it all, and only the words go to memory.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from ...ir import index
from ...ir.dtypes import I32
from ...ir.expr import Expr, Load, Reduce
from ...ir.kernel import (
    Kernel,
    Let,
    Statement,
    exprs_of,
    let,
    rewrite_statements,
    statements,
    tiles_read,
)
from ...ir.rewrite import find, replacer, substitute
from ...ir.scalar import cast, const, op, operands
from ...ir.semantics import WORDS
from .loops import Words


def produce_words(kernel: Kernel, words: Words) -> Kernel:
    body = kernel.body
    for each in statements(kernel.body):
        if isinstance(each, Let) and _word_and_mask(each.value)[0] and kernel.rows in each.axes:
            body = rewrite_statements(body, _split(each, body, words).get)
    return replace(kernel, body=body)


def _word_and_mask(x: Expr) -> tuple[Expr | None, Expr]:
    word, mask = operands(x, "and") or (x, const(-1, I32))
    return word if operands(word, *WORDS) else None, mask


def _split(
    packed: Let, body: Sequence[Statement], words: Words
) -> dict[Statement, list[Statement]]:
    """What to put in the place of each statement that changes."""
    every, read = list(statements(body)), {x for x in tiles_read([packed]) if x.shape}
    source = next((x for x in every if isinstance(x, Let) and {x.tile} == read), None)
    if source is None or len(source.axes) != 2 or find(Reduce, source.value):
        return {}
    whole, kept = _word_and_mask(packed.value)
    assert whole is not None
    axis, count = source.axes[1], len(whole.children)
    word = words.get((axis, count))
    if word is None or packed.axes != (source.axes[0], word) or index.fixed(axis.extent) % count:
        return {}
    if not whole.free <= {*packed.axes} or (kept.free and source.tile.dtype.bits != 32):
        return {}

    def at(x: Expr, place: int) -> Expr:
        return substitute(x, {axis: count * word + place})

    def part_at(place: int) -> Let:
        """Past the last point that matters, it is computed from what nobody wrote."""
        value, ones = at(source.value, place), 0 - (op("shru", kept, 32 // count * place) & 1)
        if place and kept.free:
            value = cast(cast(value, I32, "bitcast") & ones, value.dtype, "bitcast")
        return let("part", packed.axes, value)

    parts = [part_at(n) for n in range(count)]
    reread = replacer({at(source.ref, n): part.ref for n, part in enumerate(parts)})
    changes: dict[Statement, list[Statement]] = {
        source: [*parts, replace(packed, value=reread(whole))],
        packed: [],
    }
    for each in every:
        if each is packed or all(x.tensor is not source.tile for x in find(Load, *exprs_of(each))):
            continue
        match each:
            case Let(value=Reduce(kind="add" as kind, body=term) as total) if (
                total.axis is axis and term is source.ref
            ):
                every_part = reduce(partial(op, kind), list[Expr](part.ref for part in parts))
                changes[each] = [replace(each, value=Reduce(kind, word, every_part))]
            case _:
                return {}
    return changes
