import math
import operator

import ml_dtypes
import numpy as np
import pytest

from xeflash_runtime.simulator import UndefinedBehaviour

LLVM_TYPES = {"e": "half", "f": "float", "d": "double"}
FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, 1.5, -2.5, 2.5, 0.3, 7.0, -7.25, math.inf, -math.inf, math.nan]


def llvm_type(dtype):
    return LLVM_TYPES.get(dtype.char, f"i{8 * dtype.itemsize}")


@pytest.fixture
def compute(kernel):
    """Run code that makes %r from %a, %b and %c. `T` is the operands' type, `R` the result's."""

    def run(code, *operands, result=None):
        out = np.zeros(len(operands[0]), result or operands[0].dtype)
        names = "abc"[: len(operands)]
        loads = "".join(f"%{name} = get T %{name}s[%id]\n" for name in names)
        body = f"{loads}{code}\nput R %r, %out[%id]"
        body = body.replace(" T ", f" {llvm_type(operands[0].dtype)} ")
        body = body.replace("(T ", f"({llvm_type(operands[0].dtype)} ")
        body = body.replace(" R ", f" {llvm_type(out.dtype)} ")
        parameters = ",".join(["%out", *(f"%{name}s" for name in names)])
        return kernel(parameters, body)(out, *operands, size=len(out))

    return run


def pairs(values, dtype):
    return [each.ravel() for each in np.meshgrid(*[np.array(values).astype(dtype)] * 2)]


def truncating_division(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("bits", [8, 32, 64])
@pytest.mark.parametrize(
    ("code", "kind", "expected"),
    [
        ("add T %a, %b", "i", operator.add),
        ("sub T %a, %b", "i", operator.sub),
        ("mul T %a, %b", "i", operator.mul),
        ("and T %a, %b", "i", operator.and_),
        ("or T %a, %b", "i", operator.or_),
        ("xor T %a, %b", "i", operator.xor),
        ("sdiv T %a, %b", "i", truncating_division),
        ("srem T %a, %b", "i", lambda a, b: a - b * truncating_division(a, b)),
        ("udiv T %a, %b", "u", operator.floordiv),
        ("urem T %a, %b", "u", operator.mod),
        ("shl T %a, 3", "i", lambda a, b: a << 3),
        ("ashr T %a, 3", "i", lambda a, b: a >> 3),
        ("lshr T %a, 3", "u", lambda a, b: a >> 3),
        ("call T @llvm.smax(T %a, T %b)", "i", max),
        ("call T @llvm.smin(T %a, T %b)", "i", min),
        ("call T @llvm.umax(T %a, T %b)", "u", max),
        ("call T @llvm.umin(T %a, T %b)", "u", min),
        ("call T @llvm.abs(T %a, i1 false)", "i", lambda a, b: abs(a)),
        ("call T @llvm.usub.sat(T %a, T %b)", "u", lambda a, b: max(a - b, 0)),
        ("call T @llvm.ctpop(T %a)", "u", lambda a, b: a.bit_count()),
        ("call T @llvm.cttz(T %a, i1 false)", "u", lambda a, b: (a & -a).bit_length() - 1),
    ],
)
def test_integer_arithmetic(compute, bits, code, kind, expected):
    a, b = pairs([1, 2, 7, 100, 127, -1, -3, -8, -127], f"{kind}{bits // 8}")
    result = compute(f"%r = {code}", a, b).view(f"u{bits // 8}")
    assert result.tolist() == [each % 2**bits for each in map(expected, a.tolist(), b.tolist())]


@pytest.mark.parametrize("relation", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons(compute, relation):
    holds = getattr(operator, relation)
    for kind, sign in ["is", "uu"]:
        a, b = pairs([0, 1, 5, -1, -5], f"{kind}4")
        predicate = relation if relation in ("eq", "ne") else sign + relation
        code = f"%c = icmp {predicate} T %a, %b\n%r = zext i1 %c to i32"
        assert (compute(code, a, b) == holds(a, b)).all()
    a, b = pairs(FLOATS, "f4")
    unordered = np.isnan(a) | np.isnan(b)
    for prefix, expected in [("o", holds(a, b) & ~unordered), ("u", holds(a, b) | unordered)]:
        code = f"%c = fcmp {prefix}{relation} T %a, %b\n%r = zext i1 %c to i32"
        assert (compute(code, a, b, result="i4") == expected).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("fadd T %a, %b", np.add),
        ("fsub T %a, %b", np.subtract),
        ("fmul T %a, %b", np.multiply),
        ("fdiv T %a, %b", np.divide),
        ("frem T %a, %b", np.fmod),
        ("fneg T %a", lambda a, b: -a),
        ("call T @llvm.maxnum(T %a, T %b)", np.fmax),
        ("call T @llvm.minnum(T %a, T %b)", np.fmin),
        ("call T @llvm.copysign(T %a, T %b)", np.copysign),
        ("call T @llvm.pow(T %a, T %b)", np.power),
    ],
)
def test_floating_point_arithmetic(compute, dtype, code, expected):
    a, b = pairs(FLOATS, dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(compute(f"%r = {code}", a, b), expected(a, b))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, getattr(np, name)) for name in ("exp", "exp2", "log", "log2", "log1p", "tanh")),
        *((name, getattr(np, name)) for name in ("sin", "cos", "sqrt", "fabs", "expm1")),
        *((name, getattr(np, name)) for name in ("floor", "ceil", "rint", "trunc")),
        ("native_exp2", np.exp2),
        ("native_log2", np.log2),
        ("native_recip", np.reciprocal),
        ("rsqrt", lambda a: 1 / np.sqrt(a)),
        ("erf", np.vectorize(math.erf)),
        ("round", lambda a: np.sign(a) * np.floor(abs(a) + 0.5)),
    ],
)
def test_library_functions(compute, name, expected):
    a = np.array(FLOATS, "f4")
    result = compute(f"%r = call spir_func T @_Z{len(name)}{name}f(T %a)", a)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(result, expected(a.astype("f8")), rtol=1e-6)


