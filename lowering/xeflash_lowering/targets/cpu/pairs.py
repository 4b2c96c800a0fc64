"""Do a bf16 contraction two points at a time, with the processor's dot product of pairs.

    s[i, j] = sum(k) f32(q[i, k]) * f32(w[j, k])
becomes
    s[i, j] = sum(k) dot2(pair(q[i, 2*k], q[i, 2*k + 1]), pair(w[j, 2*k], w[j, 2*k + 1]))

A pair that lies side by side in memory is one 32-bit load.
"""

from dataclasses import replace

from ...ir import index
from ...ir.dtypes import BF16, F32, I32
from ...ir.expr import ZERO, Axis, Expr, Op, Reduce, Tensor
from ...ir.kernel import (
    For,
    Kernel,
    Let,
    Statement,
    contraction,
    let,
    statements,
    without_dead_tiles,
)
from ...ir.patterns import guard, zero_unless
from ...ir.rewrite import substitute
from ...ir.scalar import all_of, cast, const, operands, select
from .loops import limits_of


def pair_operands(kernel: Kernel, halves: dict[Axis, Axis]) -> Kernel:
    """Fills `halves` with the axis of pairs that stands for each summed axis."""
    products = {
        each: parts
        for each in statements(kernel.body)
        if isinstance(each, Let) and set(each.axes) - {kernel.rows}
        if (parts := contraction(each.value)) and parts.left.dtype is parts.right.dtype is BF16
    }
    summed = {
        x.tensor: parts.axis for parts in products.values() for x in (parts.left, parts.right)
    }
    pairs: dict[Tensor, Let] = {}

    def paired(source: Let, counts: dict[Axis, Expr]) -> Let:
        axis = summed[source.tile]
        half = halves.setdefault(axis, Axis(axis.name, index.ceil_divide(axis.extent, 2)))
        low, high = (substitute(source.value, {axis: 2 * half + n}) for n in (0, 1))
        count = counts.get(axis, axis.extent)
        inside = all_of(2 * half + 1 < x for x in limits_of(count) if x % 2 is not ZERO)
        if rounded := operands(high, "cast"):
            high = cast(select(inside, guard(rounded[0], inside), 0), BF16)
        else:
            high = zero_unless(inside, guard(high, inside))
        axes = tuple(half if each is axis else each for each in source.axes)
        return let("pairs", axes, Op("pair", (low, high), I32))

    def block(body: tuple[Statement, ...], counts: dict[Axis, Expr]) -> tuple[Statement, ...]:
        result: list[Statement] = []
        for each in body:
            if isinstance(each, For):
                each = replace(
                    each, body=block(each.body, counts | dict(filter(None, [each.span])))
                )
            elif isinstance(each, Let) and (parts := products.get(each)):
                left, right = pairs[parts.left.tensor].ref, pairs[parts.right.tensor].ref
                step = Op("dot2", (left, right, const(0, F32)), F32)
                each = replace(
                    each, value=parts.accumulator + Reduce("add", halves[parts.axis], step)
                )
            result.append(each)
            if isinstance(each, Let) and each.tile in summed:
                pairs[each.tile] = paired(each, counts)
                result.append(pairs[each.tile])
        return tuple(result)

    return replace(kernel, body=without_dead_tiles(block(kernel.body, {})))
