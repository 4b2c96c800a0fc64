"""`mlir-opt` accepts any instruction shape, so the `xegpu` stage is compared with the SPIR-V."""

import re

import pytest

from mlir_tools import mlir_verify
from random_programs import Oracle
from xeflash_lowering.ir.dtypes import DType
from xeflash_lowering.ir.verify import verify_module
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.printer import print_function, print_module
from xeflash_lowering.reader import read
from xeflash_lowering.targets.registry import TARGETS, find_target
from xeflash_lowering.transforms import optimize, parse_passes
from xeflash_runtime.simulator.decoder import decode, integer_constants

ATTENTION = """
!q = tensor<2x{queries}x{size}x{dtype}>
!k = tensor<2x160x{size}x{dtype}>
!s = tensor<2x{queries}x160x{dtype}>
func.func @attention(%q: !q, %k: !k, %v: !k) -> !q {{
  %no_scores = tensor.empty() : !s
  %s = linalg.contract indexing_maps = [affine_map<(h, i, j, d) -> (h, i, d)>,
    affine_map<(h, i, j, d) -> (h, j, d)>, affine_map<(h, i, j, d) -> (h, i, j)>]
    ins(%q, %k : !q, !k) outs(%no_scores : !s) -> !s
  %p = linalg.softmax dimension(2) ins(%s : !s) outs(%no_scores : !s) -> !s
  %no_rows = tensor.empty() : !q
  %o = linalg.batch_matmul ins(%p, %v : !s, !k) outs(%no_rows : !q) -> !q
  return %o : !q
}}"""
PAIR = r"\[(\d+), (\d+)\]"
LAYOUT = rf"#xegpu.layout<inst_data = {PAIR}, lane_layout = {PAIR}, lane_data = {PAIR}"


def attention(dtype="f16", queries=40, size=64):
    return read(ATTENTION.format(dtype=dtype, queries=queries, size=size))


def printed_shapes(text):
    """Matrix instructions as (M, N, K), and blocks as (kind, rows, bytes in a row)."""
    shapes = set()
    for found in re.finditer(rf"layout_a = {LAYOUT}>,\s+layout_b = {LAYOUT}", text):
        m, k, *_, depth, n = map(int, found.groups()[:8])
        assert k == depth
        shapes.add((m, n, k))
    pattern = rf"xegpu.(load|store|prefetch)_nd .*tensor_desc<\d+x\d+x(\w+), {LAYOUT}"
    for kind, dtype, *numbers in re.findall(pattern, text):
        rows, columns, lanes_down, _, packed_down, _ = map(int, numbers)
        kind += "transpose" if lanes_down == 16 else "transform" if packed_down > 1 else ""
        shapes.add((kind, rows, columns * DType(dtype).bytes))
    return shapes


def emitted_shapes(binary):
    instructions = decode(binary)
    known = integer_constants(instructions)
    lengths = {
        each.result: each.operands[1] for each in instructions if each.name == "OpTypeVector"
    }
    lanes = 16
    shapes = set()
    for each in instructions:
        if each.name == "OpSubgroupMatrixMultiplyAccumulateINTEL":
            shapes.add((lengths.get(each.type, 1), lanes, known[each.operands[0]]))
        elif block := re.fullmatch(r"OpSubgroup2DBlock(\w+)INTEL", each.name):
            size, width, height, count = (known[operand] for operand in each.operands[:4])
            shapes.add((block[1].lower(), height, size * width * count))
    return shapes


@pytest.mark.parametrize(
    ("dtype", "queries", "size"),
    [("f16", 40, 64), ("bf16", 64, 128), ("f16", 1, 32), ("f32", 4, 32)],
)
def test_the_printed_shapes_are_the_emitted_ones(dtype, queries, size):
    compilation = Compilation(attention(dtype, queries, size), TARGETS["xe2"])
    mlir_verify(text := print_module(compilation.lowered))
    assert "xegpu.dpas" in text and "xegpu.load_nd" in text
    assert printed_shapes(text) == emitted_shapes(compilation.artifact.binary)


@pytest.mark.parametrize(
    "form", ["online", "tiled", "vector", "softmax-matmul-fusion{tile-size=32}", "vectorize"]
)
def test_a_fused_nest_compiles_again_to_one_kernel_with_dpas(form):
    function = attention()
    if form in ("online", "tiled", "vector"):
        stage = getattr(Compilation(function, TARGETS["xe2"]), form)
        text = print_module(stage) if form == "vector" else print_function(stage)
    else:
        text = optimize(function, parse_passes(form))
    assert "scf.for " in text
    again = Compilation(read(text), TARGETS["xe2"])
    Oracle(function).is_kept_by(again.tiled)
    assert len(again.lowered.launches) == 1
    assert (8, 16, 16) in printed_shapes(print_module(again.lowered))


@pytest.mark.parametrize(
    ("target", "present", "absent"),
    [
        ("xe2", ["scf.while", "xegpu.prefetch_nd"], "gpu.barrier"),
        ("xe-hpg", ["gpu.barrier", "workgroup(", "lane_layout = [1, 8]"], "xegpu.load_nd"),
        ("xe-lp", ["gpu.barrier", "workgroup(", "vector.contract"], "xegpu.dpas"),
        ("host", ["func.func"], "gpu."),
    ],
)
@pytest.mark.parametrize(("dtype", "queries"), [("f16", 200), ("bf16", 1), ("f32", 40)])
def test_each_target_prints_its_own_statements(target, present, absent, dtype, queries):
    lowered = Compilation(attention(dtype, queries), find_target(target)).lowered
    verify_module(lowered)
    mlir_verify(text := print_module(lowered))
    assert absent not in text
    assert dtype != "f16" or all(each in text for each in present)
