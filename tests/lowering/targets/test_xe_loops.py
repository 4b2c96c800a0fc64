"""How the Xe targets arrange the loops of the backward pass, of block masks and of f32."""

import numpy as np
import pytest

import xeflash
from api.reference import assert_close, inputs, reference
from linalg_writer import Writer
from outside_tools import require
from runtime.tiny_kernels import device_for
from xeflash.cli.attention import Variant
from xeflash.report import GPUS, inspect
from xeflash_lowering.ir.kernel import For, Let, statements
from xeflash_lowering.ir.rewrite import walk
from xeflash_lowering.ir.scalar import operands
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.reader import read
from xeflash_lowering.targets.registry import find_target


def compilation(target, **options):
    return Compilation(Variant(**options).function(target), find_target(target))


@pytest.mark.parametrize(("size", "sums"), [(64, [1, 2]), (128, [1, 1, 1])])
def test_dk_and_dv_share_a_kernel_only_if_it_keeps_its_rows(size, sums):
    schedules = compilation("xe2", head_size=size, backward=True).schedules
    found = [(len(nest.outer_products), x.rows) for nest, x in schedules if nest.products]
    assert found == [(count, 16) for count in sums]


@pytest.mark.parametrize("spec", ["sim:xe-hpg", "sim:xe-lp"])
def test_a_few_queries_of_a_group_share_a_work_group(spec):
    arrays = inputs(1, 6, 2, queries=5, keys=70, size=32, dtype="f2")
    options = {"causal": True, "kv_lengths": np.array([61]), "sinks": np.arange(6, dtype="f4")}
    out = xeflash.attention(*arrays, **options, device=device_for(spec))
    assert_close(out, reference(*arrays, **options)[0])

    w = Writer()
    q, k, v = w.argument(3, 5, 32, dtype="f16"), *(w.argument(70, 32, dtype="f16") for _ in "kv")
    weights = w.softmax(w.contract("gik,jk->gij", q, k, dtype="f32"))
    text = w.finish(w.contract("gij,jd->gid", weights, v))
    ((kernel,),) = Compilation(read(text), find_target(spec.removeprefix("sim:"))).vector.launches
    assert not kernel.grid


def test_a_steady_step_masks_no_score_of_a_listed_block():
    kernel = compilation("xe2", causal=True, blocks=[128, 128]).lowered.launches[0][0]
    loops = [each for each in statements(kernel.body) if isinstance(each, For)]
    outer, steady = (each for each in loops if each.following is not None)

    def selects(loop):
        scores = (x.value for x in statements(loop.body) if isinstance(x, Let) and x.axes[1:])
        return [x for x in walk(*scores) if x.dtype.is_float and operands(x, "select")]

    assert selects(outer) and not selects(steady)


@pytest.mark.parametrize("table", [{"paged": 16}, {"paged": 64}, {"blocks": [128, 128]}])
def test_split_keys_still_load_in_blocks_through_a_table(table):
    launches = compilation("xe2", decode=True, group=4, **table).lowered.launches
    lets = (each for each in statements(launches[0][0].body) if isinstance(each, Let))
    assert len(launches) > 1  # a later one merges the parts
    assert {"transpose", "transform"} <= {x.layout.block.kind for x in lets if x.layout.block}


@pytest.mark.parametrize("spec", ["sim:xe2", pytest.param("emu:bmg", marks=pytest.mark.slow)])
def test_partial_blocks_amid_whole_ones_leave_the_steady_step(spec):
    q, k, v = inputs(batch=1, heads=1, kv_heads=1, queries=20, keys=300, size=32, dtype="f2")
    order = [0, 4, 1, 3]  # the last block is ragged, and the window cuts the first
    blocks = xeflash.BlockMask(np.array([order]), np.array([4]), 64)
    options = {"causal": True, "window": (250, 0)}
    out = xeflash.attention(q, k, v, blocks=blocks, **options, device=device_for(spec))
    assert_close(out, reference(q, k, v, mask=np.arange(300) // 64 != 2, **options)[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu", "options"),
    [
        ("bmg", {"head_size": 64, "backward": True}),
        ("bmg", {"head_size": 128, "backward": True, "dtype": "bf16"}),
        ("acm-g10", {"head_size": 128, "dtype": "f32"}),
        ("mtl", {"head_size": 256, "dtype": "f32"}),
        ("mtl", {"head_size": 128, "decode": True, "group": 4}),
        ("tgllp", {"head_size": 128, "decode": True, "group": 4}),
        ("tgllp", {"head_size": 256, "decode": True, "paged": 16}),
    ],
)
def test_crowded_kernels_do_not_spill(gpu, options):
    require("ocloc")
    kernels = inspect(compilation(GPUS[gpu].target, causal=True, **options).artifact, gpu)
    assert {kernel.name: kernel.spill_bytes for kernel in kernels if kernel.spill_bytes} == {}
