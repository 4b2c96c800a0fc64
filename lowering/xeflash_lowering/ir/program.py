"""Programs: tensor operations in SSA form, in the order that they run.

Reading MLIR gives any of these operations. The `linalg` stage leaves only `Constant` and
`Compute`, with one `Compute` for each kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ..errors import Location
from .expr import ONE, TRUE, ZERO, Axis, Expr, Size, Tensor


@dataclass(frozen=True, eq=False)
class _Located:
    location: Location | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class Constant(_Located):
    """Dense data. A splat is a `Compute` of a `Const` instead."""

    result: Tensor
    data: np.ndarray[Any, Any]


@dataclass(frozen=True)
class Store:
    """`tensor[indices] = value`, where `mask` holds.

    `outs` is the tensor whose buffer the source program offered for the result. It has no
    bearing on any value: to start from what `outs` holds, `value` loads it.

    A store with `onto` is an update: it reaches only some elements, each at most once, and the
    others are those of `onto`. After fusion they are already in the result's memory, since `onto`
    is either `tensor` itself, as an earlier kernel wrote it, or the buffer that `tensor` replaces.
    """

    tensor: Tensor
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr = TRUE
    outs: Tensor | None = None
    onto: Tensor | None = None

    def map(self, change: Callable[[Expr], Expr]) -> Store:
        indices = tuple(map(change, self.indices))
        return replace(self, indices=indices, value=change(self.value), mask=change(self.mask))

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.indices, self.value, self.mask)


@dataclass(frozen=True)
class Tiling:
    """How the axes of a tiled `Compute` run. Those not named here form the launch grid.

    `rows` and `columns` span the tile that one worker holds; either may be absent. Each worker
    steps through the `serial` axes itself.
    """

    rows: Axis | None = None
    columns: Axis | None = None
    serial: tuple[Axis, ...] = ()


@dataclass(frozen=True, eq=False)
class Compute(_Located):
    """A structured operation: its stores happen at every point of its parallel `axes`.

    Together they give each element of each result one value. Until fusion, a store has no mask
    and each of its indices is a different axis, or zero. The exception to both is an update, which
    is the only store of its operation and stands in no loop. Reductions are part of the values.
    """

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    tiling: Tiling | None = None
    untiled: tuple[Axis, ...] = ()  # axes that exist to make more workers
    reason: str = ""  # why fusion left this a kernel of its own

    def map(self, change: Callable[[Expr], Expr]) -> Compute:
        return replace(self, stores=tuple(store.map(change) for store in self.stores))

    @property
    def exprs(self) -> list[Expr]:
        return [expr for store in self.stores for expr in store.exprs]

    @property
    def updated(self) -> list[Tensor]:
        """The tensors whose elements the results keep where no store reaches."""
        return [store.onto for store in self.stores if store.onto]


@dataclass(frozen=True, eq=False)
class Softmax(_Located):
    result: Tensor
    source: Tensor
    dimension: int
    outs: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Reshape(_Located):
    """The same elements in row-major order: a collapse, an expansion, or both."""

    result: Tensor
    source: Tensor


@dataclass(frozen=True)
class Window:
    """A strided box in a tensor. The part's own shape lacks the unit dimensions in `dropped`."""

    offsets: tuple[Expr, ...]
    sizes: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    dropped: frozenset[int] = frozenset()

    @property
    def shape(self) -> tuple[Expr, ...]:
        """That of the part."""
        return tuple(size for d, size in enumerate(self.sizes) if d not in self.dropped)


@dataclass(frozen=True, eq=False)
class Slice(_Located):
    result: Tensor
    source: Tensor
    window: Window


@dataclass(frozen=True, eq=False)
class Insert(_Located):
    """`into`, with `source` in the place of `window`."""

    result: Tensor
    source: Tensor
    into: Tensor
    window: Window


@dataclass(frozen=True, eq=False)
class Loop(_Located):
    """Runs `body` for each point of `counters`, in row-major order.

    `carried` hold `inits` in the first step and the previous step's `yields` afterwards, and
    `results` are what they hold at the end. A `parallel` loop is an `scf.forall`: each yield is an
    `Insert` into its carried tensor, and no step reads what another inserts.
    """

    counters: tuple[Axis, ...]
    carried: tuple[Tensor, ...]
    inits: tuple[Tensor, ...]
    body: tuple[Operation, ...]
    yields: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    parallel: bool = False


