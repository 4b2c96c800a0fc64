"""`tm_tensor.scatter`: writes slices at positions that are data, as into a static KV cache.

    result = original, then for each u:  result[indices[u] + k] = combine(updates[u, k], old)

It becomes an update, whose domain is that of `updates`. Where positions may repeat, the last
point that reaches an element combines all that do, in order, so the result is deterministic.
"""

from collections.abc import Sequence

from ...errors import CompileError
from ...ir.dtypes import INDEX
from ...ir.expr import ONE, ZERO, Axis, Carried, Expr, Slot, Tensor
from ...ir.index import product
from ...ir.patterns import typical
from ...ir.program import Compute, Store, axes_for, point_of
from ...ir.scalar import all_of, cast, equal, load, select
from ...ir.windows import bounded_load, within
from ..access import assign, tensor_of
from ..builder import Builder, any_point, converts
from ..text.syntax import Node
from .reductions import final_value, reduce_over


class _Scatter:
    def __init__(self, builder: Builder, node: Node) -> None:
        self.updates, self.indices, self.original = (tensor_of(builder, x) for x in node.operands)
        self.indexed, rank = node.items("dimension_map", int), len(self.original.shape)
        # The dimensions of a slice are the last ones of the original.
        self.leading = rank - (len(self.updates.shape) - 1)
        if not (
            0 <= self.leading <= rank
            and set(range(self.leading)) <= set(self.indexed) <= set(range(rank))
            and len(set(self.indexed)) == len(self.indexed)
            and self.updates.dtype is self.original.dtype
            and not self.indices.dtype.is_float
        ):
            raise CompileError(f"the operands of {node.name} do not fit its dimension_map")
        builder.same_shape(self.indices.shape, [self.updates.shape[0], ONE * len(self.indexed)])
        self.combine = builder.binary_region(self.original.dtype)

    def origin(self, update: Expr) -> list[Expr]:
        """Where the slice numbered `update` starts."""
        origin: list[Expr] = [ZERO] * len(self.original.shape)
        for column, dimension in enumerate(self.indexed):
            origin[dimension] = cast(self.indices[update, column], INDEX)
        return origin

    def position(self, point: Sequence[Expr]) -> list[Expr]:
        """Where an element of `updates` goes."""
        offsets = [*[ZERO] * self.leading, *point[1:]]
        return [a + b for a, b in zip(self.origin(point[0]), offsets, strict=True)]

    def reaching(self, update: Expr, position: Sequence[Expr]) -> tuple[Expr, Expr]:
        """Whether the slice numbered `update` covers `position`, and its element there."""
        offsets = [a - b for a, b in zip(position, self.origin(update), strict=True)]
        inner = offsets[self.leading :]
        covers = all_of(equal(offset, 0) for offset in offsets[: self.leading])
        covers &= within(inner, self.updates.shape[1:])
        return covers, bounded_load(self.updates, [update, *inner])

    def final(self, position: Sequence[Expr]) -> Expr:
        """An element of the result, after every slice that covers it."""
        axis, slot = Axis("update", self.updates.shape[0]), Slot("element", self.original.dtype)
        covers, element = self.reaching(axis, position)
        old = Carried(slot)
        new = self.combine(element, old)
        is_sum = new in (element + old, old + element)  # which needs no order
        step = old + select(covers, element, 0) if is_sum else select(covers, new, old)
        first = bounded_load(self.original, position)
        return final_value(slot, [axis], {slot: first}, {slot: step})

    def is_last(self, update: Expr, position: Sequence[Expr]) -> Expr:
        later = Axis("update", self.updates.shape[0])
        return ~reduce_over("or", [later], (later > update) & self.reaching(later, position)[0])


@converts("tm_tensor.scatter")
def _scatter(builder: Builder, node: Node) -> list[Tensor]:
    scatter, unique = _Scatter(builder, node), node.get("unique_indices", int, True)
    original, axes = scatter.original, axes_for(scatter.updates.shape)
    point = point_of(axes)
    position = scatter.position(point)
    inside = within(position, original.shape)
    builder.fail_if(any_point(axes, ~inside), f"an index of {node.name} is out of bounds")

    is_smaller = typical(product(scatter.updates.shape)) < typical(product(original.shape))
    if builder.in_loop or not (unique or is_smaller):
        result = builder.define(original.dtype, original.shape, lambda *at: scatter.final(at))
    else:
        value = scatter.combine(scatter.updates[point], load(original, position, inside))
        if not unique:
            value, inside = scatter.final(position), inside & scatter.is_last(point[0], position)
        result = builder.new(original.dtype, original.shape)
        store = Store(result, tuple(position), value, inside, onto=original)
        builder.emit(Compute(axes, (store,), location=node.location))
    return assign(builder, builder.shaped(node.operands[-1]), result)
