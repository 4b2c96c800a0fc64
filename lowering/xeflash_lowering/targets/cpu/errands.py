"""Give a step's first contraction the errands that wait for memory, to do a few with each block.

    q = load(I)                             q = load(I)
    for t:                                  for t:
        s = q · k + bias(t)                     b = bias(t);  w = pack(v)
        o += exp2(s) · pack(v)      becomes     prefetch(q(I + 1), out(I), bias(t + 1))
    store(I)                                    s = q · k + b;  o += exp2(s) · w
                                            store(I)

A loop that only packs leaves the multipliers idle. And a core has room for only a few outstanding
lines, so the contraction asks for about a row with each of its keys.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...ir import index
from ...ir.expr import ONE, Axis, Load
from ...ir.kernel import (
    For,
    Kernel,
    Layout,
    Let,
    Prefetch,
    Statement,
    Write,
    contraction,
    lets_of_step,
    rewrite_kernel,
    rewrite_statements,
    statements,
    tiles_read,
)
from ...ir.rewrite import Substitution, find
from ...ir.scalar import op
from .buffers import is_loaded, runs_along


def add_errands(kernel: Kernel) -> Kernel:
    """For a kernel with its rows along the lanes."""
    if (first := _first_product(statements(kernel.body), kernel.rows)) is None:
        return kernel
    rows, keys = first.axes

    def rule(loop: Statement) -> For | None:
        if isinstance(loop, For) and loop.counter.extent is not ONE:
            return _with_errands(loop, rows)
        return None

    requests = [*_for_the_tile(kernel, rows, keys)] if kernel.grid else []
    kernel = replace(kernel, body=_moved(kernel.body, requests, first))
    if first in kernel.body:  # all the keys fit one step
        return replace(kernel, body=_loads_first(kernel.body, first))
    return rewrite_kernel(kernel, rule)


def _first_product(body: Iterable[Statement], rows: Axis | None) -> Let | None:
    first = next((x for x in body if isinstance(x, Let) and contraction(x.value)), None)
    return first if first and first.axes[:-1] == (rows,) else None


def _with_errands(loop: For, rows: Axis) -> For | None:
    lets = list(lets_of_step(loop.body))
    if (first := _first_product(lets, rows)) is None:
        return None
    keys, requests = first.axes[1], list[Statement]()
    # Each key asks for an equal piece of a row.
    pieces = max(index.fixed(keys.extent) // index.fixed(rows.extent), 1)
    piece = Axis(keys.name, index.ceil_divide(keys.extent, pieces))
    row = op("min", keys // pieces, rows.extent - 1)
    place = {rows: row, keys: keys % pieces * piece.extent + piece, loop.counter: loop.counter + 1}
    for each in lets:
        if each.axes == first.axes and isinstance(each.value, Load):
            requests += _request(each.value, keys, Substitution(place), keys, piece)
    return replace(loop, body=_moved(_loads_first(loop.body, first), requests, first))


def _loads_first(body: tuple[Statement, ...], first: Let) -> tuple[Statement, ...]:
    """A load carries its own mask, so it is safe outside a branch."""
    lets = list(lets_of_step(body))
    later, (rows, keys) = lets[lets.index(first) :], first.axes
    loops = (each for each in statements(body) if isinstance(each, For))
    unknown = {x.tile for x in later} | {c.result for each in loops for c in each.carries}
    loads = [
        each
        for each in later
        if len(each.axes) == 2 and is_loaded(each.value) and unknown.isdisjoint(tiles_read([each]))
        if keys in each.axes
    ]
    loads.sort(key=lambda each: rows not in each.axes)  # the operands go next to the contraction
    return _moved(body, loads, first)


def _moved(
    body: Sequence[Statement], some: Sequence[Statement], first: Let
) -> tuple[Statement, ...]:
    """With those statements just before `first`, and nowhere else."""
    changes: dict[Statement, list[Statement]] = {each: [] for each in some}
    changes[first] = [*some, first]
    return rewrite_statements(body, changes.get)


def _for_the_tile(kernel: Kernel, rows: Axis, keys: Axis) -> Iterator[Prefetch]:
    """With few keys, a tile is over before the core has guessed the order of these accesses."""
    tile = kernel.grid[-1]
    for each in kernel.body:
        match each:
            case Let(axes=(down, along), value=Load() as load) if down is rows:
                place = Substitution({rows: keys, tile: tile + 1})
            case Write(axes=(down, along), store=store) if down is rows:
                load, place = store.tensor[store.indices], Substitution({rows: keys})
            case _:
                continue
        yield from _request(load, along, place, keys, along) if along is not keys else ()


def _request(load: Load, along: Axis, place: Substitution, *axes: Axis) -> list[Prefetch]:
    is_plain = load.tensor.space == "global" and not find(Load, *load.indices)
    if not (is_plain and runs_along(load, along)):
        return []
    return [Prefetch(axes, Load(load.tensor, map(place, load.indices)), Layout(axes[1]))]
