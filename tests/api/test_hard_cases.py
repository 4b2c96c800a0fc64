"""Kinds of input that fused attention is known to get wrong.

Most are about values and not shapes, so they share a few kernels.
"""

import numpy as np
import pytest

import xeflash
from api.reference import BF16, assert_close, inputs, normal, reference

# Many rows take the steady loop, and one row over many keys has them split.
SHAPES = {
    "prefill": dict(batch=1, heads=1, kv_heads=1, queries=70, keys=330, size=32, dtype="f2"),
    "decode": dict(batch=1, heads=3, kv_heads=1, queries=1, keys=1100, size=32, dtype="f4"),
}

DOCUMENTS = np.arange(1024) // 256


@pytest.fixture(params=SHAPES)
def arrays(request):
    return inputs(**SHAPES[request.param])


def check(q, k, v, device, **options):
    assert_close(
        xeflash.attention(q, k, v, **options, device=device), reference(q, k, v, **options)[0]
    )


def test_extreme_scores(arrays, device):
    q, k, v = arrays
    keys = k.shape[2]
    q[...] = np.resize([64, -64], q.shape[1:3])[..., None]
    levels = {
        "far from zero, and beyond f16 before scaling": np.full(keys, 400),
        "a late jump": np.where(np.arange(keys) < keys - 40, 0, 300),
        "a steady climb": np.arange(keys) // 8,
    }
    for level in levels.values():
        k[...] = level[:, None]
        check(q, k, v, device)


def test_nan_in_a_visible_key_or_value_reaches_the_result(arrays, device):
    for position in (0, 200, -1):
        for which in (1, 2):
            poisoned = [x.copy() for x in arrays]
            poisoned[which][:, :, position] = np.nan
            assert np.isnan(xeflash.attention(*poisoned, device=device)).all()


def test_masks_that_hide_rows_and_tiles(arrays, device):
    q, k, v = arrays
    shape = (*q.shape[1:3], k.shape[2])
    mask, bias = np.ones(shape, bool), np.zeros(shape, "f4")
    rows, biases = mask.reshape(-1, shape[-1]), bias.reshape(-1, shape[-1])
    rows[0::3], rows[1::3, :-1] = False, False
    check(q, k, v, device, mask=mask, bias=bias)

    rows[...] = True
    biases[0::3], biases[1::3, :-1], biases[2::3] = -np.inf, -np.inf, np.finfo("f4").min
    check(q, k, v, device, mask=mask, bias=bias)


def test_keys_past_a_length_and_bytes_beside_a_view_are_never_used(device):
    whole = inputs(batch=3, queries=20, keys=200, size=48, dtype=BF16)
    lengths = np.array([0, 1, 131])
    for array in whole:
        array[..., 40:] = np.nan
    for entry, length in enumerate(lengths):
        whole[1][entry, :, length:] = whole[2][entry, :, length:] = np.nan
    check(*(x[..., :40] for x in whole), device, kv_lengths=lengths, causal=True)


@pytest.mark.parametrize(("causal", "scale"), [(True, 0.0), ("top_left", -0.5)])
def test_causal_alignment_with_a_scale_that_is_not_positive(causal, scale, device):
    for queries, keys in ((60, 150), (150, 60), (97, 97)):
        check(*inputs(1, 2, 1, queries, keys), device, causal=causal, scale=scale)


def test_a_window_wider_than_any_index(device):
    check(*inputs(), device, window=(2**70, 2**31 - 1))


@pytest.mark.parametrize(
    "options",
    [
        dict(causal=True, window=(64, None)),
        dict(mask=np.arange(1024)[:, None] // 256 == np.arange(1024) // 256),
        dict(mask_mod=lambda b, h, i, j: DOCUMENTS[i] == DOCUMENTS[j]),
    ],
    ids=["window", "mask", "mask_mod"],
)
def test_masked_tiles_are_skipped(options, device):
    """A weight of zero would spread NaN from any value that was used."""
    q, k, v = inputs(1, 1, 1, 1024, 1024, dtype="f2")
    v[:, :, :128] = v[:, :, 896:] = np.nan
    assert np.isfinite(xeflash.attention(q, k, v, **options, device=device)[:, :, 448:576]).all()


def test_the_largest_score_gets_a_weight_of_one_however_large_it_is(device):
    x = np.full((1, 1, 64, 32), 3 * 2.0**16, BF16)
    assert (xeflash.attention(x, x, x, scale=0.7, device=device) == x).all()


def test_sinks_and_lse_where_a_row_sees_nothing(device):
    q, k, v = inputs(batch=1, heads=4, queries=12, keys=5)
    options = dict(causal=True, sinks=np.array([0.5, -np.inf, 200, -200], "f4"))
    results = xeflash.attention(q, k, v, **options, return_lse=True, device=device)
    for actual, expected in zip(results, reference(q, k, v, **options), strict=True):
        assert_close(actual, expected)
    assert (results[1][0, 1, :7] == -np.inf).all()


@pytest.mark.parametrize("empty", ["batch", "queries", "keys"])
def test_empty_inputs(empty, device):
    check(*inputs(**SHAPES["prefill"] | {empty: 0}), device)


@pytest.mark.parametrize(("size", "values"), [(1, 576), (576, 1)])
def test_the_smallest_and_largest_head_sizes(size, values, device):
    check(*inputs(1, 2, 1, 9, 40, size, values, "f2"), device)


def test_offsets_past_32_bits(tmp_path, device):
    if device.spec.startswith("sim"):
        pytest.skip("the simulator would copy all 4 GB of the sparse file")
    q, k, _ = inputs(**SHAPES["prefill"] | dict(batch=2))
    sparse = np.memmap(tmp_path / "sparse", "f2", "w+", shape=(2, 2**31 + 2**16))
    v = sparse[:, : k[0].size].reshape(k.shape)
    v[...] = normal(*k.shape)
    check(q, k, v, device)


def test_the_same_call_gives_the_same_bits(arrays, device):
    first, second = (xeflash.attention(*arrays, device=device) for _ in range(2))
    assert first.tobytes() == second.tobytes()
