"""The passes that see a whole program, and the stages that follow them."""

import math
from dataclasses import replace

import numpy as np
import pytest

from linalg_kinds import KINDS, linear, transformer
from linalg_writer import Writer, attention
from random_programs import Oracle
from xeflash_lowering.codegen.memory import Memory
from xeflash_lowering.ir.dtypes import F32
from xeflash_lowering.ir.expr import Axis, Fold, Reduce, Tensor, as_index
from xeflash_lowering.ir.index import static
from xeflash_lowering.ir.kernel import For, statements
from xeflash_lowering.ir.program import Compute, Function, define
from xeflash_lowering.ir.reshapes import reshaped
from xeflash_lowering.ir.rewrite import axes_in, find, substitute, walk
from xeflash_lowering.ir.verify import verify_module
from xeflash_lowering.passes.program.decompose_softmax import decompose_softmax
from xeflash_lowering.passes.program.outputs import own_outputs, protect_buffers
from xeflash_lowering.passes.softmax.online import online_softmax
from xeflash_lowering.passes.softmax.split_keys import split_keys
from xeflash_lowering.passes.tiling.split_sums import split_sum
from xeflash_lowering.pipeline import Compilation, kernels_of, to_kernels, with_kernels
from xeflash_lowering.reader import read
from xeflash_lowering.targets.registry import find_target

XE2 = find_target("xe2")


@pytest.mark.parametrize("axis", range(3))
def test_a_softmax_decomposes_into_four_operations(axis):
    w = Writer()
    function = read(w.finish(w.softmax(w.argument(3, "n", 5), axis, form="named")))
    decomposed = decompose_softmax(function)
    assert len(decomposed.body) == len(function.body) + 3
    assert all(isinstance(operation, Compute) for operation in decomposed.body)
    Oracle(function).is_kept_by(decomposed)


@pytest.mark.parametrize("other", [(24,), (6, 4), (4, 6), (1, 2, 1, 12), (3, 2, 4), (2, 3, 2, 2)])
def test_a_reshape_is_row_major(other):
    shape = 2, 3, 4
    axes = [Axis("i", size) for size in shape]
    indices = reshaped(axes, [axis.extent for axis in axes], list(map(as_index, other)))
    for flat, point in enumerate(np.ndindex(shape)):
        values = dict(zip(axes, map(as_index, point), strict=True))
        assert tuple(static(substitute(x, values)) for x in indices) == np.unravel_index(
            flat, other
        )


def test_each_output_gets_a_buffer_of_its_own():
    w = Writer()
    x = w.argument(4, 4)
    y = w.each(lambda x: x + 1, x)
    function = read(w.finish(x, y, y))
    owned = own_outputs(function)
    assert len({*owned.results, *owned.arguments}) == 4
    Oracle(function).is_kept_by(owned)


@pytest.mark.parametrize(("transposes", "kernels"), [(False, 1), (True, 2)])
def test_an_update_in_place_is_delayed_only_if_it_reads_other_elements(transposes, kernels):
    old = Tensor("old", F32, (as_index(4), as_index(4)))
    new = replace(old)
    update = define(new, lambda i, j: old[(j, i) if transposes else (i, j)] + 1)
    function = Function("f", (old,), (update,), (), buffers=((old, new),))
    protected = protect_buffers(function)
    assert len(protected.body) == kernels
    Oracle(function).is_kept_by(protected)


@pytest.mark.parametrize("name", KINDS)
def test_every_stage_keeps_the_values(name):
    text, most = KINDS[name]
    compilation = Compilation(read(text), XE2)
    assert len(kernels_of(compilation.linalg)) <= most
    oracle = Oracle(compilation.read)
    for stage in (compilation.linalg, compilation.online, compilation.tiled):
        oracle.is_kept_by(stage)
    verify_module(compilation.vector)


def test_kernels_grow_in_step_with_layers():
    def sizes(layers):
        kernels = kernels_of(to_kernels(read(transformer(layers, 16, 32))))
        return [len(list(walk(*kernel.exprs))) for kernel in kernels]

    few, many = sizes(2), sizes(6)
    assert len(many) <= 3 * len(few) + 3 and max(many) <= 2 * max(few)


