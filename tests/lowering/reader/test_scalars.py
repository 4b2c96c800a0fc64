"""Each composed scalar operation, against NumPy or Python's integers."""

import math
import operator

import numpy as np
import pytest

import xeflash
from xeflash_lowering.interpreter import interpret
from xeflash_lowering.reader import read


def run(operation, dtype, *arrays, result=None, suffix=""):
    given, made = f"tensor<?x{dtype}>", f"tensor<?x{result or dtype}>"
    names = [f"%x{n}" for n in range(len(arrays))]
    function = read(f"""
    func.func @f({", ".join(f"{name}: {given}" for name in names)}) -> {made} {{
      %r = {operation} {", ".join(names)} : {given} {suffix and f"{suffix} {made}"}
      return %r : {made}
    }}""")
    return interpret(function, arrays)[0]


FLOATS = {
    **{name: getattr(np, name) for name in ("tan", "sinh", "cosh", "cbrt", "log10")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "rsqrt": lambda x: x**-0.5,
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "erfc": np.vectorize(math.erfc),
}


@pytest.mark.parametrize("name", FLOATS)
def test_math(name):
    x = np.array([-2.5, -0.7, 1e-6, 0.3, 0.5, 1.5, 40], "f4")
    with np.errstate(all="ignore"):
        expected = FLOATS[name](x.astype("f8"))
    np.testing.assert_allclose(run(f"math.{name}", "f32", x), expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(("dtype", "end", "tolerance"), [("f32", 9, 1e-6), ("f64", 26, 5e-15)])
def test_erfc_keeps_its_digits_in_the_tail(dtype, end, tolerance):
    x = np.append(np.linspace(-3, end, 400), [np.inf, -np.inf, np.nan]).astype(f"float{dtype[1:]}")
    text = f"""
    func.func @f(%x: tensor<403x{dtype}>) -> tensor<403x{dtype}> {{
      %r = math.erfc %x : tensor<403x{dtype}>
      return %r : tensor<403x{dtype}>
    }}"""
    expected = FLOATS["erfc"](x.astype("f8"))
    np.testing.assert_allclose(xeflash.compile(text, device="host")(x), expected, rtol=tolerance)


@pytest.mark.parametrize("end", [0, 1])
def test_a_mask_of_rank_zero(end):
    function = read(f"""
    func.func @f() -> vector<i1> {{
      %r = vector.constant_mask [{end}] : vector<i1>
      return %r : vector<i1>
    }}""")
    assert interpret(function, [])[0] == end


INTEGERS = {
    "arith.divsi": lambda a, b: int(a / b),
    "arith.remsi": lambda a, b: int(math.fmod(a, b)),
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": lambda a, b: math.ceil(a / b),
    "arith.remui": lambda a, b: a % 256 % (b % 256),
    "arith.ceildivui": lambda a, b: math.ceil(a % 256 / (b % 256)),
    "arith.maxui": lambda a, b: max(a % 256, b % 256),
    "math.ipowi": lambda a, b: a**b if b > 0 else int(abs(a) == 1) * a,
}


@pytest.mark.parametrize("name", INTEGERS)
def test_integers(name):
    a, b = [7, -7, 7, -1, 0, 6], [2, 2, -3, -3, 5, 3]
    expected = np.array([*map(INTEGERS[name], a, b)]).astype("i1")
    np.testing.assert_array_equal(run(name, "i8", a, b), expected)


@pytest.mark.parametrize("relation", ["eq", "ne", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize("order", "ou")
def test_float_comparisons(relation, order):
    a, b = np.array([1, 2, 3, np.nan]), np.full(4, 2.0)
    expected = np.where(np.isnan(a), order == "u", getattr(operator, relation)(a, b))
    result = run(f"arith.cmpf {order}{relation},", "f32", a, b, result="i1")
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("name", "source", "target", "expected"),
    [
        ("extsi", "i1", "i32", -1),
        ("extui", "i1", "i32", 1),
        ("extui", "i8", "i32", 255),
        ("uitofp", "i8", "f32", 255),
        ("index_castui", "i8", "index", 255),
        ("bitcast", "f16", "i16", -0x4400),
    ],
)
def test_conversions(name, source, target, expected):
    assert run(f"arith.{name}", source, [-1], result=target, suffix="to") == [expected]
