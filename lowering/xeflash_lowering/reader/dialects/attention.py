"""torch-mlir's `tm_tensor.attention`, written out with a safe softmax.

s[i, j]   = sum(d) q[i, d] * k[j, d] / sqrt(head size), then masked
p[i, j]   = select(max[i] == -inf, 0, exp(s[i, j] - max[i]) / sum[i])
out[i, e] = sum(j) p[i, j] * v[j, e]
"""

import math
from collections.abc import Callable

from ...errors import CompileError
from ...ir.dtypes import F32, HALVES, I1
from ...ir.expr import ONE, ZERO, Axis, Const, Expr, Tensor
from ...ir.scalar import cast, const, equal, op, reduction, select
from ..access import assign, tensor_of
from ..builder import Builder, converts
from ..text.syntax import Node


def _over(kind: str, extent: Expr, term: Callable[[Expr], Expr]) -> Expr:
    axis = Axis("k", extent)
    return reduction(kind, axis, term(ZERO if extent is ONE else axis))


@converts("tm_tensor.attention")
def _attention(builder: Builder, node: Node) -> list[Tensor]:
    *ins, out = node.operands
    q, k, v, *masks = (tensor_of(builder, value) for value in ins)
    target = builder.shaped(out)
    if len(masks) > 1 or not all(x.dtype.is_float and len(x.shape) > 1 for x in (q, k, v, target)):
        raise CompileError("attention takes a query, a key and a value of floats, and one mask")
    (*batch, queries, head), keys = q.shape, k.shape[-2]
    builder.same_shape(k.shape, [*batch, keys, head])
    builder.same_shape(v.shape[:-1], [*batch, keys])
    rows, wide = [*batch, queries], F32 if q.dtype in HALVES else q.dtype
    for mask in masks:
        if not (mask.dtype is I1 or mask.dtype.is_float) or len(mask.shape) != len(q.shape):
            raise CompileError("the mask must be of i1 or floats, and of the query's rank")
        pairs = zip(mask.shape, [*rows, keys], strict=True)
        builder.same_shape(mask.shape, [ONE if own is ONE else full for own, full in pairs])
    scale = 1 / op("sqrt", cast(head, wide))
    if isinstance(head, Const) and head.value:
        scale = const(1 / math.sqrt(head.value), wide)

    def dot(*at: Expr) -> Expr:
        *b, i, j = at
        return _over("add", head, lambda d: cast(q[*b, i, d], wide) * cast(k[*b, j, d], wide))

    def score(*at: Expr) -> Expr:
        value = dots[at] * scale
        for mask in masks:
            x = mask[tuple(ZERO if n is ONE else i for n, i in zip(mask.shape, at, strict=True))]
            value = select(x, value, -math.inf) if x.dtype is I1 else value + cast(x, wide)
        return value

    def probability(*at: Expr) -> Expr:
        return select(equal(top[at[:-1]], -math.inf), 0, weights[at] / total[at[:-1]])

    def output(*at: Expr) -> Expr:
        *b, i, e = at
        return _over("add", keys, lambda j: p[*b, i, j] * cast(v[*b, j, e], wide))

    dots = builder.define(wide, [*rows, keys], dot)
    scores = builder.define(wide, dots.shape, score)
    top = builder.define(wide, rows, lambda *at: _over("max", keys, lambda j: scores[*at, j]))
    weights = builder.define(wide, dots.shape, lambda *at: op("exp", scores[at] - top[at[:-1]]))
    total = builder.define(wide, rows, lambda *at: _over("add", keys, lambda j: weights[*at, j]))
    p = builder.define(wide, dots.shape, probability)
    result = builder.define(wide, [*rows, v.shape[-1]], output)
    if target.dtype is not wide:
        sums = result
        result = builder.define(target.dtype, sums.shape, lambda *at: cast(sums[at], target.dtype))
    return assign(builder, target, result)
