"""Keep a loop's invariant left operand in local memory, where registers are too few to hold it.

Each lane reads back only what it wrote, in the order in which the matrix operation takes it. That
is a few wide loads in each step, where global memory would take one for every element.
"""

from dataclasses import replace

from ...ir import index
from ...ir.expr import ONE, Axis, Expr, Tensor, as_index
from ...ir.kernel import For, Kernel, Layout, Let, Statement, Write, map_exprs, tiles_read
from ...ir.program import Store
from ...ir.rewrite import replacer
from .runs import RUN_BYTES


def park_operands(kernel: Kernel, lanes: int) -> tuple[Kernel, int]:
    """Also gives the bytes of local memory that this takes."""
    assert kernel.worker is not None
    body: list[Statement] = []
    parked: dict[Let, Expr] = {}
    total = 0
    for at, statement in enumerate(kernel.body):
        if isinstance(statement, For):
            body.append(_unpark(statement, parked))
            continue
        body.append(statement)
        loops = (each for each in kernel.body[at:] if isinstance(each, For))
        looped = tiles_read(
            s for loop in loops if loop.counter.extent is not ONE for s in loop.body
        )
        if (
            isinstance(statement, Let)
            and statement.tile in looped
            and _fits_runs(statement, kernel.rows)
        ):
            store = _parked(statement, kernel.worker, lanes)
            parked[statement] = store.tensor[store.indices]
            body.append(Write(statement.axes, store, _layout(statement)))
            total += index.fixed(index.product(store.tensor.shape)) * store.tensor.dtype.bytes
    return replace(kernel, body=tuple(body)), total


def _fits_runs(tile: Let, rows: Axis | None) -> bool:
    if len(tile.axes) != 2 or tile.axes[0] is not rows or tile.tile.dtype.bytes != 2:
        return False
    return index.fixed(tile.tile.shape[0]) % 4 == 0


def _layout(tile: Let) -> Layout:
    return Layout(tile.axes[1], run=RUN_BYTES // 2)


def _parked(tile: Let, worker: Axis, lanes: int) -> Store:
    """A run holds four rows of two registers each."""
    i, k = tile.axes
    shape = (worker.extent, k.extent // (2 * lanes), i.extent // 4, lanes, 8)
    tensor = Tensor("parked", tile.tile.dtype, tuple(map(as_index, shape)), "local")
    return Store(
        tensor, (worker, k // (2 * lanes), i // 4, k % lanes, i % 4 * 2 + k // lanes % 2), tile.ref
    )


def _unpark(loop: For, parked: dict[Let, Expr]) -> For:
    read = tiles_read(loop.body)
    fresh = {
        old: Let(replace(old.tile), old.axes, value, _layout(old))
        for old, value in parked.items()
        if old.tile in read
    }
    body = map_exprs(loop.body, replacer({old.ref: new.ref for old, new in fresh.items()}))
    return replace(loop, body=_defining(body, list(fresh.values())))


def _defining(body: tuple[Statement, ...], tiles: list[Let]) -> tuple[Statement, ...]:
    """Puts each definition into the conditional that alone reads it, if there is one."""
    result = list(body)
    for tile in tiles:
        at, *others = (n for n, each in enumerate(result) if tile.tile in tiles_read([each]))
        user = result[at]
        if isinstance(user, For) and not others and tile.tile in tiles_read(user.body):
            result[at] = replace(user, body=_defining(user.body, [tile]))
        else:
            result.insert(at, tile)
    return tuple(result)
