"""The attention operations of torch-mlir and IREE, written out with a safe softmax.

    s[i, j]   = scale * sum(d) q[i, d] * k[j, d], then modified and masked
    p[i, j]   = select(max[i] == -inf, 0, exp(s[i, j] - max[i]) / sum[i])
    out[i, e] = sum(j) p[i, j] * v[j, e]

Each of i, j, d and e stands for any number of loops, and batch loops are left out.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.ir.affine import AffineMap

from ...errors import CompileError
from ...ir.dtypes import I1, DType, computed_in
from ...ir.expr import ONE, ZERO, Axis, Const, Expr, Tensor
from ...ir.scalar import cast, const, equal, op, select
from ..access import assign, tensor_of
from ..builder import Builder, converts
from ..text.syntax import Node
from .affine import dimensions_of
from .reductions import reduce_over

Point: TypeAlias = Mapping[int, Expr]  # an index for each loop, by the loop's number


@dataclass(frozen=True)
class _Operand:
    """A tensor, and the loop that each of its dimensions follows: None to broadcast."""

    tensor: Tensor
    loops: Sequence[int | None]

    def __getitem__(self, point: Point) -> Expr:
        return self.tensor[tuple(ZERO if loop is None else point[loop] for loop in self.loops)]

    @property
    def spans(self) -> set[int]:
        return {loop for loop in self.loops if loop is not None}


class _Nest:
    """Defines tensors over the loops that some operands share."""

    def __init__(self, builder: Builder, operands: Iterable[_Operand]) -> None:
        self.builder = builder
        self.extents: dict[int, Expr] = {}
        for operand in operands:
            for loop, extent in zip(operand.loops, operand.tensor.shape, strict=True):
                if loop is not None:
                    builder.same_shape([self.extents.setdefault(loop, extent)], [extent])

    def define(
        self, dtype: DType, loops: Iterable[int], element: Callable[[Point], Expr]
    ) -> _Operand:
        order = list(loops)

        def at(*indices: Expr) -> Expr:
            return element(dict(zip(order, indices, strict=True)))

        shape = [self.extents[loop] for loop in order]
        return _Operand(self.builder.define(dtype, shape, at), order)

    def over(self, kind: str, loops: set[int], at: Point, term: Callable[[Point], Expr]) -> Expr:
        axes = {loop: Axis("k", self.extents[loop]) for loop in sorted(loops)}
        indices = {loop: ZERO if axis.extent is ONE else axis for loop, axis in axes.items()}
        return reduce_over(kind, list(axes.values()), term({**at, **indices}))


@dataclass(frozen=True)
class _Attended:
    """The output, and each row's largest score and its sum of weights. All are f32 or wider."""

    out: _Operand
    maximum: _Operand
    total: _Operand


def _attend(
    nest: _Nest, operands: Sequence[_Operand], score_of: Callable[[Expr, Point], Expr]
) -> _Attended:
    """`operands` are Q, K, V and the destination. `score_of` takes the product of Q and K."""
    q, k, v, target = operands
    if not all(operand.tensor.dtype.is_float for operand in operands):
        raise CompileError("attention takes a query, a key and a value of floats")
    wide = computed_in(q.tensor.dtype)
    depth, keys = q.spans - target.spans, v.spans - target.spans
    rows = sorted((q.spans | k.spans) - depth - keys)
    pairs = [*rows, *sorted(keys)]

    def dot(at: Point) -> Expr:
        return nest.over("add", depth, at, lambda x: cast(q[x], wide) * cast(k[x], wide))

    def probability(at: Point) -> Expr:
        return select(equal(maximum[at], -math.inf), 0, weights[at] / total[at])

    def output(at: Point) -> Expr:
        return nest.over("add", keys, at, lambda x: probabilities[x] * cast(v[x], wide))

    dots = nest.define(wide, pairs, dot)
    scores = nest.define(wide, pairs, lambda at: score_of(dots[at], at))
    maximum = nest.define(wide, rows, lambda at: nest.over("max", keys, at, scores.__getitem__))
    weights = nest.define(wide, pairs, lambda at: op("exp", scores[at] - maximum[at]))
    total = nest.define(wide, rows, lambda at: nest.over("add", keys, at, weights.__getitem__))
    probabilities = nest.define(wide, pairs, probability)
    return _Attended(nest.define(wide, _order(target), output), maximum, total)


def _order(operand: _Operand) -> list[int]:
    return [loop for loop in operand.loops if loop is not None]


def _masked(score: Expr, mask: Expr) -> Expr:
    if mask.dtype.is_float:
        return score + cast(mask, score.dtype)
    return select(cast(mask, I1), score, -math.inf)


def _narrowed(nest: _Nest, result: _Operand, dtype: DType) -> Tensor:
    if result.tensor.dtype is dtype:
        return result.tensor
    return nest.define(dtype, _order(result), lambda at: cast(result[at], dtype)).tensor


