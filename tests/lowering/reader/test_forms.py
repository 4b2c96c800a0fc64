"""The forms that later passes rely on: reductions, unified sizes and plain indices."""

import numpy as np
import pytest

from mlir_samples import SAMPLES
from xeflash_lowering.errors import CompileError
from xeflash_lowering.interpreter import interpret
from xeflash_lowering.ir.expr import TRUE, Fold, Load, Reduce
from xeflash_lowering.ir.rewrite import find
from xeflash_lowering.reader import read


def test_a_max_that_carries_an_argmax_is_a_reduction():
    best, where = read(SAMPLES["argmax"]).body[-1].stores
    assert [each.kind for each in find(Reduce, best.value)] == ["max", "max"]
    assert not find(Fold, best.value) and find(Fold, where.value)


@pytest.mark.parametrize(
    ("body", "step", "is_reduction"),
    [
        ("%r = math.fma %x, %x, %a : f32", lambda a, x: a + x * x, True),
        ("%r = arith.subf %x, %a : f32", lambda a, x: x - a, False),
        (
            "%c = arith.cmpf ogt, %x, %a : f32 %r = arith.select %c, %x, %a : f32",
            lambda a, x: np.where(x > a, x, a),
            True,
        ),
        (
            "%c = arith.cmpf olt, %a, %x : f32 %r = arith.select %c, %a, %x : f32",
            lambda a, x: np.where(a < x, a, x),
            False,
        ),
        (
            "%c = arith.cmpf olt, %a, %x : f32 %n = arith.cmpf une, %a, %a : f32"
            " %k = arith.ori %c, %n : i1 %r = arith.select %k, %a, %x : f32",
            np.minimum,
            True,
        ),
    ],
)
def test_recurrences(body, step, is_reduction):
    function = read(f"""
    func.func @f(%in: tensor<4x3xf32>, %init: tensor<4xf32>) -> tensor<4xf32> {{
      %0 = linalg.reduce ins(%in : tensor<4x3xf32>) outs(%init : tensor<4xf32>) dimensions = [1]
        (%x: f32, %a: f32) {{ {body} linalg.yield %r : f32 }}
      return %0 : tensor<4xf32>
    }}""")
    data = np.array([[1, 5, 2], [3, np.nan, 4], [np.nan] * 3, [1, 2, 3]], "f4")
    expected = init = np.array([2, 0, 1, np.nan], "f4")
    for column in data.T:
        expected = step(expected, column)
    np.testing.assert_array_equal(interpret(function, [data, init])[0], expected)
    assert bool(find(Fold, *function.body[-1].exprs)) != is_reduction


def dynamic(body):
    return read(f"""
    !V = tensor<?xf32>
    func.func @f(%a: !V, %b: !V, %c: !V) -> !V {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %m = tensor.dim %a, %c0 : !V
      %n = tensor.dim %b, %c0 : !V
      {body}
      return %r : !V
    }}""")


def test_equal_sizes_are_one_size():
    function = dynamic("""
      %same = arith.cmpi eq, %n, %m : index
      cf.assert %same, "lengths differ"
      %both = tensor.concat dim(0) %a, %b : (!V, !V) -> !V
      %r = linalg.add ins(%both, %c : !V, !V) outs(%c : !V) -> !V""")
    (a,), (b,), (c,) = (argument.shape for argument in function.arguments)
    assert a is b and c is 2 * a and repr(a) == "arg0.size0" and not function.checks


def test_other_conditions_are_checks():
    function = dynamic("""
      %fits = arith.cmpi slt, %m, %n : index
      cf.assert %fits, "too short"
      %r = tensor.extract_slice %c[1] [%m] [1] : !V to !V""")
    ones = np.ones(3)
    with pytest.raises(CompileError, match="too short"):
        interpret(function, [ones, ones, ones])
    with pytest.raises(CompileError, match="leaves the shape"):
        interpret(function, [ones, np.ones(4), ones])


@pytest.mark.parametrize("length", ["%m", "%n"])
def test_a_dynamic_broadcast_needs_no_mask(length):
    function = dynamic(f"""
      %r = tensor.generate {length} {{
      ^bb0(%i: index):
        %unit = arith.cmpi eq, %m, %c1 : index
        %at = arith.select %unit, %c0, %i : index
        %x = tensor.extract %a[%at] : !V
        tensor.yield %x : f32
      }} : !V""")
    compute = function.body[-1]
    (load,) = find(Load, *compute.exprs)
    assert load.mask is TRUE
    assert (load.indices == compute.axes) == (length == "%m") != bool(function.checks)
    (result,) = interpret(function, [[7], [0, 0], []])
    assert result.tolist() == [7] * (1 if length == "%m" else 2)


def test_a_gather_out_of_bounds_gives_zero():
    function = read(SAMPLES["layout"])
    rows = interpret(function, [np.ones((4, 6)), [1, -1, 3]])[1]
    assert rows[:, 0].tolist() == [1, 0, 1]


@pytest.mark.parametrize("mask_type", ["i1", "f32"])
def test_attention_is_safe_on_a_hidden_row(mask_type):
    types = ["tensor<2x3x4xf32>", *["tensor<2x5x4xf32>"] * 2, f"tensor<2x3x5x{mask_type}>"]
    function = read(f"""
    func.func @f(%q: {types[0]}, %k: {types[1]}, %v: {types[2]}, %m: {types[3]}) -> {types[0]} {{
      %0 = tm_tensor.attention ins(%q, %k, %v, %m : {", ".join(types)})
             outs(%q : {types[0]}) -> {types[0]}
      return %0 : {types[0]}
    }}""")
    q, k, v = (np.random.default_rng(n).normal(size=(2, n, 4)) for n in (3, 5, 5))
    keep = np.broadcast_to(np.tri(3, 5, -1, bool), (2, 3, 5))
    weights = np.exp(q @ k.mT / 2) * keep
    expected = weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    mask = keep if mask_type == "i1" else np.where(keep, 0, -np.inf)
    np.testing.assert_allclose(interpret(function, [q, k, v, mask])[0], expected, atol=1e-5)