Operation: TypeAlias = Constant | Compute | Softmax | Reshape | Slice | Insert | Loop


@dataclass(frozen=True)
class Check:
    """A condition on sizes that a call must meet."""

    condition: Expr
    message: str


@dataclass(frozen=True)
class Assertion:
    """A condition on data. The call raises `message` if the rank-0 i1 tensor `failed` is true."""

    failed: Tensor
    message: str


@dataclass(frozen=True, eq=False)
class Function(_Located):
    """
    Every `Size` is a whole dimension of some argument, or the value of one of `size_arguments`.
    Where it is of several, they must agree.

    Attributes:
        buffers: The arguments that are memrefs, each with the tensor that it holds on return:
            itself, if it is only read.
        fused: Each `Compute` is a whole kernel already, and each output is one's own.
        assertions: In program order. Their flags are the last of `results`, in the same order, so
            passes compute them like any result. A caller never sees them.
        size_arguments: The rank-0 integer arguments that sizes depend on, each with the value that
            it must have. Like a dimension, that is a `Size` or an expression of others.
    """

    name: str
    arguments: tuple[Tensor, ...]
    body: tuple[Operation, ...]
    results: tuple[Tensor, ...]
    buffers: tuple[tuple[Tensor, Tensor], ...] = ()
    checks: tuple[Check, ...] = ()
    fused: bool = False
    assertions: tuple[Assertion, ...] = ()
    size_arguments: tuple[tuple[Tensor, Expr], ...] = ()

    @property
    def sizes(self) -> list[Size]:
        """Those that a call gives."""
        extents = [extent for argument in self.arguments for extent in argument.shape]
        extents += [value for _, value in self.size_arguments]
        return [extent for extent in dict.fromkeys(extents) if isinstance(extent, Size)]

    @property
    def returned(self) -> tuple[Tensor, ...]:
        """The results that a caller receives: all but the flags of the assertions."""
        return self.results[: len(self.results) - len(self.assertions)]

    @property
    def written(self) -> list[Tensor]:
        """The final contents of the memref arguments that change."""
        return [new for old, new in self.buffers if new is not old]

    @property
    def outputs(self) -> list[Tensor]:
        """The tensors that must be in memory when the last kernel ends."""
        return [*self.results, *self.written]

    @property
    def visible_outputs(self) -> list[Tensor]:
        """The tensors that a caller can see after the call."""
        return [*self.returned, *self.written]

    def with_results(self, results: Iterable[Tensor]) -> Function:
        """With another tensor in the place of each result, the flags of assertions included."""
        results = tuple(results)
        flags = zip(self.assertions, results[len(self.returned) :], strict=True)
        assertions = tuple(replace(assertion, failed=flag) for assertion, flag in flags)
        return replace(self, results=results, assertions=assertions)


def results_of(operation: Operation) -> tuple[Tensor, ...]:
    if isinstance(operation, Compute):
        return tuple(store.tensor for store in operation.stores)
    return operation.results if isinstance(operation, Loop) else (operation.result,)


def axes_for(shape: Iterable[Expr]) -> tuple[Axis, ...]:
    return tuple(Axis(f"d{position}", extent) for position, extent in enumerate(shape))


def point_of(axes: Iterable[Axis]) -> tuple[Expr, ...]:
    """An index for each axis: the axis itself, or zero if that is its only value."""
    return tuple(ZERO if axis.extent is ONE else axis for axis in axes)


def define(
    result: Tensor,
    element: Callable[..., Expr],
    location: Location | None = None,
    outs: Tensor | None = None,
) -> Compute:
    """The operation `result[i, j, ...] = element(i, j, ...)`."""
    axes = axes_for(result.shape)
    value = element(*point_of(axes))
    return Compute(axes, (Store(result, axes, value, outs=outs),), location=location)


def define_copy(result: Tensor, source: Tensor, location: Location | None = None) -> Compute:
    return define(result, lambda *at: source[at], location)
