"""Index algebra and the prover, against enumeration."""

import itertools
import operator
import random

import pytest

from xeflash_lowering.ir import index
from xeflash_lowering.ir.affine import steps_where
from xeflash_lowering.ir.expr import FALSE, TRUE, ZERO, Axis, Const, Size, as_index
from xeflash_lowering.ir.scalar import equal, op

MEANINGS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": min,
    "max": max,
    "le": operator.le,
    "eq": operator.eq,
}


def value_at(x, point):
    if isinstance(x, Const):
        return x.value
    if not x.children:
        return point[x]
    return MEANINGS[x.name](*(value_at(child, point) for child in x.children))


def random_index(draw, leaves, points, depth):
    """An index, and its value at each point by Python's own arithmetic."""
    if depth == 0:
        x = draw.choice([*leaves, as_index(draw.randint(-6, 9))])
        return x, [value_at(x, point) for point in points]
    name = draw.choice(["add", "add", "sub", "mul", "floordiv", "floordiv", "min", "max"])
    a, left = random_index(draw, leaves, points, depth - 1)
    if name == "floordiv" or (name == "mul" and draw.random() < 0.7):
        b = draw.choice([*map(as_index, (2, 3, 4, 6, 8, -3)), leaves[0], leaves[0] + 1])
        right = [value_at(b, point) for point in points]
    else:
        b, right = random_index(draw, leaves, points, draw.randrange(depth))
    return op(name, a, b), list(map(MEANINGS[name], left, right))


@pytest.mark.parametrize("seed", range(4))
def test_normal_forms_keep_values_and_proofs_are_sound(seed):
    draw, n = random.Random(seed), Size("n")
    i, j, k = Axis("i", 4), Axis("j", 7), Axis("k", n)
    points = [
        {n: size, i: a, j: b, k: c}
        for size in (1, 2, 5)
        for a, b, c in itertools.product(range(4), range(7), range(size))
    ]
    for _ in range(120):
        x, values = random_index(draw, [n, i, j, k], points, 4)
        assert [value_at(x, point) for point in points] == values, x
        assert not index.nonnegative(x - min(values) - 1), x
        assert not index.nonnegative(max(values) - 1 - x), x
        for condition, meaning in ((x < 2, operator.lt), (equal(x, 2), operator.eq)):
            assert [value_at(condition, p) for p in points] == [meaning(v, 2) for v in values], x


@pytest.mark.parametrize("width", [as_index(4), Size("width")])
def test_a_reshape_and_its_inverse_cancel(width):
    b, h, flat = Axis("b", 3), Axis("h", width), Axis("flat", width * 3)
    assert (b * width + h) // width is b
    assert (b * width + h) % width is h
    assert flat // width * width + flat % width is flat


def test_ranges_decide_comparisons():
    n = Size("n")
    i, tile = Axis("i", n), Axis("tile", index.ceil_divide(n, 16))
    assert (i < n) is TRUE and (i >= n) is FALSE
    assert (tile * 16 < n) is TRUE
    assert not isinstance(tile * 16 + 15 < n, Const)
    assert index.upper_bound(i % 12, 100) == 11 and index.upper_bound(i, 100) is None
    assert index.fits(i, 32) and not index.fits(i * 2, 32)


def test_linear_refuses_an_axis_under_a_division():
    i, j = Axis("i", 64), Axis("j", 64)
    assert index.linear(i * 3 + j // 2, i) == (as_index(3), j // 2)
    assert index.linear(i * 3 + j // 2, j) is None
    assert index.linear(i * i, i) is None


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_steps_in_which_a_condition_holds(sign, everywhere):
    row, key, step = Axis("row", 3), Axis("key", 4), Axis("step", 8)
    holds = all if everywhere else any
    for offset in range(-6, 40):
        condition = (step * 4 + key - row - offset) * sign >= 0
        if isinstance(condition, Const):
            continue
        start, stop = steps_where([condition], [row, key], step, ZERO, step.extent, everywhere)
        box = list(itertools.product(range(3), range(4)))
        wanted = [
            t for t in range(8) if holds((t * 4 + j - i - offset) * sign >= 0 for i, j in box)
        ]
        assert list(range(start.value, stop.value)) == wanted