def test_temporaries_take_turns_in_the_workspace():
    w = Writer()
    x = w.argument(8, 512)
    for _ in range(6):
        x = linear(w, x, 512)
    compilation = Compilation(read(w.finish(x)), find_target("cpu"))
    assert len(kernels_of(compilation.linalg)) == 6
    memory = Memory(compilation.linalg)
    memory.allocate([[(each, {}) for each in launch] for launch in compilation.vector.launches])
    assert static(memory.workspace) == 2 * 8 * 512 * 4


@pytest.mark.parametrize("tile", [1, 7, 64])
@pytest.mark.parametrize("form", ["decomposed", "safe"])
def test_the_online_softmax_is_one_loop_whatever_rows_and_tiles_are_hidden(form, tile):
    function = read(attention(30, 25, 4, window=(-9, -2), form=form))
    fused = to_kernels(function)
    online = online_softmax(*kernels_of(fused), tile)
    (loop,) = find(Fold, *online.exprs)
    assert static(loop.counter.extent) == math.ceil(25 / tile)
    assert [len(axes_in(carried.over)) for carried in loop.carried] == [1, 1, 2]
    assert not any(static(each.axis.extent) == 25 for each in find(Reduce, *online.exprs))
    Oracle(function).is_kept_by(with_kernels(fused, [online]))


@pytest.mark.parametrize("parts", [2, 3, 20])
@pytest.mark.parametrize("form", ["decomposed", "safe"])
def test_split_keys_merge_to_the_same_values_with_empty_parts_and_rows(form, parts):
    function = read(attention(6, 45, 4, window=(None, -2), form=form))
    fused = to_kernels(function)
    kernels = split_keys(*kernels_of(fused), parts, multiple=4)
    assert len(kernels) == 2 and static(kernels[0].axes[-1].extent) == parts
    Oracle(function).is_kept_by(with_kernels(fused, kernels))


def test_the_parts_divide_only_the_keys_that_some_row_sees():
    function = read(attention(3, 400, 4, window=(301, 345)))
    fused = to_kernels(function)
    kernels = split_keys(*kernels_of(fused), 4, multiple=4)
    assert {static(each.axis.extent) for each in find(Reduce, *kernels[0].exprs)} == {4, 12}
    Oracle(function).is_kept_by(with_kernels(fused, kernels))


@pytest.mark.parametrize(
    "reduce",
    [
        lambda w, x: w.reduce("add", x),
        lambda w, x: w.reduce("max", w.each(lambda x: x - 9, x)),
        lambda w, x: w.contract("ik,jk->ij", w.each(lambda x: x.math("exp"), x), x),
    ],
    ids=["sum", "negative maximum", "contraction"],
)
def test_a_split_reduction_ignores_what_overhangs_its_parts(reduce):
    w = Writer()
    function = read(w.finish(reduce(w, w.argument(3, 601))))
    fused = to_kernels(function)
    kernels = split_sum(*kernels_of(fused), 4)
    assert len(kernels) == 2
    Oracle(function).is_kept_by(with_kernels(fused, kernels))


@pytest.mark.parametrize(("window", "share"), [(None, 1), ((None, 0), 0.55), ((-128, 0), 0.1)])
def test_a_mask_bounds_the_key_loop(window, share):
    text = attention(2048, 2048, 64, batch=(32,), dtype="f16", window=window)
    (kernel,) = kernels_of(Compilation(read(text), XE2).tiled)
    (loop,) = find(Fold, *kernel.exprs)
    steps = loop.stop - loop.start
    axes = axes_in(steps.free)
    counts = [
        static(substitute(steps, dict(zip(axes, map(as_index, point), strict=True))))
        for point in np.ndindex(*(static(axis.extent) for axis in axes))
    ]
    assert share * 0.6 <= np.mean(counts) / static(loop.counter.extent) <= share


def test_queries_are_loaded_outside_the_key_loop():
    compilation = Compilation(read(attention(64, 256, 64, dtype="f16")), XE2)
    ((kernel,),) = compilation.vector.launches
    (loop,) = (each for each in statements(kernel.body) if isinstance(each, For))
    q, k, v = compilation.read.arguments
    loaded = {getattr(each.value, "tensor", None) for each in loop.body}
    assert {k, v} <= loaded and q not in loaded
