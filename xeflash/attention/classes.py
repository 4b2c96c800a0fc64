"""Sort calls into a few classes of size. Each class is compiled once."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from xeflash_runtime.devices import Device

from .spec import Typical

_MANY = 1024
_FEW_QUERIES = (1, 8, 16, 32, 48)
_MOST_IN_SHORTER_TILES = 8  # heads in a group
_LONG_KEYS = 1024
_ROWS_IN_A_TILE = 32
_WORKERS_IN_A_UNIT = 4
_SIMULATED_UNITS = 128
_ROWS_WORTH_INT8 = 384
# A core takes about a thousandth as long for so many scores as a compilation takes.
_SCORES_WORTH_A_KERNEL = 2**19

_ROWS = (*_FEW_QUERIES, _MANY)
_typical = cache(Typical)  # a call with a new length finds its class sooner than it could make it


class _Tile(NamedTuple):
    """
    Attributes:
        price: A row's time, with a margin for compiling another kernel.
        typical: A length for which a CPU's schedule has this tile.
    """

    rows: int
    price: float
    typical: int

    def padded(self, length: int) -> int:
        return -(-length // self.rows) * self.rows


_WHOLE = _Tile(rows=64, price=1.0, typical=_MANY)
_TILES = (_WHOLE, _Tile(rows=48, price=1.04, typical=144), _Tile(rows=32, price=1.1, typical=160))


def worthwhile(precision: str | None, queries: int, group: int) -> str | None:
    """With few queries for each key, quantising it costs more than int8 products save."""
    is_short = queries <= _FEW_QUERIES[-1] or queries * group < _ROWS_WORTH_INT8
    return None if is_short and precision == "int8" else precision


def classify(
    heads: int, group: int, queries: int, keys: int, device: Device, backward: bool = False
) -> Typical:
    """`heads` counts those of K and V in the whole batch."""
    if queries > 1 and device.vector_lanes:
        rows = _queries_on_a_cpu(heads, 1 if backward else group, queries, keys)
    else:
        rows = _least_class(queries) if queries else _MANY
    if keys >= _LONG_KEYS:
        tiles = heads * -(-queries // _ROWS_IN_A_TILE)
        if 2 * tiles <= _WORKERS_IN_A_UNIT * (device.compute_units or _SIMULATED_UNITS):
            return _typical(2, rows, 8 * _LONG_KEYS)
    if backward and device.vector_lanes:  # whose tiles are of keys, and never the shortest
        return _typical(4 * _MANY, rows, _best_tile(keys, _TILES[:2]).typical)
    return _typical(4 * _MANY, rows, _MANY)


def _least_class(rows: int) -> int:
    return _ROWS[bisect_left(_FEW_QUERIES, rows)]


def _queries_on_a_cpu(heads: int, group: int, queries: int, keys: int) -> int:
    """The heads of a group share their tiles, so each query is so many rows."""
    if (alone := _least_class(queries)) != _MANY:
        # Sentences and prompts come in every length. Where they attend to themselves, the rows
        # that pad a whole tile cost little beside the rest of a model.
        if keys == queries and heads * (_WHOLE.rows - alone) * keys < _SCORES_WORTH_A_KERNEL:
            return _MANY
        rows = _least_class(queries * group)
        return alone if rows == _MANY else rows // group
    tile = _best_tile(queries * group, _TILES if group <= _MOST_IN_SHORTER_TILES else [_WHOLE])
    left_over, three_tiles = queries % _WHOLE.rows, 3 * _WHOLE.rows
    is_peeled = group == 1 and queries > three_tiles and 0 < left_over <= 8  # as a class token is
    if is_peeled and tile.padded(queries) > 1.04 * queries:
        return three_tiles + _least_class(left_over)
    return _MANY if tile is _WHOLE else tile.typical // group


def _best_tile(rows: int, tiles: Sequence[_Tile]) -> _Tile:
    if rows <= _WHOLE.rows:
        return _WHOLE
    return min(tiles, key=lambda tile: tile.padded(rows) * tile.price)
