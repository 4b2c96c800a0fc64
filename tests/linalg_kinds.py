"""Small programs of each kind that the compiler should fuse, or at least run."""

import math

from linalg_writer import Writer

KINDS = {}


def kind(launches):
    """Registers a program's text, with the most kernels that it may take."""

    def register(build):
        w = Writer()
        results = build(w)
        text = w.finish(*results) if isinstance(results, tuple) else w.finish(results)
        KINDS[build.__name__] = text, launches
        return build

    return register


def scores(w, queries=37, keys=150, size=24):
    dots = w.contract("ik,jk->ij", w.argument(queries, size), w.argument(keys, size))
    return w.each(lambda s: s * size**-0.5, dots)


def average(w, p, size=20, start=0):
    return w.contract("ij,jd->id", p, w.argument(p.shape[1], size), start=start)


def causal(w, s, hidden=-math.inf):
    return w.each(lambda s: s.where(w.index(1) <= w.index(0), hidden), s)


def layer_norm(w, x):
    count = x.shape[-1]
    centred = w.by_row(lambda x, total: x - total / count, x, w.reduce("add", x))
    squares = w.reduce("add", w.each(lambda x: x * x, centred))
    return w.by_row(lambda x, s: x * (s / count + 1e-5).math("rsqrt"), centred, squares)


def linear(w, x, size):
    y = w.contract("ik,kj->ij", x, w.argument(x.shape[1], size))
    return w.each(lambda y: y * x.shape[1] ** -0.5, y)


def transformer_layer(w, x, heads=2):
    (length, width), normed = x.shape, layer_norm(w, x)
    q, k, v = (w.reshape(linear(w, normed, width), length, heads, width // heads) for _ in "qkv")
    p = w.softmax(w.each(lambda s: s * 0.25, w.contract("ihk,jhk->hij", q, k)))
    mixed = w.reshape(w.contract("hij,jhd->ihd", p, v), length, width)
    x = w.each(lambda x, y: x + y, x, linear(w, mixed, width))
    hidden = w.each(lambda x: x * (x.math("erf") + 1), linear(w, layer_norm(w, x), 2 * width))
    return w.each(lambda x, y: x + y * 0.5, x, linear(w, hidden, width))


def transformer(layers, tokens, width, heads=2):
    """The text of a program of that many layers, each with weights of its own."""
    w = Writer()
    x = w.argument(tokens, width)
    for _ in range(layers):
        x = transformer_layer(w, x, heads)
    return w.finish(x)


@kind(1)
def softmax_down_the_columns(w):
    return w.contract("ji,jd->id", w.softmax(scores(w), axis=0), w.argument(37, 20))


@kind(1)
def softmax_as_the_right_operand(w):
    return w.contract("dj,ij->di", w.argument(20, 150), w.softmax(scores(w), form="named"))


@kind(1)
def two_softmaxes_subtracted(w):
    first, second = (w.softmax(scores(w), form="safe") for _ in range(2))
    return average(w, w.each(lambda a, b: a - b * 0.7, first, second))


@kind(1)
def sigmoid_attention(w):
    return average(w, w.each(lambda s: w.constant(1) / ((s * -1).math("exp") + 1), scores(w)))


@kind(1)
def accumulation_onto_a_tensor(w):
    return average(w, w.softmax(scores(w)), start=w.argument(37, 20))


@kind(1)
def soft_cap_bias_and_boolean_mask(w):
    operands = scores(w), w.argument(37, 150), w.argument(150, dtype="i1")
    s = w.generic(
        "ij,ij,j->ij", lambda s, b, m: ((s / 3).math("tanh") * 3 + b).where(m, -math.inf), *operands
    )
    return average(w, w.softmax(s, form="safe"))


@kind(1)
def grouped_heads_through_reshapes(w):
    q, k, v = w.argument(6, 19, 16), w.argument(2, 45, 16), w.argument(2, 45, 16)
    shape = 2, 3, 45, 16
    k, v = (w.generic("hjd->hgjd", lambda x: x, x, start=w.full(shape, 0)) for x in (k, v))
    p = w.softmax(w.contract("hik,hjk->hij", q, w.reshape(k, 6, 45, 16)))
    return w.contract("hij,hjd->ihd", p, w.reshape(v, 6, 45, 16))


@kind(1)
def a_finite_causal_mask(w):
    return average(w, w.softmax(causal(w, scores(w), hidden=-3e38)))


@kind(2)
def the_log_of_the_sum_too(w):
    s = scores(w)
    largest = w.reduce("max", s)
    weights = w.by_row(lambda s, m: (s - m).math("exp"), s, largest)
    total = w.reduce("add", weights)
    out = w.by_row(lambda x, total: x / total, average(w, weights), total)
    return out, w.each(lambda m, total: m + total.math("log"), largest, total)


@kind(2)
def the_raw_statistics_too(w):
    s = causal(w, scores(w))
    largest = w.reduce("max", s)
    weights = w.by_row(lambda s, m: (s - m).math("exp"), s, largest)
    return average(w, weights), largest, w.reduce("add", weights)


@kind(2)
def the_probabilities_too(w):
    p = w.softmax(scores(w))
    return average(w, p), p


@kind(1)
def a_normalised_row(w):
    return layer_norm(w, w.argument(21, 300))


@kind(1)
def a_long_matmul(w):
    return linear(w, w.argument(35, 700), 70)


@kind(1)
def an_integer_matmul(w):
    a, b = w.argument(19, 33, dtype="i8"), w.argument(33, 21, dtype="i8")
    return w.contract("ik,kj->ij", a, b, dtype="i32")


@kind(8)
def a_transformer_layer(w):
    return transformer_layer(w, w.argument(19, 32))
