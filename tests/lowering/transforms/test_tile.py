import pytest

from mlir_tools import example, opt, transformed
from xeflash_lowering.errors import CompileError
from xeflash_lowering.printer import print_function
from xeflash_lowering.reader import read

IN_MEMORY = """
func.func @f(%x: memref<7x5x?xf32>, %p: memref<7x5x?xf32>) {
  linalg.softmax dimension(1) ins(%x : memref<7x5x?xf32>) outs(%p : memref<7x5x?xf32>)
  return
}"""

EXPANDED = """
func.func @f(%x: tensor<3x40xf32>) -> tensor<3x5x8xf32> {
  %empty = tensor.empty() : tensor<3x40xf32>
  %y = linalg.exp ins(%x : tensor<3x40xf32>) outs(%empty : tensor<3x40xf32>) -> tensor<3x40xf32>
  %z = tensor.expand_shape %y [[0], [1, 2]] output_shape [3, 5, 8]
    : tensor<3x40xf32> into tensor<3x5x8xf32>
  return %z : tensor<3x5x8xf32>
}"""


def test_partial_tiles_are_dynamic_and_the_producer_stays_outside():
    outside, _, inside = opt(example("softmax"), "tile-softmax{sizes=2,4}").partition("scf.for")
    assert "arith.mulf" in outside
    assert "linalg.softmax" in inside and "-> tensor<2x?x48xf32>" in inside


def test_threads_make_a_forall_that_takes_in_the_producer():
    text = opt(example("softmax"), "tile-softmax{threads=3,2 fuse}")
    outside, _, inside = text.partition("scf.forall")
    assert "in (3, 2)" in inside and "tensor<2x5x48xf32>" in inside
    assert "arith.mulf" in inside and "arith.mulf" not in outside


@pytest.mark.parametrize("options", ["sizes=2,0,3", "sizes=4,5 forall", "threads=0,1,4"])
def test_a_softmax_on_memrefs(options):
    assert "scf.for" in opt(IN_MEMORY, f"tile-softmax{{{options}}}")


@pytest.mark.parametrize(
    ("sizes", "computed"),
    [("0,2", "3x?"), ("0,1,4", "3x4"), ("1,0,4", "1x40"), ("0,5,3", None)],
    ids=["rows", "part of a row", "not contiguous", "no smaller run"],
)
def test_fusing_through_an_expansion(sizes, computed):
    outside, _, inside = opt(EXPANDED, f"tile-and-fuse{{sizes={sizes}}}").partition("scf.for")
    if computed:
        assert "math.exp" in inside and f"}} -> tensor<{computed}xf32>" in inside
    assert ("math.exp" in outside) == (computed is None)


def test_attention_fuses_into_a_loop_over_queries():
    text = opt(example("causal_attention"), "tile-and-fuse{sizes=1,8 forall}")
    assert "linalg.generic" not in text.partition("scf.forall")[0]


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("tile-softmax{sizes=0,0,16}", r"softmax.mlir:14:\d+: .* dimension 2, which it normalises"),
        ("tile{threads=1,1,2}", "which it normalises over"),
        ("tile{sizes=1,1,48,2}", "cannot tile 4 dimensions"),
        ("tile{sizes=1 result=1}", "has no result 1"),
        ("decompose-softmax,tile-softmax{sizes=2}", "no linalg.softmax"),
    ],
)
def test_refusals(passes, message):
    with pytest.raises(CompileError, match=message):
        transformed(example("softmax"), passes)


def test_an_argument_cannot_be_tiled():
    text = "func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }"
    with pytest.raises(CompileError, match="no linalg operation or reshape gives it"):
        transformed(read(text), "tile{sizes=2}")


def test_an_assertion_does_not_count_as_a_result():
    function = read("""
    func.func @f(%x: memref<8xf32>, %y: memref<8xf32>, %ok: i1) {
      cf.assert %ok, "not ok"
      linalg.exp ins(%x : memref<8xf32>) outs(%y : memref<8xf32>)
      return
    }""")
    assert "scf.for" in print_function(transformed(function, "tile{sizes=2}"))
    with pytest.raises(CompileError, match="has no result 1"):
        transformed(function, "tile{sizes=2 result=1}")
