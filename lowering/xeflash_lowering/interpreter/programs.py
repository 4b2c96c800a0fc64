"""Runs a program's operations one after another, on whole arrays."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import CompileError
from ..ir.dtypes import computed_in
from ..ir.expr import Expr, Size, Symbol, Tensor
from ..ir.program import (
    Compute,
    Constant,
    Function,
    Insert,
    Loop,
    Operation,
    Reshape,
    Slice,
    Softmax,
    Window,
)
from ..ir.semantics import Values
from .evaluator import Field, Scope, pointwise, uniform


def interpret(function: Function, arrays: Sequence[Any], wide: bool = False) -> list[Values]:
    """The values of `function.visible_outputs`. With `wide`, all floats are f64, these included."""
    machine = _Machine(wide)
    machine.enter(function, arrays)
    machine.run(function.body)
    for assertion in function.assertions:
        if machine.tensors[assertion.failed]:
            raise CompileError(assertion.message, function.location)
    return [machine.tensors[tensor].copy() for tensor in function.visible_outputs]


class _Machine:
    def __init__(self, wide: bool) -> None:
        self.wide = wide
        self.tensors: dict[Tensor, Values] = {}
        self.symbols: dict[Symbol, Field] = {}

    def scope(self) -> Scope:
        return Scope(self.tensors, self.symbols, self.wide)

    def integers(self, exprs: Iterable[Expr]) -> tuple[int, ...]:
        return tuple(map(self.scope().integer, exprs))

    def define(self, tensor: Tensor, data: Values) -> None:
        shape = self.integers(tensor.shape)
        if data.shape != shape:
            raise CompileError(f"{tensor} must have the shape {shape}, but has {data.shape}")
        self.tensors[tensor] = data.astype(self.scope().storage(tensor.dtype), copy=False)

    def enter(self, function: Function, arrays: Sequence[Any]) -> None:
        if len(arrays) != len(function.arguments):
            count = len(function.arguments)
            raise CompileError(f"@{function.name} takes {count} arguments, not {len(arrays)}")
        for tensor, array in zip(function.arguments, arrays, strict=True):
            if np.ndim(array) != len(tensor.shape):
                raise CompileError(f"{tensor} cannot have the shape {np.shape(array)}")
            for size, length in zip(tensor.shape, np.shape(array), strict=True):
                if isinstance(size, Size):
                    self.symbols.setdefault(size, uniform(length))
        given = dict(zip(function.arguments, arrays, strict=True))
        for tensor, size in function.size_arguments:
            if isinstance(size, Size):
                self.symbols.setdefault(size, uniform(int(given[tensor])))
        for tensor, size in function.size_arguments:
            if not 0 <= given[tensor] == self.scope().integer(size):
                raise CompileError(
                    f"{tensor.name} gives the size {size}, so it cannot be {given[tensor]}"
                )
        for tensor, array in given.items():
            self.define(tensor, np.asarray(array).astype(tensor.dtype.numpy, copy=False))
        for check in function.checks:
            if not self.scope().integer(check.condition):
                raise CompileError(check.message, function.location)

    def run(self, body: Iterable[Operation]) -> None:
        for operation in body:
            try:
                self.step(operation)
            except CompileError as error:
                raise CompileError(error.message, error.location or operation.location) from None

    def step(self, operation: Operation) -> None:
        match operation:
            case Constant():
                self.define(operation.result, operation.data)
            case Compute():
                self.compute(operation)
            case Softmax():
                self.softmax(operation)
            case Reshape():
                source, shape = self.tensors[operation.source], operation.result.shape
                if source.size != np.prod(self.integers(shape)):
                    raise CompileError(f"cannot reshape {source.shape} to {self.integers(shape)}")
                self.define(operation.result, source.reshape(self.integers(shape)))
            case Slice():
                source = self.tensors[operation.source]
                part = np.asarray(source[self.box(operation.window, source)])
                self.define(operation.result, part.squeeze(tuple(operation.window.dropped)))
            case Insert():
                whole, window = self.tensors[operation.into].copy(), operation.window
                part = np.expand_dims(self.tensors[operation.source], tuple(window.dropped))
                if part.shape != (sizes := self.integers(window.sizes)):
                    raise CompileError(f"cannot insert {part.shape} in a slice of {sizes}")
                whole[self.box(window, whole)] = part
                self.define(operation.result, whole)
            case Loop():
                self.loop(operation)

    def box(self, window: Window, array: Values) -> tuple[Values, ...]:
        parts = map(self.integers, (window.offsets, window.sizes, window.strides))
        ranges = [start + step * np.arange(size) for start, size, step in zip(*parts, strict=True)]
        if any(((x < 0) | (x >= n)).any() for x, n in zip(ranges, array.shape, strict=True)):
            raise CompileError(f"the slice leaves a tensor of shape {array.shape}")
        return np.ix_(*ranges)

    def softmax(self, operation: Softmax) -> None:
        source, dimension = operation.source, operation.dimension
        storage = self.scope().storage(computed_in(source.dtype))
        x = self.tensors[source].astype(storage, copy=False)
        with np.errstate(all="ignore"):
            weights = np.exp(x - x.max(dimension, keepdims=True, initial=-np.inf))
            self.define(operation.result, weights / weights.sum(dimension, keepdims=True))

    def compute(self, operation: Compute) -> None:
        scope = self.scope()
        written: dict[Tensor, Values] = {}
        for tensor, onto in {store.tensor: store.onto for store in operation.stores}.items():
            written[tensor] = np.full(self.integers(tensor.shape), onto is not None)
            blank = np.zeros(written[tensor].shape, scope.storage(tensor.dtype))
            self.tensors[tensor] = blank if onto is None else self.tensors[onto].copy()
        for axis in operation.axes:
            scope = scope.spanning(axis)
        for store in operation.stores:
            if not written[store.tensor].size:
                continue
            mask = pointwise(np.logical_and, scope(store.mask), scope.active)
            indices, value = [scope(index) for index in store.indices], scope(store.value)
            scope.check_bounds(store.tensor, indices, mask)
            fields = (mask, value, *indices)
            axes = tuple(a for a in operation.axes if any(a in field.axes for field in fields))
            keep, data, *at = np.broadcast_arrays(*(field.over(axes) for field in fields))
            where = tuple(index[keep] for index in at)
            if keep.any():
                self.tensors[store.tensor][where] = data[keep] if where else data[keep][0]
                written[store.tensor][where] = True
        for tensor, flags in written.items():
            assert flags.all(), f"some elements of {tensor} are never stored"

    def loop(self, operation: Loop) -> None:
        state = [self.tensors[tensor] for tensor in operation.inits]
        extents = self.integers(counter.extent for counter in operation.counters)
        for point in itertools.product(*map(range, extents)):
            self.symbols.update(zip(operation.counters, map(uniform, point), strict=True))
            self.tensors.update(zip(operation.carried, state, strict=True))
            self.run(operation.body)
            state = [self.tensors[tensor] for tensor in operation.yields]
        self.tensors.update(zip(operation.results, state, strict=True))
