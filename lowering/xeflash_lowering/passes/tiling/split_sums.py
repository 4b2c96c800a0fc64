"""Split a long reduction among several workers, where there are too few results to keep them busy.

    out[i] = sum(j < 1000000) x[i, j]
becomes a kernel with one more parallel axis, and a short one after it:
    part[i, p] = sum(j in part p) x[i, j]          out[i] = sum(p) part[i, p]
"""

from ...ir.expr import ZERO, Axis, Expr, Fold, Load, Reduce, Tensor
from ...ir.index import ceil_divide
from ...ir.patterns import factors, guard, is_contraction, multiplied, typical, zero_unless
from ...ir.program import Compute, Store
from ...ir.rewrite import axes_in, find, replacer, rewrite, substitute, walk
from ...ir.scalar import identity, load, op, operands, select

PART_MULTIPLE = 256  # so that every target's steps divide a part
_LEAST_INNER = 64


class Parts:
    """An axis cut into up to `count` parts: `axis = part*length + inner`, where `inside` holds.

    With `ends`, the parts divide only the points from about the first of those to the second.
    """

    def __init__(
        self,
        axis: Axis,
        count: int,
        multiple: int = PART_MULTIPLE,
        ends: tuple[Expr, Expr] | None = None,
    ) -> None:
        start, stop = ends or (ZERO, axis.extent)
        is_whole = start is ZERO and stop is axis.extent
        start = start // multiple * multiple
        length = ceil_divide(op("max", stop - start, 0), count * multiple) * multiple
        # A call may be far shorter than the length for which `count` was chosen.
        least = op("max", length, 1) if is_whole else multiple
        used = op("min", ceil_divide(axis.extent, least), count) if length.free else count
        self.axis, self.part, self.inner = axis, Axis("part", used), Axis(axis.name, length)
        self.position = start + self.part * self.inner.extent + self.inner
        self.inside = self.position < axis.extent
        self.stores: list[Store] = []

    def __call__(self, x: Expr) -> Expr:
        guarded = guard(substitute(x, {self.axis: self.position}), self.inside, self.inner)
        return rewrite(guarded, self._masked_by_entry)

    def _masked_by_entry(self, node: Expr) -> Expr | None:
        """A table with an entry for each block of points is masked by the block's first point.

        Otherwise each point would seem to have an entry of its own, and no tile would load whole.
        """
        if not isinstance(node, Load):
            return None
        for block in walk(*node.indices):
            match operands(block, "floordiv"):
                case (self.inner, length) if not any(
                    self.inner in replacer({block: ZERO})(x).varies for x in node.indices
                ):
                    first = substitute(self.inside, {self.inner: block * length})
                    mask = replacer({self.inside: first})(node.mask)
                    return load(node.tensor, node.indices, mask)
        return None

    def stored(self, name: str, value: Expr, compute: Compute, part_at: int = 0) -> Expr:
        """Adds a temporary for `value`, with the part's axis `part_at` from the end."""
        axes = [axis for axis in compute.axes if axis in value.varies]
        axes.insert(max(len(axes) - part_at, 0), self.part)
        tensor = Tensor(name, value.dtype, tuple(axis.extent for axis in axes))
        self.stores.insert(0, Store(tensor, tuple(axes), value))
        return tensor[tuple(axes)]

    def kernels(self, compute: Compute, merged: dict[Expr, Expr], reason: str) -> list[Compute]:
        used = frozenset().union(*(store.value.free for store in self.stores))
        axes = (*(axis for axis in compute.axes if axis in used), self.part)
        first = Compute(
            axes, tuple(self.stores), untiled=(self.part,), reason=reason, location=compute.location
        )
        return [first, compute.map(replacer(merged))]


def split_sum(compute: Compute, count: int) -> list[Compute]:
    """Unchanged unless the kernel has just one reduction."""
    totals = find(Reduce, *compute.exprs)
    if count < 2 or len(totals) != 1 or find(Fold, *compute.exprs):
        return [compute]
    (total,) = totals
    if axes_in(total.axis.extent.free) or any(store.mask.children for store in compute.stores):
        return [compute]
    parts = Parts(total.axis, count)
    body = select(parts.inside, parts(total.body), identity(total.kind, total.dtype))
    if is_contraction(total):
        body = multiplied((zero_unless(parts.inside, parts(x)) for x in factors(total.body)), total)
    partial = parts.stored("partial", Reduce(total.kind, parts.inner, body), compute, part_at=1)
    merged: dict[Expr, Expr] = {total: Reduce(total.kind, parts.part, partial)}
    return parts.kernels(compute, merged, "a long reduction is split")


def unnest_sums(compute: Compute) -> list[Compute]:
    """A reduction of long reductions has few results, and the inner ones have many to share out."""
    for outer in find(Reduce, *compute.exprs):
        inner = outer.body
        if not isinstance(inner, Reduce) or typical(inner.axis.extent) < _LEAST_INNER:
            continue
        axes = [axis for axis in (*compute.axes, outer.axis) if axis in inner.varies]
        varying = any(axes_in(axis.extent.free) for axis in axes)
        # Over pairs of rows, the temporary would be far larger than any input.
        small = any({*axes, inner.axis} <= load.varies for load in find(Load, inner.body))
        if (
            small
            and set(axes_in(inner.free)) == set(axes)
            and not (varying or is_contraction(inner))
        ):
            tensor = Tensor("partial", inner.dtype, tuple(axis.extent for axis in axes))
            store, reason = Store(tensor, tuple(axes), inner), "a reduction of reductions is split"
            first = Compute(tuple(axes), (store,), reason=reason, location=compute.location)
            return [first, *unnest_sums(compute.map(replacer({inner: tensor[tuple(axes)]})))]
    return [compute]
