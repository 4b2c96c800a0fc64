from mlir_tools import example, opt
from xeflash_lowering.printer import print_function
from xeflash_lowering.transforms import FoldReshapes

TWO_RESULTS = """
func.func @f(%x: tensor<{x}xi32>) -> (tensor<?x5xi32>, tensor<5x?x3xi32>) {{
  %c = arith.constant {dynamic} : index
  %n = tensor.dim %x, %c : tensor<{x}xi32>
  %a = tensor.empty(%n) : tensor<?x3x5xi32>
  %b = tensor.empty(%n) : tensor<5x?x3xi32>
  %y, %z = linalg.generic {{
    indexing_maps = [affine_map<(a, b, c) -> ({at})>, affine_map<(a, b, c) -> (a, b, c)>,
                     affine_map<(a, b, c) -> (c, a, b)>],
    iterator_types = ["parallel", "parallel", "parallel"]
  }} ins(%x : tensor<{x}xi32>) outs(%a, %b : tensor<?x3x5xi32>, tensor<5x?x3xi32>) {{
  ^bb0(%in: i32, %u: i32, %v: i32):
    %i = linalg.index 1 : index
    %j = arith.index_cast %i : index to i32
    %sum = arith.addi %in, %j : i32
    %square = arith.muli %sum, %sum : i32
    linalg.yield %sum, %square : i32, i32
  }} -> (tensor<?x3x5xi32>, tensor<5x?x3xi32>)
  %flat = tensor.collapse_shape %y [[0, 1], [2]] : tensor<?x3x5xi32> into tensor<?x5xi32>
  return %flat, %z : tensor<?x5xi32>, tensor<5x?x3xi32>
}}"""

REDUCED = """
func.func @f(%x: tensor<3x24xf32>, %start: tensor<3xf32>) -> tensor<3xf32> {
  %y = tensor.expand_shape %x [[0], [1, 2, 3]] output_shape [3, 4, 1, 6]
    : tensor<3x24xf32> into tensor<3x4x1x6xf32>
  %sum = linalg.reduce { arith.addf } ins(%y : tensor<3x4x1x6xf32>) outs(%start : tensor<3xf32>)
    dimensions = [1, 2, 3]
  return %sum : tensor<3xf32>
}"""


def test_both_reshapes_vanish_and_the_index_stays_right():
    text = opt(example("merge_heads"), "fold-reshapes")
    assert 'iterator_types = ["parallel", "parallel"]' in text
    assert "expand_shape" not in text and text.count("collapse_shape") == 1  # that of the bias


def test_several_results_and_permuted_maps():
    text = opt(TWO_RESULTS.format(x="5x?x3", dynamic=1, at="c, a, b"), "fold-reshapes")
    assert text.count("linalg.generic") == 1
    assert "-> (tensor<?x5xi32>, tensor<5x?xi32>)" in text


def test_loops_that_an_operand_parts_are_left():
    text = opt(TWO_RESULTS.format(x="?x5x3", dynamic=0, at="a, c, b"), "fold-reshapes")
    assert '["parallel", "parallel", "parallel"]' in text


def test_reduction_loops_merge():
    text = opt(REDUCED, "fold-reshapes")
    assert '["parallel", "reduction"]' in text and "_shape" not in text


def test_the_caller_can_keep_a_reshape():
    function, asked = example("merge_heads"), []

    def control(compute, reshape):
        asked.append(reshape.location.line)
        return False

    assert print_function(FoldReshapes(control)(function)) == print_function(function)
    assert asked == [4, 22]
