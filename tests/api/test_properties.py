"""Random calls are at most twice as wrong as unfused attention in their dtype, plus a few ulps."""

import os

import ml_dtypes
import numpy as np
import pytest

from api.draws import Draw

SEEDS = int(os.environ.get("XEFLASH_TEST_SEEDS", "4"))
ULPS = 4


def assert_as_accurate(actual, plain, exact):
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(actual[~finite].astype("f8"), exact[~finite])
    error, allowed = (
        abs(x[finite].astype("f8") - exact[finite]).max(initial=0) for x in (actual, plain)
    )
    ulp = float(ml_dtypes.finfo(actual.dtype).eps) * 2 ** np.floor(
        np.log2(abs(exact[finite]).max(initial=1e-30))
    )
    assert error <= 2 * allowed + ULPS * ulp


def check(seed, device):
    draw = Draw(seed)
    print(draw)
    results = draw.function(
        *draw.arrays, **draw.options, return_lse=draw.return_lse, out=draw.out, device=device
    )
    results = results if draw.return_lse else (results,)
    exact = draw.reference(*draw.arrays, **draw.options)
    plain = draw.reference(*draw.arrays, **draw.options, dtype=draw.dtype)
    assert results[0].dtype == draw.dtype
    assert draw.out is None or results[0] is draw.out
    for each in zip(results, plain, exact, strict=False):
        assert_as_accurate(*each)


@pytest.mark.parametrize("number", range(SEEDS))
def test_random_call(number, device):
    check(number + sum(device.spec.encode()) * 1000, device)
