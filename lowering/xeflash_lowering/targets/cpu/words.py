"""Do a contraction a 32-bit word of each operand at a time, with the processor's dot product.

    s[i, j] = sum(k) f32(q[i, k]) * f32(w[j, k])
becomes, for bf16,
    s[i, j] = sum(k) dot2(pair(q[i, 2*k], q[i, 2*k + 1]), pair(w[j, 2*k], w[j, 2*k + 1]))

Bytes go in fours. A word whose parts lie side by side in memory is one load.
"""

from dataclasses import replace
from functools import reduce
from operator import or_

from ...ir import index
from ...ir.dtypes import BF16, I32, DType
from ...ir.expr import TRUE, Axis, Expr, Load, Op, Reduce, Tensor
from ...ir.kernel import (
    Contraction,
    For,
    Kernel,
    Layout,
    Let,
    Statement,
    Write,
    contraction,
    let,
    statements,
    without_dead_tiles,
)
from ...ir.patterns import guard
from ...ir.rewrite import rewrite, substitute
from ...ir.scalar import all_of, const, op, operands, select
from ...schedule.units import Units
from .loops import Words, limits_of

_TOP_BITS = const(0x80808080, I32)


def pack_operands(kernel: Kernel, units: Units, words: Words, few_rows: bool = False) -> Kernel:
    """Adds to `words` the axes that it makes. With `few_rows`, the rows are not along the lanes."""
    for dtype in dict.fromkeys(unit.operands for unit in units):
        if (packer := _Packer(kernel, dtype, words, few_rows)).products:
            kernel = replace(kernel, body=without_dead_tiles(packer.block(kernel.body, {})))
    return kernel


class _Packer:
    def __init__(self, kernel: Kernel, dtype: DType, words: Words, few_rows: bool) -> None:
        self.dtype, self.words, self.packing = dtype, words, 4 // dtype.bytes
        self.rows, self.few_rows = kernel.rows, few_rows
        self.products = {
            each: parts
            for each in statements(kernel.body)
            if isinstance(each, Let | Write) and set(each.axes) - {kernel.rows}
            if (parts := contraction(each.value if isinstance(each, Let) else each.store.value))
            if parts.left.dtype is parts.right.dtype is dtype
        }
        self.loaded = {
            each.tile: each
            for each in statements(kernel.body)
            if isinstance(each, Let) and each.axes and _is_global(each.value)
        }
        self.made: dict[tuple[Contraction, Tensor], list[Let]] = {}

    def block(self, body: tuple[Statement, ...], counts: dict[Axis, Expr]) -> tuple[Statement, ...]:
        result: list[Statement] = []
        for each in body:
            if isinstance(each, For):
                inside = counts | ({each.span.axis: each.span.count} if each.span else {})
                each = replace(each, body=self.block(each.body, inside))
            elif isinstance(each, Let) and (parts := self.products.get(each)):
                each = replace(each, value=self._product(parts))
            elif isinstance(each, Write) and (parts := self.products.get(each)):
                each = replace(each, store=replace(each.store, value=self._product(parts)))
            result.append(each)
            if isinstance(each, Let):
                result += self._operand(each, counts)
        return tuple(result)

    def _product(self, parts: Contraction) -> Expr:
        (left, *excess), (right,) = (self.made[parts, x.tensor] for x in (parts.left, parts.right))
        start = parts.accumulator
        step = Op(self._step(parts), (left.ref, right.ref, const(0, start.dtype)), start.dtype)
        start = start + excess[-1].ref if excess else start
        return start + Reduce("add", self.words[parts.axis, self.packing], step)

    def _step(self, parts: Contraction) -> str:
        return "dot2" if self.dtype is BF16 else "dot4us" if parts.unsigned[0] else "dot4su"

    def _operand(self, source: Let, counts: dict[Axis, Expr]) -> list[Let]:
        """The dot product of bytes takes one signed operand and one unsigned.

        Where both are alike, flipping the right one's top bits moves it by 128 into the other
        kind. That moves the result by 128 times the left one's sum, which is put back.
        """
        packed: dict[Expr, Let] = {}
        result: list[Let] = []
        users = [
            x for x in self.products.values() if source.tile in (x.left.tensor, x.right.tensor)
        ]
        summed = [x.axis for x in users if x.left.tensor is source.tile]
        along_lanes = bool(summed) if self.few_rows else self.rows in summed
        if along_lanes and operands(source.value, "cast") and source.tile.dtype is BF16:
            source = replace(source, value=source.ref)  # neighbouring lanes meet in its buffer
        for parts in users:
            word = self._word(source, parts.axis, counts)
            flips = self.dtype is not BF16 and parts.unsigned[0] == parts.unsigned[1]
            is_left = source.tile is parts.left.tensor
            if flips and not is_left:
                word = replace(word, value=op("xor", word.value, _TOP_BITS))
            made = [packed.setdefault(word.value, word)]
            if flips and is_left:
                along = self.words[parts.axis, self.packing]
                term = Op(self._step(parts), (made[0].ref, _TOP_BITS, const(0, I32)), I32)
                others = tuple(axis for axis in word.axes if axis is not along)
                made.append(let("excess", others, Reduce("add", along, -term)))
            self.made[parts, source.tile] = made
            result += made
        return list(dict.fromkeys(result))

    def _word(self, source: Let, axis: Axis, counts: dict[Axis, Expr]) -> Let:
        """Its parts past the last point that matters are zero."""
        packing, limits = self.packing, limits_of(counts.get(axis, axis.extent))
        word = Axis(axis.name, index.ceil_divide(axis.extent, packing))
        word = self.words.setdefault((axis, packing), word)
        places = [packing * word + n for n in range(packing)]
        ragged = [x for x in limits if index.static(x % packing) != 0]
        inside = [TRUE, *(all_of(at < x for x in ragged) for at in places[1:])]
        # A last word may reach past the tile, which its users may read where it lies in memory.
        overhangs = index.static(axis.extent % packing) != 0
        whole = rewrite(source.value, self._from_memory) if overhangs else source.value
        parts = [
            guard(substitute(whole, {axis: at}), x) for at, x in zip(places, inside, strict=True)
        ]
        value: Expr = Op("pair" if packing == 2 else "quad", parts, I32)
        if not _is_global(whole):
            bits = 8 * self.dtype.bytes
            kept = (select(x, const(2**bits - 1 << n * bits, I32), 0) for n, x in enumerate(inside))
            value &= reduce(or_, kept)
        axes = tuple(word if each is axis else each for each in source.axes)
        layout = source.layout or (Layout(word) if axis is self.rows else None)
        return let("words", axes, value, layout)

    def _from_memory(self, node: Expr) -> Expr | None:
        if not (isinstance(node, Load) and (tile := self.loaded.get(node.tensor))):
            return None
        return substitute(tile.value, dict(zip(tile.axes, node.indices, strict=True)))


def _is_global(x: Expr) -> bool:
    return isinstance(x, Load) and x.tensor.space == "global"
