"""In decoding, a CPU takes the heads that lie side by side through each step together."""

import math
from dataclasses import replace

import numpy as np
import pytest

import xeflash
from api.reference import BF16, assert_close, inputs, normal, reference, reference_paged
from linalg_writer import Writer
from runtime.tiny_kernels import device_for


def tokens_first(x):
    return np.ascontiguousarray(x.swapaxes(1, 2)).swapaxes(1, 2)


@pytest.mark.parametrize(("dtype", "group", "queries"), [("f4", 1, 1), (BF16, 4, 1), ("f2", 2, 2)])
def test_the_layout_changes_no_bit(dtype, group, queries):
    """The heads divide unevenly among the workers, and there are more than one may take."""
    for batch, heads, keys in ((1, 5, 1100), (3, 7, 33), (9, 2, 70), (1, 37, 16)):
        q, k, v = inputs(batch, heads * group, heads, queries, keys, size=40, dtype=dtype)
        options = {"causal": True, "alibi_slopes": abs(normal(heads * group)) / 64}
        apart = xeflash.attention(q, k, v, **options, device="host")
        assert_close(apart, reference(q, k, v, **options)[0])
        together = xeflash.attention(q, tokens_first(k), tokens_first(v), **options, device="host")
        np.testing.assert_array_equal(together, apart)


@pytest.mark.parametrize("masked", [False, True])
def test_pages_with_a_length_for_each_entry(masked):
    q, k, v = normal(3, 14, 1, 32), normal(30, 7, 16, 32), normal(30, 7, 16, 24)
    arrays = q, tokens_first(k), v, np.arange(30)[::-1].reshape(3, 10), np.array([150, 0, 17])
    options = {"mask": normal(3, 14, 1, 160) > 1} if masked else {}  # each head has its own
    out = xeflash.attention_paged(*arrays, **options, device="host")
    assert_close(out, reference_paged(*arrays, **options)[0])


@pytest.mark.parametrize(
    ("layout", "threads", "workers"),
    [("hjk", 2, 12), ("jhk", 2, 2), ("jhk", 5, 10), ("jhk", 8, 12)],
)
def test_every_thread_has_work(layout, threads, workers):
    w, sizes = Writer(), {"h": 12, "j": 300, "k": 32}
    q, k, v = w.argument(12, 32), *(w.argument(*map(sizes.get, layout)) for _ in range(2))
    out = w.contract(f"hj,{layout}->hk", w.softmax(w.contract(f"hk,{layout}->hj", q, k)), v)
    device = replace(device_for("host"), compute_units=threads)
    program = xeflash.compile(w.finish(out), device=device)
    arrays = [normal(*x.shape) for x in (q, k, v)]
    (launch,) = program.plan(*arrays)
    assert math.prod(launch.groups) == workers
