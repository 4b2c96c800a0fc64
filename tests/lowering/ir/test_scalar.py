"""The simplifier: what it must fold, and what it must leave."""

import itertools
import math
import random

import numpy as np
import pytest

from xeflash_lowering.interpreter import interpret
from xeflash_lowering.ir.dtypes import BF16, F16, F32, I1, I8, I16, I32, I64, INDEX
from xeflash_lowering.ir.expr import FALSE, TRUE, Axis, Op, Tensor, as_index
from xeflash_lowering.ir.program import Function, define
from xeflash_lowering.ir.scalar import cast, const, equal, load, op, reduction, select


def scalar(dtype):
    return Tensor("x", dtype, ())[()]


def test_constants_wrap_and_round():
    assert (const(100, I8) + 100).value == -56
    assert const(2049, F16).value == 2048 and const(1e6, F16).value == math.inf
    assert const(257, BF16).value == 256
    assert const(-0.0, F32) is not const(0.0, F32)
    assert const(math.nan, F32) is const(math.nan, F32)


def test_float_identities_respect_nan_and_infinity():
    x = scalar(F32)
    assert x * 1 is x and x / 1 is x and op("max", x, -math.inf) is x
    assert all(isinstance(each, Op) for each in (x * 0, x - x, x / x, 1 / x, equal(x, x)))


def test_only_a_lossless_round_trip_is_dropped():
    for narrow, wide in ((F16, F32), (I8, I32)):
        x, y = scalar(narrow), scalar(wide)
        assert cast(cast(x, wide), narrow) is x
        assert cast(cast(y, narrow), wide) is not y


def test_integer_arithmetic_returns_to_indices_unless_it_can_wrap():
    i, j = Axis("i", 300), Axis("j", 300)
    assert (cast(j, I32) <= cast(i, I32) + 5) is (j <= i + 5)
    assert (cast(j, I8) <= cast(i, I8)) is not (j <= i)


def test_masked_loads_and_empty_reductions():
    x, k = Tensor("x", F32, (as_index(4),)), Axis("k", 0)
    assert load(x, [k], FALSE) is const(0, F32)
    assert reduction("max", k, x[k]) is const(-math.inf, F32)


@pytest.mark.parametrize("dtype", [I8, I16, I32, I64])
def test_arithmetic_on_positions_wraps_as_numpy_does(dtype):
    factor = np.iinfo(dtype.numpy).max // 3 * 2 + 1
    wrapped = np.arange(40).astype(dtype.numpy) * dtype.numpy.type(factor)
    for result, finish, wanted in [
        (I1, lambda x: x < 0, wrapped < 0),
        (dtype, lambda x: op("max", x, 0), np.maximum(wrapped, 0)),
        (dtype, lambda x: x // 4, wrapped // 4),
        (INDEX, lambda x: cast(x, INDEX), wrapped),
    ]:
        out = Tensor("out", result, (as_index(40),))
        body = define(out, lambda i, finish=finish: finish(cast(i, dtype) * int(factor)))
        np.testing.assert_array_equal(interpret(Function("f", (), (body,), (out,)), [])[0], wanted)


def test_random_boolean_formulas_keep_their_truth_tables():
    draw, table = random.Random(0), np.array(list(itertools.product([False, True], repeat=3)))
    rules = {"and": np.logical_and, "or": np.logical_or, "xor": np.not_equal, "eq": np.equal}
    source, out = Tensor("x", I1, (as_index(8), as_index(3))), Tensor("out", I1, (as_index(8),))

    def formula(row):
        pool = [(source[row, n], table[:, n]) for n in range(3)]
        pool += [(TRUE, np.ones(8, bool)), (FALSE, np.zeros(8, bool))]
        for _ in range(6):
            (a, x), (b, y), (c, z) = pool[-1], *draw.choices(pool, k=2)
            name = draw.choice(list(rules))
            options = [(op(name, a, b), rules[name](x, y)), (op(name, b, a), rules[name](y, x))]
            options += [(~a, ~x), (select(a, b, c), np.where(x, y, z))]
            pool.append(draw.choice([*options, (select(b, c, a), np.where(y, z, x))]))
        wanted.append(pool[-1][1])
        return pool[-1][0]

    wanted = []
    for _ in range(300):
        function = Function("f", (source,), (define(out, formula),), (out,))
        np.testing.assert_array_equal(interpret(function, [table])[0], wanted[-1])