def test_fma_rounds_once(compute):
    a, c = np.array([1 + 2**-13], "f4"), np.array([-1 - 2**-12], "f4")
    assert compute("%r = call T @llvm.fma(T %a, T %a, T %b)", a, c) == 2**-26
    assert compute("%p = fmul T %a, %a\n%r = fadd T %p, %b", a, c) == 0


@pytest.mark.parametrize(
    ("code", "source", "result", "values"),
    [
        ("sext", "i1", "i8", [-128, -1, 127]),
        ("zext", "u2", "u8", [0, 65535]),
        ("trunc", "i8", "i2", [-1, 2**40 + 5]),
        ("sitofp", "i4", "f4", [-3, 2**24 + 1]),
        ("uitofp", "u4", "f8", [2**32 - 1]),
        ("fptosi", "f4", "i4", [-2.9, 2.9, -(2**31)]),
        ("fptoui", "f8", "u8", [0.9, 2.0**63]),
        ("fptrunc", "f4", "f2", [1 + 2**-11, 1 + 3 * 2**-11, 1e-7]),
        ("fpext", "f2", "f8", [0.1, math.inf]),
    ],
)
def test_conversions(compute, code, source, result, values):
    a = np.array(values, source)
    assert (compute(f"%r = {code} T %a to R ", a, result=result) == a.astype(result)).all()


def test_bfloat16_conversions(compute):
    edges = [0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7F800001, 0xFFFFFFFF, 1]
    a = np.array([*edges, *np.random.default_rng(0).integers(0, 2**32, 200)], "u4").view("f4")
    code = """%h = call spir_func i16 @_Z27__spirv_ConvertFToBF16INTELf(T %a)
        %r = call spir_func T @_Z27__spirv_ConvertBF16ToFINTELs(i16 %h)"""
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(compute(code, a), a.astype(ml_dtypes.bfloat16).astype("f4"))


def test_vectors(kernel):
    run = kernel(
        "%out, %in",
        """%dwords = get <4 x i32> %in[%id]
        %words = bitcast <4 x i32> %dwords to <8 x i16>
        %which = and i32 %i, 3
        %picked = extractelement <8 x i16> %words, i32 %which
        %mixed = shufflevector <8 x i16> %words, <8 x i16> splat (i16 9),
            <4 x i32> <i32 7, i32 8, i32 poison, i32 0>
        %whole = insertelement <4 x i16> %mixed, i16 %picked, i32 2
        %changed = insertelement <4 x i16> %whole, i16 5, i32 %which
        %packed = bitcast <4 x i16> %changed to i64
        put i64 %packed, %out[%id]""",
    )
    words, lanes = np.arange(128, dtype="u2").reshape(16, 8), np.arange(16)
    expected = np.stack([words[:, 7], np.full(16, 9), words[lanes, lanes % 4], words[:, 0]], 1)
    expected[lanes, lanes % 4] = 5
    assert (run(np.zeros((16, 4), "u2"), words) == expected).all()


def test_undefined_components_are_nan(kernel):
    run = kernel(
        "%out",
        """%x = uitofp i32 %i to float
        %pair = insertelement <2 x float> poison, float %x, i32 0
        put <2 x float> %pair, %out[%id]""",
    )
    assert np.isnan(run(np.zeros((16, 2), "f4"))[:, 1]).all()


def test_a_missing_component_is_caught(compute):
    with pytest.raises(UndefinedBehaviour, match="no component 2"):
        compute("%r = extractelement <2 x i32> <i32 4, i32 5>, T %a", np.arange(3, dtype="i4"))


@pytest.mark.parametrize("code", ["udiv", "urem", "sdiv", "srem"])
def test_division_by_zero_is_caught(compute, code):
    place = r"kernel test, %\d+ = Op\w+ at byte 0x\w+, work-item \(2\) of work-group \(0\)"
    with pytest.raises(UndefinedBehaviour, match=f"{place}: integer division by zero"):
        compute(f"%r = {code} T 7, %a", np.array([2, 1, 0], "i4"))


def test_overflow_in_division_is_caught(compute):
    with pytest.raises(UndefinedBehaviour, match="overflows"):
        compute("%r = sdiv T %a, %b", np.array([-(2**31)], "i4"), np.array([-1], "i4"))
