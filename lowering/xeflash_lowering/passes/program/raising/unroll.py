"""Writes out the steps of a loop, one after another."""

import itertools
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from ....ir.expr import Axis, Expr, Tensor, as_index
from ....ir.index import fixed
from ....ir.program import Compute, Loop, Operation, define_copy, results_of
from ....ir.rewrite import Substitution
from ....ir.scalar import load
from .loads import load_rewriter

T = TypeVar("T")


def unroll(loop: Loop) -> list[Operation]:
    """The loop's trip counts must be constant."""
    operations: list[Operation] = []
    state = loop.inits
    for point in itertools.product(*(range(fixed(each.extent)) for each in loop.counters)):
        tensors = dict(zip(loop.carried, state, strict=True))
        copier = _Copier(tensors, dict(zip(loop.counters, map(as_index, point), strict=True)))
        operations += copier.copy(loop.body)
        state = copier.copy(loop.yields)
    copies = zip(loop.results, state, strict=True)
    return operations + [define_copy(result, last, loop.location) for result, last in copies]


class _Copier:
    """Copies operations, with new tensors and axes for those that they define."""

    def __init__(self, tensors: dict[Tensor, Tensor], axes: dict[Axis, Expr]) -> None:
        self.tensors, self.axes = tensors, axes
        self.reload = load_rewriter(lambda x: load(self.copy(x.tensor), x.indices, x.mask))

    def copy(self, item: T) -> T:
        return cast(T, self._copy(item))

    def _copy(self, item: Any) -> Any:
        match item:
            case Tensor():
                return self.tensors.get(item, item)
            case Expr():
                return Substitution(self.axes)(self.reload(item))
            case tuple():
                return tuple(map(self._copy, item))
            case Compute() | Loop():
                for axis in item.axes if isinstance(item, Compute) else item.counters:
                    self.axes[axis] = Axis(axis.name, self.copy(axis.extent))
        if isinstance(item, Operation):
            for tensor in (*results_of(item), *(item.carried if isinstance(item, Loop) else ())):
                self.tensors[tensor] = replace(tensor, shape=self.copy(tensor.shape))
        if not is_dataclass(item) or isinstance(item, type):
            return item
        return replace(item, **{f.name: self._copy(getattr(item, f.name)) for f in fields(item)})
