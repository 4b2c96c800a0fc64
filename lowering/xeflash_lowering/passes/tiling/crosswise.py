"""Let one kernel also add up the terms of another, which sums the same matrix the other way.

    y[j, c] = sum(i) a[i, j] * x[i, c]              z[i, c] = sum(j) a[i, j] * w[j, c]
compute `a` twice. They become, for each part p of the tiles of j,
    partial[p] = 0
    for each tile of j in p:
        for each tile of i:
            y[j, c] += sum(i) a * x[i, c];          partial[p, i, c] += sum(j) a * w[j, c]
and a short kernel after that:
    z[i, c] = sum(p) partial[p, i, c]

A part belongs to one worker, which takes its tiles in order, so the bits never change.
"""

from dataclasses import dataclass, replace

from ...ir import index
from ...ir.dtypes import F32
from ...ir.expr import ONE, TRUE, ZERO, Axis, Expr, Fold, Load, Reduce, Tensor, as_index
from ...ir.kernel import (
    For,
    Kernel,
    Layout,
    Let,
    Span,
    Statement,
    Write,
    contraction,
    let,
    rewrite_statements,
    statements,
)
from ...ir.patterns import guard, matrix_operands, narrow, tensors_read
from ...ir.program import Compute, Store, results_of
from ...ir.rewrite import Substitution, axes_in, find, replacer, substitute
from ...ir.scalar import cast, const, equal, op, select
from ...schedule.nest import Nest
from ...schedule.tiles import Schedule
from .chained_sums import chained_sums
from .share_axes import share_axes

_MOST_PARTS = 8  # each takes as much memory as the result would in f32


@dataclass(frozen=True)
class CrosswiseSum:
    """What a host kernel takes on, in terms of its own axes. The names are those used above.

    Attributes:
        summed: The axes that the host sums along, which end with i.
        partner: `x`, which is read where the new sum is stored.
        weight: `w`.
        pays: Whether a call has enough parts to keep the device busy.
        finish: The short kernel.
    """

    summed: tuple[Axis, ...]
    partner: Load
    weight: Expr
    partial: Tensor
    part: Axis
    pays: Expr
    finish: Compute

    @property
    def store(self) -> Store:
        """Holds all that the host's code depends on."""
        value = cast(self.partner, F32) * self.weight
        return Store(self.partial, self.partner.indices, value, self.pays)


def find_crosswise_sum(
    host: Nest, schedule: Schedule, other: Compute, workers: int
) -> CrosswiseSum | None:
    """The sum of `other`, if `host` can take it on. `workers` is how many fill the device."""
    rows, columns, sums = host.rows, host.columns, list(chained_sums(other))
    if rows is None or columns is None or len(sums) != 1 or len(other.stores) != 1:
        return None
    tiles = index.ceil_divide(rows.extent, schedule.rows)
    if tiles is ONE or not index.nonnegative(schedule.columns - columns.extent):
        return None
    if not (_is_plain(host.compute, other) and _is_plain(other, host.compute)):
        return None
    if not {*host.compute.axes} <= {*host.compute.stores[0].indices}:
        return None

    total, along, term = sums[0]
    outer = [axis for axis in host.compute.axes if axis not in (rows, columns)]
    own = [(axes, *matrix_operands(x, columns)) for _, axes, x in chained_sums(host.compute)]
    for summed, matrix, operand in own:
        partner = narrow(operand)
        if not isinstance(partner, Load) or partner.mask is not TRUE:
            continue
        if sum(partner.tensor in tensors_read(x) for _, _, x in own) > 1:
            continue  # its contraction could not be told from the others
        renamed = _renaming((*other.axes, *along), (*outer, *summed, columns, rows))
        if renamed is None or tuple(map(renamed, other.stores[0].indices)) != partner.indices:
            continue
        same, weight = matrix_operands(renamed(term), columns)
        simple = weight.varies.isdisjoint(summed) and not find(Reduce, weight)
        if len(along) == 1 and simple and total.dtype is F32 and _are_equal(matrix, same):
            part, pays = _parts(index.product(axis.extent for axis in outer), tiles, workers)
            result = other.stores[0]
            partial = Tensor("partial", F32, (part.extent, *result.tensor.shape))
            added = Reduce("add", part, partial[(part, *result.indices)])
            finish = replace(other.map(replacer({total: added})), untiled=other.axes[:-2])
            return CrosswiseSum(summed, partner, weight, partial, part, pays, finish)
    return None


