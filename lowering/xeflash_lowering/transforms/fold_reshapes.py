"""Fold a reshape into the generic beside it, by collapsing the generic's loops.

    y[a, b, c] = x[c, a, b] + a           z = collapse y<2x3x5> into <6x5>
becomes
    w = collapse x<5x2x3> into <5x6>      z[n, c] = w[c, n] + n // 3

The same goes for an `expand_shape` that a generic reads. Loops merge only if every operand that
one of them indexes has them all side by side, in order. Other reshapes stay.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..ir.expr import ONE, ZERO, Axis, Expr, Fold, Load, Reduce, Symbol, Tensor
from ..ir.index import product
from ..ir.program import Compute, Function, Operation, Reshape, Store, results_of
from ..ir.reshapes import reassociation, reshaped
from ..ir.rewrite import Substitution, find, rewriter, substitute
from ..ir.rewrite import replace as replace_in
from ..ir.uses import all_operations, is_whole, prune, redirect, rewrite_bodies
from .base import Transform

Access = tuple[Tensor, tuple[Expr, ...]]
Group = tuple[Axis, ...]


@dataclass(frozen=True)
class FoldReshapes(Transform):
    """`control` is asked before each fold, and keeps a reshape by returning False."""

    name = "fold-reshapes"
    control: Callable[[Compute, Reshape], bool] = lambda compute, reshape: True

    def __call__(self, function: Function) -> Function:
        while True:  # each fold lowers the rank of an operand, so this ends
            function = _merge_reshapes(function)
            folded = self._fold_one(function)
            if folded is None:
                return function
            function = folded

    def _fold_one(self, function: Function) -> Function | None:
        operations = list(all_operations(function.body))
        reshapes = [op for op in operations if isinstance(op, Reshape)]
        for compute in operations:
            if not (isinstance(compute, Compute) and all(map(is_whole, compute.stores))):
                continue
            for reshape in reshapes:
                new = _folded(compute, reshape)
                if new and self.control(compute, reshape):
                    return _replaced(function, compute, new)
        return None


def _replaced(function: Function, old: Operation, new: Sequence[Operation]) -> Function:
    return rewrite_bodies(
        function, lambda ops: (x for o in ops for x in (new if o is old else [o]))
    )


def _merge_reshapes(function: Function) -> Function:
    """Makes one reshape of two in a row, and drops any that changes nothing."""
    sources: dict[Tensor, Tensor] = {}
    for op in all_operations(function.body):
        if isinstance(op, Reshape):
            sources[op.result] = sources.get(op.source, op.source)

    def direct(body: Sequence[Operation]) -> Iterator[Operation]:
        for op in body:
            yield replace(op, source=sources[op.result]) if isinstance(op, Reshape) else op

    same = {result: source for result, source in sources.items() if result.shape == source.shape}
    return prune(redirect(rewrite_bodies(function, direct), same))


def _accesses(compute: Compute) -> list[Access]:
    loads = [(load.tensor, load.indices) for load in find(Load, *compute.exprs)]
    return [(store.tensor, store.indices) for store in compute.stores] + loads


def _folded(compute: Compute, reshape: Reshape) -> list[Operation] | None:
    stored = reshape.source in results_of(compute)
    wide, narrow = (reshape.source, reshape.result) if stored else (reshape.result, reshape.source)
    dimensions = reassociation(wide.shape, narrow.shape)
    if dimensions is None or all(tensor is not wide for tensor, _ in _accesses(compute)):
        return None
    units = Substitution({axis: ZERO for axis in compute.axes if axis.extent is ONE})
    axes = tuple(axis for axis in compute.axes if axis.extent is not ONE)
    compute = replace(compute.map(units), axes=axes)
    accesses = _accesses(compute)
    trigger = next((access for access in accesses if access[0] is wide), None)
    if trigger is None:
        return None
    runs: dict[Access, list[range]] = {access: [] for access in accesses}
    groups: list[Group] = []
    for run in dimensions or [list(range(len(wide.shape)))]:
        indices = [trigger[1][d] for d in run if wide.shape[d] is not ONE]
        group = tuple(x for x in indices if isinstance(x, Axis))
        if len(run) < 2 and dimensions:
            continue
        if len(indices) > 1:
            if len(set(group)) < len(indices) or any(set(group) & set(g) for g in groups):
                continue
            found = {access: _runs(access, group) for access in runs}
            if None in found.values() or not _can_merge(compute, group):
                continue
            groups.append(group)
            for access in runs.keys() - {trigger}:
                runs[access] += found[access] or []
        if run:
            runs[trigger].append(range(run[0], run[-1] + 1))
    if not any(len(run) > 1 for run in runs[trigger]):
        return None
    return _collapse(compute, groups, runs)


def _runs(access: Access, group: Group) -> list[range] | None:
    """The dimensions that `group` indexes in order, or None if the access parts its axes."""
    tensor, indices = access
    found = [d for d, index in enumerate(indices) if index in group]
    if not found:
        return []
    run = range(found[0], found[-1] + 1)
    spanned = [(indices[d], tensor.shape[d]) for d in run if tensor.shape[d] is not ONE]
    return [run] if spanned == [(axis, axis.extent) for axis in group] else None


def _nest(reduce: Reduce) -> tuple[list[Axis], Expr]:
    """The axes of directly nested reductions of one kind, and their body."""
    if isinstance(reduce.body, Reduce) and reduce.body.kind == reduce.kind:
        axes, body = _nest(reduce.body)
        return [reduce.axis, *axes], body
    return [reduce.axis], reduce.body


def _can_merge(compute: Compute, group: Group) -> bool:
    """Whether the loops are all parallel, or all of one reduction in any order."""
    if any(loop.counter in group for loop in find(Fold, *compute.exprs)):
        return False
    reductions = [x for x in find(Reduce, *compute.exprs) if x.axis in group]
    if not set(group).isdisjoint(compute.axes):
        return set(group) <= set(compute.axes) and not reductions
    outermost = [x for x in reductions if x.free.isdisjoint(group)]
    return all(set(group) <= set(_nest(x)[0]) for x in outermost)


def _collapse(
    compute: Compute, groups: Sequence[Group], runs: dict[Access, list[range]]
) -> list[Operation]:
    before: list[Operation] = []
    after: list[Operation] = []

    def collapsed(access: Access) -> Access:
        tensor, shape, indices = access[0], list(access[0].shape), list(access[1])
        for run in sorted(runs[access], key=lambda run: -run.start):
            part = slice(run.start, run.stop)
            indices[part] = reshaped(indices[part], shape[part], [product(shape[part])])
            shape[part] = [product(shape[part])]
        return replace(tensor, shape=tuple(shape)), tuple(indices)

    def view(tensor: Tensor, like: Tensor) -> Tensor:
        before.append(Reshape(new := replace(like), tensor, location=compute.location))
        return new

    loads: dict[Expr, Expr] = {}
    for load in find(Load, *compute.exprs):
        if runs[load.tensor, load.indices]:
            like, indices = collapsed((load.tensor, load.indices))
            loads[load] = Load(view(load.tensor, like), indices, load.mask)
    stores = []
    for store in compute.stores:
        tensor, indices = collapsed((store.tensor, store.indices))
        outs = store.outs and view(store.outs, tensor)
        stores.append(Store(tensor, indices, replace_in(store.value, loads), outs=outs))
        after.append(Reshape(store.tensor, tensor, location=compute.location))
    compute = replace(compute, stores=tuple(stores))
    for group in groups:
        compute = _merge(compute, group)
    return [*before, compute, *after]


def _merge(compute: Compute, group: Group) -> Compute:
    extents = [axis.extent for axis in group]
    merged = Axis(group[0].name, product(extents))
    digits = reshaped([merged], [merged.extent], extents)
    values: dict[Symbol, Expr] = dict(zip(group, digits, strict=True))

    def instead(axes: Sequence[Axis]) -> tuple[Axis, ...]:
        return tuple(merged if a is group[0] else a for a in axes if a not in group[1:])

    @rewriter
    def merge_reduction(x: Expr) -> Expr | None:
        if not (isinstance(x, Reduce) and set(group) <= set(_nest(x)[0])):
            return None
        axes, body = _nest(x)
        body = substitute(body, values)
        for axis in reversed(instead(axes)):
            body = Reduce(x.kind, axis, body)
        return body

    if group[0] in compute.axes:
        return replace(compute.map(Substitution(values)), axes=instead(compute.axes))
    return compute.map(merge_reduction)
