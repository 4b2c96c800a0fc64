"""Cut each reduction into independent pieces, and combine the pieces in a second operation.

    out[i] = max(k < 12) f(i, k)
becomes, with factor 3,
    piece[p, i] = max(r < 4) f(i, 4*p + r)       p < 3
    out[i]      = max(p < 3) piece[p, i]

An operand that `k` indexes is expanded, so that `p` and `r` each index a dimension of it. Where
the factor does not divide the extent, the points beyond it are masked instead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..errors import CompileError
from ..ir.dtypes import F32, HALVES
from ..ir.expr import TRUE, Axis, Expr, Fold, Load, Reduce, Tensor, as_index
from ..ir.index import ceil_divide
from ..ir.patterns import guard
from ..ir.program import Compute, Function, Operation, Reshape, Store
from ..ir.reshapes import reshaped
from ..ir.rewrite import find, replacer, rewrite, substitute, walk
from ..ir.scalar import cast, identity, select
from ..ir.uses import all_operations, rewrite_bodies
from .base import Transform


@dataclass(frozen=True)
class SplitReduction(Transform):
    """
    Attributes:
        factor: The number of pieces; with `scaling`, the length of each.
        position: The dimension of the intermediate tensor that counts the pieces.
        inner_parallel: Deal the points out to the pieces in turn, so that neighbours part.
        scaling: Scale the operands' indices in place of expanding the operands.
    """

    name = "split-reduction"
    factor: int
    position: int = 0
    inner_parallel: bool = False
    scaling: bool = False

    def __post_init__(self) -> None:
        self.at_least("factor", 2, self.factor)
        self.at_least("position", 0, self.position)

    def __call__(self, function: Function) -> Function:
        computes = [op for op in all_operations(function.body) if isinstance(op, Compute)]
        if not any(map(_reductions, computes)):
            for compute in computes:
                if find(Fold, *compute.exprs):
                    message = "cannot split a reduction whose result depends on its order"
                    note = "the body must combine with one add, mul, min, max, and, or, or xor"
                    raise CompileError(message, compute.location, note)
            note = "a softmax has some after decompose-softmax"
            raise CompileError("there is no reduction to split", function.location, note)
        return rewrite_bodies(function, self._split_all)

    def _split_all(self, body: Sequence[Operation]) -> Iterator[Operation]:
        for operation in body:
            if isinstance(operation, Compute):
                before: list[Operation] = []
                totals = {x: self._split(operation, x, before) for x in _reductions(operation)}
                yield from before
                operation = operation.map(replacer(totals))
            yield operation

    def _split(self, compute: Compute, reduce: Reduce, before: list[Operation]) -> Expr:
        """What takes the place of `reduce`, given the operations that this adds to `before`."""
        indices = [x for x in compute.stores[0].indices if isinstance(x, Axis)]
        indices += [axis for axis in compute.axes if axis in reduce.free and axis not in indices]
        if self.position > len(indices):
            message = f"cannot put the pieces at position {self.position}"
            raise CompileError(message, compute.location, f"choose from 0 to {len(indices)}")
        axis, factor = reduce.axis, as_index(self.factor)
        other = ceil_divide(axis.extent, factor)
        piece, rest = map(Axis, "pr", (other, factor) if self.scaling else (factor, other))
        outer, inner = (rest, piece) if self.inner_parallel else (piece, rest)
        point = outer * inner.extent + inner
        inside, body = point < axis.extent, reduce.body
        if inside is TRUE and not self.scaling:
            body = _expanded(body, axis, (outer.extent, inner.extent), before)
        body = guard(substitute(body, {axis: point}), inside)
        if reduce.kind == "add" and reduce.dtype in HALVES:
            body = cast(body, F32)
        value = Reduce(reduce.kind, rest, select(inside, body, identity(reduce.kind, body.dtype)))
        axes = (*indices[: self.position], piece, *indices[self.position :])
        pieces = Tensor("pieces", value.dtype, tuple(each.extent for each in axes))
        before.append(Compute(axes, (Store(pieces, axes, value),), location=compute.location))
        return cast(Reduce(reduce.kind, piece, pieces[axes]), reduce.dtype)


def _reductions(compute: Compute) -> list[Reduce]:
    """The outermost ones, of those whose extent is the same at every point."""
    nodes = walk(*compute.exprs, into=lambda x: not isinstance(x, Reduce | Fold))
    found = (x for x in nodes if isinstance(x, Reduce))
    return [x for x in found if x.axis.extent.free.isdisjoint(compute.axes)]


def _expanded(body: Expr, axis: Axis, sizes: Sequence[Expr], before: list[Operation]) -> Expr:
    def expand(x: Expr) -> Expr | None:
        if not isinstance(x, Load) or x.indices.count(axis) != 1:
            return None
        at, shape = x.indices.index(axis), x.tensor.shape
        if shape[at] is not axis.extent:
            return None
        view = replace(x.tensor, shape=(*shape[:at], *sizes, *shape[at + 1 :]))
        before.append(Reshape(view, x.tensor))
        digits = reshaped([axis], [axis.extent], sizes)
        return Load(view, (*x.indices[:at], *digits, *x.indices[at + 1 :]), x.mask)

    return rewrite(body, expand)