@converts("tm_tensor.attention")
def _torch_attention(builder: Builder, node: Node) -> list[Tensor]:
    q, k, v, *masks, out = (tensor_of(builder, value) for value in node.operands)
    rank = len(q.shape)
    if rank < 2 or any(len(each.shape) != rank for each in (k, v, out)):
        raise CompileError("the query, key, value and result of attention must be of one rank")
    if len(masks) > 1 or any(len(mask.shape) > rank for mask in masks):
        raise CompileError("attention takes one mask, of at most the query's rank")
    *batch, row, key, depth, column = range(rank + 2)
    lasts = (row, depth), (key, depth), (key, column), (row, column)
    operands = [_Operand(x, [*batch, *last]) for x, last in zip((q, k, v, out), lasts, strict=True)]
    biases = [_broadcast(mask, [*batch, row, key]) for mask in masks]
    nest = _Nest(builder, [*operands, *biases])
    causal = node.get("is_causal", int, False)

    def score_of(dot: Expr, at: Point) -> Expr:
        score = dot * _torch_scale(node, q.shape[-1], dot.dtype)
        for bias in biases:
            score = _masked(score, bias[at])
        return _masked(score, at[key] <= at[row]) if causal else score

    result = _narrowed(nest, _attend(nest, operands, score_of).out, out.dtype)
    return assign(builder, builder.shaped(node.operands[-1]), result)


def _broadcast(mask: Tensor, loops: Sequence[int]) -> _Operand:
    if not (mask.dtype is I1 or mask.dtype.is_float):
        raise CompileError("the mask must be of i1 or floats")
    pairs = zip(mask.shape, loops[len(loops) - len(mask.shape) :], strict=True)
    return _Operand(mask, [None if extent is ONE else loop for extent, loop in pairs])


def _torch_scale(node: Node, head: Expr, dtype: DType) -> Expr:
    if node.optional("scale") is not None:
        return const(node.get("scale", float), dtype)
    if isinstance(head, Const) and head.value:
        return const(1 / math.sqrt(head.value), dtype)
    return 1 / op("sqrt", cast(head, dtype))


@converts("iree_linalg_ext.attention", "iree_linalg_ext.online_attention")
def _iree_attention(builder: Builder, node: Node) -> list[Tensor]:
    online = node.name.endswith("online_attention")
    count = 3 if online else 1
    maps = node.items("indexing_maps", AffineMap)
    mapped = list(zip(node.operands, maps, strict=True))
    scale = builder.scalar(mapped.pop(3)[0])
    operands = [_mapped(tensor_of(builder, value), each) for value, each in mapped]
    (q, k, v, *masks), outs = operands[:-count], operands[-count:]
    _check_loops(q, k, v, masks, outs)
    nest, natural = _Nest(builder, operands), _uses_natural_base(node)

    def score_of(dot: Expr, at: Point) -> Expr:
        score = dot * cast(scale, dot.dtype)
        for block in node.regions:
            (dtype,) = (argument.type.dtype for argument in block.arguments)
            with builder.looping([at.get(loop, ZERO) for loop in range(maps[0].num_dims)]):
                (score,) = builder.scalar_region(block, [cast(score, dtype)], _YIELD, [dtype])
        for mask in masks:
            score = _masked(cast(score, dot.dtype), mask[at])
        return cast(score, dot.dtype)

    attended = _attend(nest, [q, k, v, outs[0]], score_of)
    results = _merged(nest, attended, outs, natural) if online else [attended.out]
    return [
        each
        for value, new in zip(node.operands[-count:], results, strict=True)
        for each in assign(builder, builder.shaped(value), _narrowed(nest, new, value.type.dtype))
    ]


_YIELD = "iree_linalg_ext.yield"


def _mapped(tensor: Tensor, affine_map: AffineMap) -> _Operand:
    operand = _Operand(tensor, dimensions_of(affine_map))
    if len(operand.spans) != len(operand.loops):
        raise CompileError(f"the map {affine_map} of attention must list distinct loops")
    return operand


def _check_loops(
    q: _Operand, k: _Operand, v: _Operand, masks: Sequence[_Operand], outs: Sequence[_Operand]
) -> None:
    out, *statistics = outs
    depth, keys = q.spans - out.spans, v.spans - out.spans
    pairs = (q.spans | k.spans) - depth
    if not (
        len(masks) <= 1
        and depth.isdisjoint(keys)
        and k.spans - out.spans == depth | keys
        and all(mask.spans <= pairs for mask in masks)
        and all(each.spans == pairs - keys and each.tensor.dtype.is_float for each in statistics)
    ):
        raise CompileError("these indexing maps and operands do not describe attention")


def _uses_natural_base(node: Node) -> bool:
    config = node.get("decomposition_config", dict, {})
    if unknown := config.keys() - {"use_exp2", "qk_attrs", "pv_attrs"}:
        raise CompileError(f"{node.name} has an unknown setting `{min(unknown)}`")
    return not config.get("use_exp2", True)


def _merged(nest: _Nest, new: _Attended, old: Sequence[_Operand], natural: bool) -> list[_Operand]:
    """Adds these keys to the running output, maximum and sum, none of which is normalised.

    IREE keeps the maximum in units of base 2, unless the base is `natural`.
    """
    old_out, old_maximum, old_total = old
    wide = new.out.tensor.dtype
    exp, unit = ("exp", 1.0) if natural else ("exp2", math.log2(math.e))

    def maximum(at: Point) -> Expr:
        return op("max", cast(old_maximum[at], wide), new.maximum[at] * unit)

    def rescaled(state: _Operand, at: Point) -> Expr:
        return cast(state[at], wide) * op(exp, cast(old_maximum[at], wide) - maximum(at))

    def added(at: Point) -> Expr:
        weight = new.total[at] * op(exp, new.maximum[at] * unit - maximum(at))
        return select(equal(new.maximum[at], -math.inf), 0, weight)

    return [
        nest.define(
            wide, _order(old_out), lambda at: rescaled(old_out, at) + new.out[at] * added(at)
        ),
        nest.define(wide, _order(old_maximum), maximum),
        nest.define(wide, _order(old_total), lambda at: rescaled(old_total, at) + added(at)),
    ]
