import pytest

from mlir_tools import example, opt, transformed
from xeflash_lowering.errors import CompileError
from xeflash_lowering.reader import read

WEIGHTED = """
func.func @f(%x: tensor<3x12x2xi32>, %start: tensor<3x2xi32>) -> tensor<3x2xi32> {{
  %y = linalg.generic {{
    indexing_maps = [affine_map<(i, k, j) -> (i, k, j)>, affine_map<(i, k, j) -> (i, j)>],
    iterator_types = ["parallel", "reduction", "parallel"]
  }} ins(%x : tensor<3x12x2xi32>) outs(%start : tensor<3x2xi32>) {{
  ^bb0(%in: i32, %total: i32):
    %k = linalg.index 1 : index
    %j = linalg.index 2 : index
    %gap = arith.subi %j, %k : index
    %weight = arith.index_cast %gap : index to i32
    %term = arith.muli %in, %weight : i32
    %new = arith.{combine} %term, %total : i32
    linalg.yield %new : i32
  }} -> tensor<3x2xi32>
  return %y : tensor<3x2xi32>
}}"""


@pytest.mark.parametrize(
    ("combine", "options", "pieces", "expanded"),
    [
        ("addi", "factor=4", "4x3x2", "3x4x3x2"),
        ("addi", "factor=4 inner-parallel position=2", "3x2x4", "3x3x4x2"),
        ("minsi", "factor=2 scaling position=1", "3x6x2", None),
        ("maxsi", "factor=5", "5x3x2", None),
        ("xori", "factor=5 scaling inner-parallel", "3x3x2", None),
    ],
)
def test_the_index_follows_the_split(combine, options, pieces, expanded):
    text = opt(WEIGHTED.format(combine=combine), f"split-reduction{{{options}}}")
    assert f"-> tensor<{pieces}xi32>" in text
    assert f"into tensor<{expanded}xi32>" in text if expanded else "expand_shape" not in text


def test_a_matmul_still_adds_to_its_buffer():
    opt(example("matmul"), "split-reduction{factor=4}")


def test_every_reduction_of_dynamic_attention():
    text = opt(example("causal_attention"), "decompose-softmax,split-reduction{factor=2}")
    assert text.count('"reduction"') == 8


@pytest.mark.parametrize(
    ("combine", "options", "message"),
    [("subi", "", r":3:\d+: .*depends on its order"), ("addi", "position=3", "from 0 to 2")],
)
def test_refusals(combine, options, message):
    function = read(WEIGHTED.format(combine=combine))
    with pytest.raises(CompileError, match=message):
        transformed(function, f"split-reduction{{factor=2 {options}}}")
