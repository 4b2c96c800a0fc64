"""Evaluates scalar expressions in NumPy, at all points of their axes at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ..errors import CompileError
from ..ir import semantics
from ..ir.dtypes import F32, HALVES, I1, INDEX, DType, computed_in
from ..ir.expr import (
    Axis,
    Carried,
    Const,
    Expr,
    Fold,
    Load,
    Op,
    Reduce,
    Result,
    Size,
    Symbol,
    Tensor,
)
from ..ir.rewrite import walk
from ..ir.semantics import Values

# A reduction whose body has more elements than this is evaluated one index at a time.
_LARGEST_BODY = 2**26


@dataclass(frozen=True)
class Field:
    """A value for each point of `axes`, with one dimension for each."""

    axes: tuple[Axis, ...]
    data: Values

    def over(self, axes: tuple[Axis, ...]) -> Values:
        """The data with one dimension for each of `axes`, which include its own."""
        moved = self.data.transpose([self.axes.index(a) for a in axes if a in self.axes])
        return np.expand_dims(moved, [n for n, a in enumerate(axes) if a not in self.axes])


def uniform(value: Any) -> Field:
    return Field((), np.asarray(value))


def pointwise(function: Callable[..., Any], *fields: Field) -> Field:
    axes = _axes_of(sorted(fields, key=lambda field: -field.data.size))
    return Field(axes, np.asarray(function(*(field.over(axes) for field in fields))))


def _axes_of(fields: Iterable[Field]) -> tuple[Axis, ...]:
    return tuple(dict.fromkeys(axis for field in fields for axis in field.axes))


class Scope:
    """Gives symbols their values. An expression is evaluated once, in the outermost scope it can.

    `active` is false at points that exist only because an extent or a bound varies.
    """

    def __init__(
        self,
        tensors: Mapping[Tensor, Values],
        bound: Mapping[Symbol, Field],
        wide: bool,
        parent: Scope | None = None,
        active: Field | None = None,
    ) -> None:
        self.tensors, self.bound, self.wide, self.parent = tensors, bound, wide, parent
        self.active = active or uniform(True)
        self.values: dict[Expr, Field] = {}
        self.folds: dict[Fold, list[Field]] = {}

    def storage(self, dtype: DType) -> np.dtype[Any]:
        return np.dtype("f8") if self.wide and dtype.is_float else dtype.numpy

    def integer(self, x: Expr) -> int:
        return int(self(x).data)

    def spanning(self, axis: Axis) -> Scope:
        """The scope in which `axis` takes all of its values at once."""
        extent = self(axis.extent)
        points = Field((axis,), np.arange(extent.data.max(initial=0)))
        inside = pointwise(np.less, points, extent) if extent.axes else uniform(True)
        return self._child({axis: points}, inside)

    def __call__(self, root: Expr) -> Field:
        def is_open(node: Expr) -> bool:
            return not isinstance(node, Reduce | Result) and node not in self._home(node).values

        for node in walk(root, into=is_open):
            home = self._home(node)
            if node not in home.values:
                home.values[node] = home._evaluate(node)
        return self._known(root)

    def _known(self, node: Expr) -> Field:
        return self._home(node).values[node]

    def _home(self, node: Expr) -> Scope:
        scope = self
        while scope.parent and node.free.isdisjoint(scope.bound):
            scope = scope.parent
        return scope

    def _child(self, bound: Mapping[Symbol, Field], active: Field) -> Scope:
        active = pointwise(np.logical_and, self.active, active)
        return Scope(self.tensors, bound, self.wide, self, active)

    def _symbol(self, symbol: Symbol) -> Field:
        if symbol in self.bound:
            return self.bound[symbol]
        assert self.parent, f"{symbol} is not bound"
        return self.parent._symbol(symbol)

    def _evaluate(self, node: Expr) -> Field:
        match node:
            case Const():
                return uniform(np.array(node.value).astype(self.storage(node.dtype)))
            case Axis() | Size():
                return self._symbol(node)
            case Carried():
                return self._symbol(node.slot)
            case Load():
                return self._load(node)
            case Op():
                operands = [self._known(child) for child in node.children]
                if node.name == "bitcast":
                    operands = [_as(operands[0], node.children[0].dtype.numpy)]
                return self._apply(node.name, node.dtype, *operands)
            case Reduce():
                with np.errstate(all="ignore"):
                    return _as(self._reduce(node), self.storage(node.dtype))
        assert isinstance(node, Result)
        if node.fold not in self.folds:
            self.folds[node.fold] = self._fold(node.fold)
        return self.folds[node.fold][node.position]

    def _apply(self, name: str, dtype: DType, *operands: Field) -> Field:
        storage = self.storage(dtype)
        return pointwise(lambda *xs: semantics.evaluate(name, list(xs), dtype, storage), *operands)

    def check_bounds(self, tensor: Tensor, indices: list[Field], mask: Field) -> None:
        for index, length in zip(indices, self.tensors[tensor].shape, strict=True):
            outside = Field(index.axes, np.asarray((index.data < 0) | (index.data >= length)))
            if outside.data.any():
                reached = pointwise(lambda a, b, c: a & b & c, outside, mask, self.active)
                if reached.data.any():
                    raise CompileError(f"an index into {tensor} is out of bounds")

    def _load(self, node: Load) -> Field:
        data, mask = self.tensors[node.tensor], self._known(node.mask)
        indices = [self._known(index) for index in node.indices]
        self.check_bounds(node.tensor, indices, mask)
        zero = uniform(np.zeros((), data.dtype))
        if not data.size:
            return zero
        axes = _axes_of(indices)
        at = tuple(x.over(axes).clip(0, n - 1) for x, n in zip(indices, data.shape, strict=True))
        loaded = Field(axes, np.asarray(data[at]))
        return loaded if mask.data.all() else pointwise(np.where, mask, loaded, zero)

    def _reduce(self, node: Reduce) -> Field:
        axis, inside = node.axis, self.spanning(node.axis)
        points, extent = inside.bound[axis], self(axis.extent)
        storage = self.storage(computed_in(node.dtype))
        identity = uniform(np.array(semantics.identity(node.kind, node.dtype)).astype(storage))
        combine = semantics.OPERATIONS[node.kind]
        if not points.data.size:
            return identity
        factors = _factors(node.body) if node.kind == "add" and not extent.axes else [node.body]
        if len(factors) > 1:
            ones = Field((axis,), np.ones(points.data.size, storage))
            return _contract([ones, *(_as(inside(x), storage) for x in factors)], axis)
        lengths = (inside._symbol(s).data.size for s in node.body.varies if isinstance(s, Axis))
        if math.prod(lengths) > _LARGEST_BODY:
            total = identity
            for point in map(uniform, points.data):
                runs = pointwise(np.less, point, extent)
                term = _as(self._child({axis: point}, runs)(node.body), storage)
                total = pointwise(combine, total, pointwise(np.where, runs, term, identity))
            return total
        body = _as(inside(node.body), storage)
        if extent.axes or axis not in body.axes:
            body = pointwise(np.where, pointwise(np.less, points, extent), body, identity)
        assert isinstance(combine, np.ufunc)
        data = combine.reduce(body.data, body.axes.index(axis), storage)
        return Field(tuple(a for a in body.axes if a is not axis), np.asarray(data))

    def _fold(self, node: Fold) -> list[Field]:
        start, stop = self(node.start), self(node.stop)
        state = [self(init) for init in node.inits]
        if not start.data.size or not stop.data.size:
            return state
        for step in range(start.data.min(), stop.data.max()):
            runs = pointwise(lambda a, n, b: (a <= n) & (n < b), start, uniform(step), stop)
            bound: dict[Symbol, Field] = {node.counter: uniform(step)}
            bound |= {c.slot: value for c, value in zip(node.carried, state, strict=True)}
            updates = list(map(self._child(bound, runs), node.updates))
            if not runs.data.all():
                updates = [pointwise(np.where, runs, *x) for x in zip(updates, state, strict=True)]
            state = updates
        return state


def _as(field: Field, storage: np.dtype[Any]) -> Field:
    return Field(field.axes, field.data.astype(storage, copy=False))


def _factors(x: Expr) -> list[Expr]:
    """The factors of a product. One that is widened before it is summed is never rounded."""
    if not isinstance(x, Op) or x.dtype in (I1, INDEX):
        return [x]
    if x.name == "mul":
        return [factor for child in x.children for factor in _factors(child)]
    if x.name == "cast" and x.dtype is F32 and x.children[0].dtype in HALVES:
        match x.children[0]:
            case Op(name="mul", children=children):
                return list(children)
    return [x]


def _contract(factors: list[Field], axis: Axis) -> Field:
    """The sum over `axis` of the product of `factors`, as one batched matrix product."""
    widest = max(factors, key=lambda factor: factor.data.size)
    groups: tuple[list[Field], list[Field]] = [], [uniform(np.ones((), widest.data.dtype))]
    for factor in factors:
        groups[not set(factor.axes) <= {*widest.axes, axis}].append(factor)
    left, right = (reduce(lambda a, b: pointwise(np.multiply, a, b), group) for group in groups)
    axes = _axes_of([left, right])
    kept = tuple(a for a in axes if a is not axis)
    operands: list[Any] = []
    for each in (left, right):
        operands += [each.data, [axes.index(a) for a in each.axes]]
    data = np.einsum(*operands, [axes.index(a) for a in kept], optimize=True)
    return Field(kept, np.asarray(data))