def _is_plain(kernel: Compute, neighbour: Compute) -> bool:
    """Whether it writes whole results, in loops of fixed length, and needs none of `neighbour`."""
    axes = (*kernel.axes, *(each.axis for each in find(Reduce, *kernel.exprs)))
    return (
        all(store.mask is TRUE for store in kernel.stores)
        and not (kernel.updated or kernel.untiled or find(Fold, *kernel.exprs))
        and not any(axes_in(axis.extent.free) for axis in axes)
        and set(results_of(neighbour)).isdisjoint(tensors_read(*kernel.exprs))
    )


def _renaming(old: tuple[Axis, ...], new: tuple[Axis, ...]) -> Substitution | None:
    if [axis.extent for axis in old] != [axis.extent for axis in new]:
        return None
    return Substitution(dict(zip(old, new, strict=True)))


def _are_equal(first: Expr, second: Expr) -> bool:
    """Whether they differ only in the axes that their reductions bind."""
    scratch = Tensor("scratch", first.dtype, ())
    both = share_axes(Compute((), (Store(scratch, (), first), Store(scratch, (), second))))
    return both.stores[0].value is both.stores[1].value


def _parts(matrices: Expr, tiles: Expr, workers: int) -> tuple[Axis, Expr]:
    """The axis of the parts, and whether they can fill half of the device.

    There are as few parts as fill the device, and none where they cannot fill half.
    """
    wanted = as_index(workers - 1) // op("max", matrices, 1) + 1
    count = op("max", op("min", op("min", wanted, _MOST_PARTS), tiles), 1)
    least = index.ceil_divide(as_index(workers), 2 * _MOST_PARTS)
    pays = TRUE if least is ONE else matrices >= least
    return Axis("part", select(pays, count, 0)), pays


def add_crosswise_sum(kernel: Kernel, host: Nest, crosswise: CrosswiseSum) -> Kernel:
    """`kernel` is the host's `vector` stage."""
    assert host.rows and host.columns and kernel.rows
    (tile,) = set(kernel.grid) - set(host.compute.axes)
    lets = {each.tile: each for each in statements(kernel.body) if isinstance(each, Let)}
    first = host.compute.stores[0]
    write = next(x for x in kernel.body if isinstance(x, Write) and x.store.tensor is first.tensor)
    (rows, columns), part = write.axes, crosswise.part
    places = dict(zip(first.indices, write.store.indices, strict=True))
    tiled = Substitution({axis: places[axis] for axis in (host.rows, host.columns)})
    weights = guard(tiled(crosswise.weight), write.store.mask, rows)
    weight = let("weight", (rows, columns), narrow(weights), Layout(columns))

    def with_share(each: Statement) -> list[Statement] | None:
        product = contraction(each.value) if isinstance(each, Let) else None
        if not (isinstance(each, Let) and product and each.axes == write.axes):
            return None
        partner = lets[product.right.tensor].value
        if not (isinstance(partner, Load) and partner.tensor is crosswise.partner.tensor):
            return None
        at = (part, *partner.indices)
        share = Reduce("add", rows, cast(product.left, F32) * cast(weight.ref, F32))
        total = Load(crosswise.partial, at, partner.mask) + share
        store = Store(crosswise.partial, at, total, partner.mask)
        return [each, Write((product.axis, columns), store)]

    zeros = Store(crosswise.partial, (part, *crosswise.partner.indices), const(0, F32))
    clear: Statement = Write((columns,), zeros.map(tiled))
    for axis in reversed(crosswise.summed):
        clear = For(axis, ZERO, axis.extent, (clear,))

    # Rows past the end may hold anything, and must stay out of the new sum.
    count = op("min", rows.extent, host.rows.extent - substitute(places[host.rows], {rows: ZERO}))
    body = (weight, *rewrite_statements(kernel.body, with_share))
    grid = (*(axis for axis in kernel.grid if axis is not tile), part)
    return replace(kernel, grid=grid, body=(clear, _each_tile(tile, part, body, Span(rows, count))))


def _each_tile(tile: Axis, part: Axis, body: tuple[Statement, ...], span: Span) -> For:
    """Tiles are dealt to the parts forwards and backwards in turn, to even out a triangle."""
    parts = op("max", part.extent, 1)
    turn = Axis("turn", index.ceil_divide(tile.extent, parts))
    dealt = turn * parts + select(equal(turn % 2, 0), part, parts - 1 - part)
    if_any = For(tile, dealt, op("min", dealt + 1, tile.extent), body, span=span)
    return For(turn, ZERO, turn.extent, (if_any,))
