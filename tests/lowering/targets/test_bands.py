"""A CPU leaves out the keys that a stretch of rows cannot see, wherever the band's edges fall."""

import sys

import numpy as np
import pytest

import xeflash
from api.reference import BF16, assert_close, inputs, reference
from guard_pages import between_unreadable_pages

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
