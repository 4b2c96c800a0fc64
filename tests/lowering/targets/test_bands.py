"""A CPU leaves out the keys that a stretch of rows cannot see, wherever the band's edges fall."""

import math
import sys

import numpy as np
import pytest

import xeflash
from api.reference import BF16, assert_close, inputs, reference
from guard_pages import between_unreadable_pages
from linalg_writer import Writer

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the guard pages need mprotect")

# Queries, keys, and the window's two widths. One kernel serves them all.
BANDS = [
    (256, 256, 100, 0),
    (251, 333, 0, 0),
    (255, 131, 7, 9),
    (190, 401, 129, 3),
    (63, 3, 1, 200),
    (380, 517, 64, 31),
]


@pytest.mark.parametrize(
    ("dtype", "group"), [("f4", 1), ("f2", 1), (BF16, 1), (BF16, 3), ("f4", 4)]
)
def test_a_window_at_any_alignment_reads_only_its_arrays(dtype, group):
    for queries, keys, *window in BANDS:
        arrays = inputs(1, 2 * group, 2, queries, keys, size=40, dtype=dtype)
        expected, _ = reference(*arrays, window=window)
        for at_end in (False, True):
            guarded = (between_unreadable_pages(x, at_end) for x in arrays)
            assert_close(xeflash.attention(*guarded, window=window, device="host"), expected)


@pytest.mark.parametrize("dtype", ["f4", BF16])
def test_the_last_block_of_keys_counts_each_once(dtype):
    """It is computed whole, with the last key in the places that are left."""
    for keys in range(129, 138):
        q, k, v = inputs(1, 1, 1, 64, keys, size=32, dtype=dtype)
        v[:] = np.arange(keys)[:, None] == keys - 1
        out = xeflash.attention(np.zeros_like(q), k, v, device="host")
        np.testing.assert_allclose(out.astype("f4"), 1 / keys, rtol=2**-7)


@pytest.mark.parametrize("queries", [2, 3, 7, 11])
def test_a_few_queries_of_a_group_share_their_keys(queries):
    arrays = inputs(2, 8, 2, queries, 300, size=24, dtype=BF16)
    options = {"causal": True, "kv_lengths": np.array([299, 70]), "sinks": np.arange(8, dtype="f4")}
    out, lse = xeflash.attention(*arrays, **options, return_lse=True, device="host")
    expected, expected_lse = reference(*arrays, **options)
    assert_close(out, expected)
    np.testing.assert_allclose(lse, expected_lse, atol=1e-3)


def test_a_mask_that_waits_in_a_buffer_hides_the_last_block_too():
    """Later keys score far higher, so one that slipped into a maximum would zero the row."""
    w = Writer()
    q, k, v, m = (w.argument(*shape) for shape in ((64, 16), (200, 16), (200, 8), (64, 200)))
    kept = w.each(lambda m: (m < 1) & (w.index(1) <= w.index(0) + 5), m, dtype="i1")
    scores = w.each(lambda s, x: s.where(x, -math.inf), w.contract("ik,jk->ij", q, k), kept)
    weights = w.each(lambda p, x: p.where(x, 0), w.softmax(scores, form="safe"), kept)
    program = xeflash.compile(w.finish(w.contract("ij,jd->id", weights, v)), device="host")

    q, k, v = inputs(1, 1, 1, 64, 200, size=16, values=8)
    q[..., 0], k[..., 0] = 1, 4 * np.arange(200)
    expected, _ = reference(q, k, v, scale=1, mask=np.tri(64, 200, 5, dtype=bool))
    for _ in range(2):  # the second call finds the first one's mask on the stack
        out = program(q[0, 0], k[0, 0], v[0, 0], np.zeros((64, 200), "f4"))
        np.testing.assert_allclose(out, expected[0, 0], atol=1e-3)
