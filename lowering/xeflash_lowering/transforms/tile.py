"""Turn an operation into a loop over tiles of its result.

    p = softmax(x<16x64x256>)
becomes, with sizes 2 and 3,
    for a < 8, b < 22:
        tile = [2*a : 2, 3*b : min(3, 64 - 3*b), 0 : 256]
        p[tile] = softmax(x[tile])

With fusion, the operations that produce `x` move into the loop too, and compute only that tile.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from ..errors import CompileError
from ..ir.expr import ZERO, Axis, Expr, Tensor, as_index
from ..ir.index import ceil_divide, nonnegative, static
from ..ir.program import Compute, Function, Insert, Loop, Operation, Softmax, define, results_of
from ..ir.scalar import const, op
from ..ir.uses import all_operations, prune, rewrite_bodies
from .base import Transform
from .tiler import Span, Tileable, Tiler, is_tileable, regions_of, whole, window


@dataclass(frozen=True)
class _Tiling(Transform):
    """
    Attributes:
        sizes: A tile's size in each leading dimension of the result; 0 leaves one whole.
        threads: In place of `sizes`, the number of tiles. It implies `forall`.
        forall: Make an `scf.forall` in place of a nest of `scf.for`.
        fuse: Compute the producers of the operands in the loop.
    """

    sizes: tuple[int, ...] = ()
    threads: tuple[int, ...] = ()
    forall: bool = False
    fuse: bool = False

    def __post_init__(self) -> None:
        self.at_least("sizes", 0, *self.sizes)
        self.at_least("threads", 0, *self.threads)
        if bool(self.sizes) == bool(self.threads):
            raise CompileError(f"{self.name} needs either sizes or threads")

    def tiled(self, root: Tileable, tensor: Tensor, body: Sequence[Operation]) -> list[Operation]:
        """The operations that take the place of `root`, which gives `tensor` and is in `body`."""
        counters, region = self._tiles(root, tensor)
        if not counters:
            return [root]
        results, regions = results_of(root), regions_of(root, tensor, region)
        fills: list[Operation] = []
        inits = tuple(outs or _zeros(result, fills) for result, outs in _destinations(root))
        carried, yields = (tuple(map(replace, results)) for _ in range(2))
        tiler = Tiler(body if self.fuse else ())
        outs = [tiler.cut(c, whole(c.shape), r) for c, r in zip(carried, regions, strict=True)]
        tiles = tiler.compute(root, tensor, region, outs)
        inserts = map(Insert, yields, tiles, carried, map(window, regions))
        loop = Loop(counters, carried, inits, (*tiler.body, *inserts), yields, results)
        parallel = self.forall or bool(self.threads)
        return [*fills, replace(loop, parallel=parallel, location=root.location)]

    def _tiles(self, root: Tileable, tensor: Tensor) -> tuple[tuple[Axis, ...], tuple[Span, ...]]:
        numbers, rank = self.sizes or self.threads, len(tensor.shape)
        if any(numbers[rank:]):
            message = f"cannot tile {len(numbers)} dimensions of a result that has {rank}"
            raise CompileError(message, root.location, "to cut a reduction, use split-reduction")
        counters, region = [], []
        for dimension, (extent, number) in enumerate(zip_longest(tensor.shape, numbers[:rank])):
            size = ceil_divide(extent, number) if self.threads and number else as_index(number or 0)
            if size is ZERO or nonnegative(size - extent):
                region.append(Span(ZERO, extent))
                continue
            if isinstance(root, Softmax) and dimension == root.dimension:
                raise CompileError(
                    f"cannot tile linalg.softmax along dimension {dimension}, "
                    "which it normalises over",
                    root.location,
                    "give that dimension the size 0, or run softmax-matmul-fusion",
                )
            count = number if static(size) is None else ceil_divide(extent, size)
            counters.append(counter := Axis(f"t{dimension}", count))
            length: Expr = op("max", op("min", size, extent - counter * size), ZERO)
            region.append(Span(counter * size, length))
        return tuple(counters), tuple(region)


def _destinations(root: Tileable) -> list[tuple[Tensor, Tensor | None]]:
    if isinstance(root, Compute):
        return [(store.tensor, store.outs) for store in root.stores]
    return [(root.result, root.outs if isinstance(root, Softmax) else None)]


def _zeros(like: Tensor, operations: list[Operation]) -> Tensor:
    zeros = replace(like, name="zeros")
    operations.append(define(zeros, lambda *_: const(0, like.dtype)))
    return zeros


@dataclass(frozen=True)
class TileSoftmax(_Tiling):
    """Tiles every `linalg.softmax`."""

    name = "tile-softmax"

    def __call__(self, function: Function) -> Function:
        if not any(isinstance(each, Softmax) for each in all_operations(function.body)):
            note = "to tile another operation, use tile or tile-and-fuse"
            raise CompileError("there is no linalg.softmax to tile", function.location, note)
        return prune(rewrite_bodies(function, self._tile_all))

    def _tile_all(self, body: Sequence[Operation]) -> Iterator[Operation]:
        for each in body:
            yield from self.tiled(each, each.result, body) if isinstance(each, Softmax) else [each]


@dataclass(frozen=True)
class Tile(_Tiling):
    """Tiles the operation that gives one of the function's results; written memrefs come last."""

    name = "tile"
    result: int = 0

    def __call__(self, function: Function) -> Function:
        if not 0 <= self.result < len(function.visible_outputs):
            raise CompileError(f"@{function.name} has no result {self.result}", function.location)
        tensor, body = function.visible_outputs[self.result], function.body
        root = next((op for op in body if tensor in results_of(op)), None)
        if root is None or not is_tileable(root):
            raise CompileError(
                f"cannot tile result {self.result}: no linalg operation or reshape gives it",
                (root and root.location) or function.location,
            )
        at = body.index(root)
        new = (*body[:at], *self.tiled(root, tensor, body), *body[at + 1 :])
        return prune(replace(function, body=new))


@dataclass(frozen=True)
class TileAndFuse(Tile):
    name = "tile-and-fuse"
    fuse: bool = True
