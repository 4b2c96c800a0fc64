"""Sequences end to end, pages, and what is compiled when."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xeflash
from api.reference import assert_close, inputs, normal, reference, reference_paged, reference_varlen
from xeflash.attention.graph import build
from xeflash.attention.launch import examine
from xeflash.attention.options import Options
from xeflash.attention.spec import NO_MODS
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.targets.registry import find_target


def test_varlen_with_empty_sequences(device):
    offsets = np.cumsum([0, 70, 0, 5, 1]), np.cumsum([0, 110, 9, 0, 30])
    arrays = normal(76, 4, 32, dtype="f2"), *(normal(149, 2, n, dtype="f2") for n in (32, 16))
    options = dict(causal=True, window=(40, None))
    results = xeflash.attention_varlen(*arrays, *offsets, **options, return_lse=True, device=device)
    for actual, expected in zip(
        results, reference_varlen(*arrays, *offsets, **options), strict=True
    ):
        assert_close(actual.astype("f2"), expected)


def test_varlen_without_sequences(one_device):
    none = normal(0, 2, 16)
    assert (
        xeflash.attention_varlen(none, none, none, [0], [0], device=one_device).shape == none.shape
    )


def test_paged_decode_ignores_unused_pages_and_slots(device):
    k, v = (normal(6, 2, 16, 32, dtype="f2", seed=seed) for seed in (1, 2))
    for cache in (k, v):
        cache[0] = cache[3, :, 5:] = np.nan
    table = [[4, 1, 3], [4, -1, 2**40], [0, 0, 0]]
    arguments = normal(3, 8, 1, 32, dtype="f2"), k, v, table, [37, 16, 0]
    assert_close(xeflash.attention_paged(*arguments, device=device), reference_paged(*arguments)[0])


def test_out_may_have_any_layout_and_its_gaps_are_left_alone(device):
    q, k, v = inputs()
    whole = np.full((2, 70, 4, 20), 7, "f4")
    out = whole[..., 2:18].swapaxes(1, 2)
    assert xeflash.attention(q, k, v, out=out, device=device) is out
    assert_close(out, reference(q, k, v)[0])
    assert (whole[..., :2] == 7).all() and (whole[..., 18:] == 7).all()


def test_out_may_interleave_with_an_input(one_device):
    q, k, v = inputs()
    both = np.concatenate([q, q], axis=-1)
    xeflash.attention(both[..., :16], k, v, out=both[..., 16:], device=one_device)
    assert_close(both[..., 16:], reference(q, k, v)[0])


def test_a_generation_loop_compiles_a_handful_of_kernels(one_device, compilations):
    q, k, v = inputs(3, 4, 2, 100, 3000, size=24)
    calls = [(3, 100, 100), (2, 77, 77), *((1 + n % 3, 1, n) for n in range(101, 3000, 97))]
    for batch, queries, keys in calls:
        arrays = q[:batch, :, :queries], k[:batch, :, :keys], v[:batch, :, :keys]
        options = dict(causal=True, window=(keys // 2, 0))
        actual = xeflash.attention(*arrays, **options, device=one_device)
        assert_close(actual, reference(*arrays, **options)[0])
    assert 0 < len(compilations) <= 4


def test_decode_splits_the_keys_only_where_work_is_short():
    for batch in (1, 512):
        q, k = (
            np.broadcast_to(x, (batch, *x.shape)) for x in (normal(4, 1, 8), normal(1, 2048, 8))
        )
        called = examine(
            "dense",
            dict(q=q, k=k, v=k),
            Options(None, False, None, None, False, None, "sim:xe2"),
            NO_MODS,
        )
        compiled = Compilation(build(called.spec), find_target("xe2"))
        assert len(compiled.online.body) == (2 if batch == 1 else 1)


def test_a_warm_cache_needs_no_compiler(one_device):
    script = f"""if True:
        import sys, numpy, xeflash
        x = numpy.ones((1, 2, 4), "f4")
        xeflash.attention(x, x, x, mask_mod=lambda b, h, i, j: j <= i, device={one_device.spec!r})
        print(sorted({{"xeflash_lowering", "ml_dtypes", "torch", "xdsl"}} & sys.modules.keys()))
    """
    cold, warm = (subprocess.check_output([sys.executable, "-c", script], text=True) for _ in "12")
    assert "xeflash_lowering" in cold
    assert warm.strip() == "[]"


@pytest.mark.parametrize("shape", [(0, 3, 8), (2, 1, 2, 3, 8)])
def test_any_number_of_batch_dimensions_and_heads(shape, one_device):
    x = normal(*shape)
    actual = xeflash.attention(x, x, x, precision="tf32", device=one_device)
    assert_close(actual, reference(x, x, x)[0])


def test_the_example():
    runpy.run_path(str(Path(__file__).parents[2] / "examples/attention.py"))


@pytest.mark.parametrize("device_name", ["host", "sim:xe-hpg"])
def test_split_keys_give_an_lse_beside_several_tiles_of_columns(device_name):
    q, k, v = normal(1, 1, 1, 16), normal(1, 1, 1500, 16), normal(1, 1, 1500, 300)
    actual = xeflash.attention(q, k, v, return_lse=True, device=device_name)
    for got, wanted in zip(actual, reference(q, k, v), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("window", [None, (700, 0)])
def test_the_parts_of_split_keys_cover_what_each_entry_sees(any_device, window):
    q, k, v = inputs(batch=2, heads=2, kv_heads=1, queries=1, keys=2100, dtype="f2")
    for lengths in ([2048, 0], [2100, 1], [257, 1290]):
        options = {"kv_lengths": np.array(lengths), "window": window}
        actual = xeflash.attention(q, k, v, **options, return_lse=True, device=any_device)
        for got, wanted in zip(actual, reference(q, k, v, **options), strict=True):
            assert_close(got, wanted)


@pytest.mark.parametrize("queries", [257, pytest.param(197, marks=pytest.mark.slow)])
def test_rows_that_are_left_over_from_whole_tiles(queries, one_device):
    arrays = inputs(queries=queries, keys=queries + 9)
    results = xeflash.attention(*arrays, causal=True, return_lse=True, device=one_device)
    for actual, expected in zip(results, reference(*arrays, causal=True), strict=True):
        assert_close(actual, expected)
