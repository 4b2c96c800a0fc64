"""Computes one tile of an operation's results, from tiles of its operands.

    y = expand x<4x128> into <4x4x32>,   wanted at [0 : 4, t : 1, 0 : 32]
becomes
    part = x[0 : 4, 32*t : 32]
    y    = expand part into <4x1x32>

Where a tile is not all that an operation needs or gives, such as half a row of a softmax or a
tile that is not contiguous before a reshape, a larger one is computed and then cut.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias, TypeGuard

from ..ir.expr import ONE, ZERO, Axis, Expr, Load, Tensor, as_index
from ..ir.index import product
from ..ir.program import Compute, Operation, Reshape, Slice, Softmax, Store, Window, results_of
from ..ir.reshapes import groups
from ..ir.rewrite import Substitution, rewriter
from ..ir.uses import is_whole

Tileable: TypeAlias = Compute | Softmax | Reshape


class Span(NamedTuple):
    offset: Expr
    size: Expr


Region: TypeAlias = tuple[Span, ...]


def is_tileable(operation: Operation) -> TypeGuard[Tileable]:
    if isinstance(operation, Compute):
        return all(map(is_whole, operation.stores))
    return isinstance(operation, Softmax | Reshape)


def whole(shape: Sequence[Expr]) -> Region:
    return tuple(Span(ZERO, size) for size in shape)


def window(region: Region) -> Window:
    offsets, sizes = (tuple(span[part] for span in region) for part in (0, 1))
    return Window(offsets, sizes, (ONE,) * len(region))


def regions_of(operation: Tileable, tensor: Tensor, region: Region) -> list[Region]:
    """The region of each result that is computed along with `region` of `tensor`."""
    if not isinstance(operation, Compute):
        return [region]
    spans = _spans(operation, tensor, region)
    return [_region(store.indices, store.tensor, spans) for store in operation.stores]


def _spans(compute: Compute, tensor: Tensor, region: Region) -> dict[Axis, Span]:
    (indices,) = (store.indices for store in compute.stores if store.tensor is tensor)
    return {x: span for x, span in zip(indices, region, strict=True) if isinstance(x, Axis)}


def _region(indices: Sequence[Expr], tensor: Tensor, spans: Mapping[Axis, Span]) -> Region:
    return tuple(
        spans[x] if isinstance(x, Axis) and x in spans and x.extent is size else Span(ZERO, size)
        for x, size in zip(indices, tensor.shape, strict=True)
    )


def _tile_of(tensor: Tensor, region: Region) -> Tensor:
    return replace(tensor, shape=tuple(span.size for span in region))


class Tiler:
    """Builds the body of a loop. The operations in `fusable` are computed there, tile by tile."""

    def __init__(self, fusable: Sequence[Operation]) -> None:
        self.producers = {t: op for op in fusable if is_tileable(op) for t in results_of(op)}
        self.body: list[Operation] = []
        self.parts: dict[tuple[Tensor, Region], Tensor] = {}

    def part(self, tensor: Tensor, region: Region) -> Tensor:
        if region == whole(tensor.shape):
            return tensor
        if (tensor, region) not in self.parts:
            if tensor in self.producers:
                self.compute(self.producers[tensor], tensor, region)
            else:
                self.parts[tensor, region] = self.cut(tensor, whole(tensor.shape), region)
        return self.parts[tensor, region]

    def cut(self, tensor: Tensor, held: Region, region: Region) -> Tensor:
        """`region`, out of a tensor that holds the region `held`."""
        if held == region:
            return tensor
        within = (Span(b.offset - a.offset, b.size) for a, b in zip(held, region, strict=True))
        self.body.append(Slice(part := _tile_of(tensor, region), tensor, window((*within,))))
        return part

    def compute(
        self, operation: Tileable, tensor: Tensor, region: Region, outs: Sequence[Tensor] = ()
    ) -> list[Tensor]:
        """The tile of each result, as `regions_of` lists them."""
        regions = regions_of(operation, tensor, region)
        if isinstance(operation, Compute):
            tiles = self._structured(operation, _spans(operation, tensor, region), regions, outs)
        elif isinstance(operation, Softmax):
            tiles = [self._softmax(operation, region, outs)]
        else:
            tiles = [self._reshape(operation, region)]
        self.parts.update(zip(zip(results_of(operation), regions, strict=True), tiles, strict=True))
        return tiles

    def _structured(
        self,
        compute: Compute,
        spans: dict[Axis, Span],
        regions: Sequence[Region],
        outs: Sequence[Tensor],
    ) -> list[Tensor]:
        axes = {axis: Axis(axis.name, span.size) for axis, span in spans.items()}
        shift = Substitution({axis: spans[axis].offset + axes[axis] for axis in axes})

        @rewriter
        def localise(x: Expr) -> Expr | None:
            if not isinstance(x, Load):
                return None
            region = _region(x.indices, x.tensor, spans)
            indices = (index - span.offset for index, span in zip(x.indices, region, strict=True))
            return Load(self.part(x.tensor, region), indices, x.mask)

        stores = tuple(
            Store(
                _tile_of(store.tensor, region),
                tuple(axes.get(x, x) if isinstance(x, Axis) else x for x in store.indices),
                shift(localise(store.value)),
                outs=outs[number] if outs else None,
            )
            for number, (store, region) in enumerate(zip(compute.stores, regions, strict=True))
        )
        tile_axes = tuple(axes.get(axis, axis) for axis in compute.axes)
        self.body.append(replace(compute, axes=tile_axes, stores=stores))
        return [store.tensor for store in stores]

    def _softmax(self, softmax: Softmax, region: Region, outs: Sequence[Tensor]) -> Tensor:
        along = softmax.dimension
        rows = (*region[:along], Span(ZERO, softmax.result.shape[along]), *region[along + 1 :])
        source, tile = self.part(softmax.source, rows), _tile_of(softmax.result, rows)
        self.body.append(replace(softmax, result=tile, source=source, outs=next(iter(outs), None)))
        return self.cut(tile, rows, region)

    def _reshape(self, reshape: Reshape, region: Region) -> Tensor:
        source, result = reshape.source.shape, reshape.result.shape
        needed: list[Span] = []
        held: list[Span] = []
        for ours, theirs in groups(result, source):
            sizes = [result[d] for d in ours]
            cover, flat = _contiguous([region[d] for d in ours], sizes)
            spans = _unflattened(flat, [source[d] for d in theirs])
            needed += whole([source[d] for d in theirs]) if spans is None else spans
            held += whole(sizes) if spans is None else cover
        part, tile = self.part(reshape.source, (*needed,)), _tile_of(reshape.result, (*held,))
        self.body.append(replace(reshape, result=tile, source=part))
        return self.cut(tile, (*held,), region)


def _contiguous(spans: Sequence[Span], sizes: Sequence[Expr]) -> tuple[Region, Span]:
    """The smallest region around `spans` that is one run in row-major order, and that run."""
    singles = next((d for d, span in enumerate(spans) if span.size is not ONE), len(spans))
    cover = (*spans[: singles + 1], *whole(sizes[singles + 1 :]))
    starts = (span.offset * product(sizes[d + 1 :]) for d, span in enumerate(cover))
    return cover, Span(sum(starts, start=as_index(0)), product(span.size for span in cover))


def _unflattened(run: Span, sizes: Sequence[Expr]) -> Region | None:
    """The region that a run is, if it starts and ends with whole rows."""
    if not sizes:
        return ()
    if sizes[0] is ONE and len(sizes) > 1:
        rest = _unflattened(run, sizes[1:])
        return None if rest is None else (Span(ZERO, ONE), *rest)
    row = product(sizes[1:])
    if run.offset % row is not ZERO or run.size % row is not ZERO:
        return None
    return (Span(run.offset // row, run.size // row), *whole(sizes[1:]))
