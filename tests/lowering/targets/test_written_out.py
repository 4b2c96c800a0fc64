"""Random relatives of attention, as frameworks write them out, at lengths that fill no tile.

They have more products and reductions in a step than any call of the API.
"""

import math
import os
from random import Random

import pytest

import xeflash
from linalg_writer import Scalar, Writer
from random_programs import Oracle
from xeflash_lowering.reader import read

SEEDS = range(int(os.environ.get("XEFLASH_TEST_SEEDS", "12")))


class Graph(Writer):
    def __init__(self, seed):
        super().__init__()
        self.pick = pick = Random(seed).choice
        self.dtype, self.heads = pick(["f32", "f32", "bf16"]), pick([1, 2, 3])
        self.rows, self.keys = (pick(range(2, pick([12, 70, 70, 300]))) for _ in range(2))
        self.size = pick([8, 20, 32, 64])
        self.q, self.k, self.v, self.dout = map(
            self.operand, (self.rows, self.keys, self.keys, self.rows)
        )
        self.band = pick([None, (-300, 0), (-300, 7), (-pick(range(1, 90)), pick(range(9)))])

    def operand(self, length, size=None):
        return self.argument(self.heads, length, size or self.size, dtype=self.dtype)

    def dots(self, a, b):
        return self.contract("hik,hjk->hij", a, b, dtype="f32")

    def weighted(self, weights, values, spec="hij,hjd->hid"):
        return self.cast(self.contract(spec, weights, values), self.dtype)

    def times(self, a, b):
        return self.each(lambda x, y: x * y.to("f32"), a, b)

    def scores(self):
        """Each row sees some key, so none is NaN."""
        scale, hidden = self.size**-0.5, self.pick([-math.inf, -1e30])
        scores = self.each(lambda s: s * scale, self.dots(self.q, self.k))
        if self.pick([False, False, True]):
            scores = self.each(lambda s, b: s + b.to("f32"), scores, self.like_scores())
        if self.band is None:
            return scores
        low, high = self.band
        low = min(low, self.keys - self.rows)

        def masked(s):
            i, j = self.index(1), self.index(2)
            return s.where((i + low <= j) & (j <= i + high), hidden)

        return self.each(masked, scores)

    def like_scores(self):
        return self.operand(self.rows, self.keys)

    def weights(self):
        return self.softmax(self.scores(), form=self.pick(["named", "decomposed", "safe"]))

    def gated(self):
        gate = self.pick([self.like_scores, lambda: self.dots(self.dout, self.v)])()
        return [self.weighted(self.times(self.weights(), gate), self.v)]

    def with_statistics(self):
        weights = self.weights()
        mean = self.reduce("add", self.times(weights, self.dots(self.dout, self.v)))
        return [self.weighted(weights, self.v), self.cast(mean, self.dtype)]

    def differential(self):
        other = self.softmax(self.each(lambda s: s * 0.125, self.dots(self.dout, self.k)))
        return [self.weighted(self.each(lambda a, b: a - b * 0.5, self.weights(), other), self.v)]

    def gradients(self):
        """As the derivative of a softmax, or of its exponential and its division apart."""
        dweights = self.dots(self.dout, self.v)
        if self.pick([False, True]):
            weights = self.weights()
            delta = self.reduce("add", self.times(weights, dweights))
            dscores = self.times(weights, self.by_row(Scalar.__sub__, dweights, delta))
        else:
            scores = self.scores()
            powers = self.by_row(
                lambda s, m: (s - m).math("exp"), scores, self.reduce("max", scores)
            )
            total = self.reduce("add", powers)
            weights = self.by_row(Scalar.__truediv__, powers, total)
            delta = self.reduce("add", self.times(dweights, powers))
            shares = self.by_row(lambda d, t, x: d / t - x / (t * t), dweights, total, delta)
            dscores = self.times(shares, powers)
        dscores = self.each(lambda x: x * 0.125, dscores)
        return [
            self.weighted(dscores, self.k),
            self.weighted(dscores, self.q, "hij,hid->hjd"),
            self.weighted(weights, self.dout, "hij,hid->hjd"),
        ]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_host_agrees_with_the_interpreter(seed):
    graph = Graph(seed)
    forms = graph.gradients, graph.gated, graph.with_statistics, graph.differential
    text = graph.finish(*forms[seed % len(forms)]())
    oracle = Oracle(read(text), seed)
    results = xeflash.compile(text, device="host")(*oracle.inputs)
    oracle.agrees_with(results if isinstance(results, tuple) else [results])
