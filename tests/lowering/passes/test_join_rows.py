"""The heads of a group become rows of one axis, where that costs nothing."""

import math

import pytest

from linalg_writer import Writer
from random_programs import Oracle
from xeflash_lowering.ir.affine import corner
from xeflash_lowering.ir.dtypes import F32
from xeflash_lowering.ir.expr import Axis, Reduce, Tensor, as_index
from xeflash_lowering.ir.index import margin
from xeflash_lowering.ir.patterns import tensors_read
from xeflash_lowering.ir.program import Function, define
from xeflash_lowering.ir.rewrite import walk
from xeflash_lowering.ir.scalar import op, select
from xeflash_lowering.passes.tiling.join_rows import join_rows
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.reader import read
from xeflash_lowering.schedule.nest import describe
from xeflash_lowering.targets.registry import find_target

j, c = Axis("j", 9), Axis("c", 5)


def tensor(name, *shape):
    return Tensor(name, F32, tuple(map(as_index, shape)))


Q, K, V, OUT = tensor("q", 3, 7, 5), tensor("k", 3, 9, 5), tensor("v", 9, 4), tensor("out", 3, 7, 4)
TABLE = tensor("table", 3, 16)


def attention(change, own_keys=False):
    def element(g, i, d):
        score = Reduce("add", c, Q[g, i, c] * K[g if own_keys else as_index(0), j, c])
        return Reduce("add", j, op("exp", change(score, g, i)) * V[j, d])

    return define(OUT, element)


@pytest.mark.parametrize(
    "change",
    [
        lambda s, g, i: s,
        lambda s, g, i: select(j <= i + 2, s, -math.inf),
        lambda s, g, i: select((i - 1 <= j) & (j < i + 3), s, -math.inf),
        lambda s, g, i: s * TABLE[g, i],
    ],
)
def test_a_group_joins_the_rows_and_its_masks_stay_affine(change):
    before = attention(change)
    nest, arguments = join_rows(describe(before)), tuple(tensors_read(*before.exprs))
    assert nest.size(nest.rows) == 21
    oracle = Oracle(Function("f", arguments, (before,), (OUT,)))
    oracle.is_kept_by(Function("f", arguments, (nest.compute,), (OUT,), fused=True))
    conditions = (x for x in walk(*nest.compute.exprs) if margin(x) is not None)
    assert all(corner(x, (nest.rows, j), highest=True) is not None for x in conditions)


def test_heads_with_keys_of_their_own_stay_apart():
    assert join_rows(describe(attention(lambda s, g, i: s, own_keys=True))) is None


@pytest.mark.parametrize(
    "change",
    [
        lambda s, g, i: select(j <= i + g, s, -math.inf),
        lambda s, g, i: s + TABLE[g, i - j + 8],
    ],
    ids=["a mask of each head's own", "a table that runs along the queries"],
)
def test_heads_stay_apart_where_joining_would_slow_them(change):
    assert join_rows(describe(attention(change))) is None


def test_the_keys_are_split_by_how_many_tiles_the_joined_rows_make():
    w = Writer()
    q, k, v = w.argument(8, 8, 64), w.argument(32768, 64), w.argument(32768, 64)
    out = w.contract("gij,jd->gid", w.softmax(w.contract("gik,jk->gij", q, k)), v)
    compilation = Compilation(read(w.finish(out)), target := find_target("cpu"))
    ((first,), _) = compilation.vector.launches
    assert math.prod(axis.extent.value for axis in first.grid) == target.workers
