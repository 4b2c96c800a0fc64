"""What surrounds a function in a file."""

import numpy as np
import pytest

from xeflash_lowering.errors import CompileError
from xeflash_lowering.interpreter import interpret
from xeflash_lowering.ir.program import Constant
from xeflash_lowering.reader import read

NEGATE = """func.func @negate(%x: f32) -> f32 {
  %y = arith.negf %x : f32
  return %y : f32
}
"""
TAGGED = NEGATE.replace("negf %x", "negf %x {tag = #a60}")
SCRIPT = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @main(%a: !transform.any_op {transform.readonly}) {
    %0 = transform.unheard_of ops{["func.func }"]} <<~ // }
  }
}
"""


def constant(literal, rest=""):
    type_ = literal.rpartition(" : ")[2]
    body = f"%c = arith.constant {literal}\nreturn %c : {type_}"
    return read(f"func.func @f() -> {type_} {{\n{body}\n}}\n{rest}")


@pytest.mark.parametrize(
    "text",
    [
        NEGATE.replace("\n", "\r\n"),
        NEGATE.replace("\n", " // a comment\r"),
        "#a0 = 1\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(60)) + TAGGED,
        "\ufeff// größer 大\n" + NEGATE.replace("%y", "%größe").replace("@negate", '@"n\\C3\\A9g"'),
        NEGATE.replace("negf %x : f32", 'negf %x : f32 loc(fused<"a">[#later, "b":1:2 to :9])'),
        SCRIPT + NEGATE + "transform.sequence failures(propagate) { ~ }",
        "module @m attributes {a.b = #c.d<[1]>} { module {" + NEGATE + "} }",
        NEGATE + NEGATE.replace("func @negate", "func private @unused"),
        NEGATE.replace("-> f32", '-> (f32 {jax.result_info = ""})'),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_trappings_change_nothing(text):
    assert interpret(read(text), [2.0]) == [-2.0]


def test_choosing_a_function():
    other = NEGATE.replace("@negate", "@same").replace("arith.negf", "math.absf")
    broken = NEGATE.replace("@negate", "@broken").replace("arith.negf", "tosa.negate")
    text = f"{NEGATE}// -----\n{other}"
    with pytest.raises(CompileError, match=r"(?s)several functions.*negate, same"):
        read(text)
    with pytest.raises(CompileError, match=r"(?s)no function @other.*negate, same"):
        read(text, func="other")
    assert interpret(read(broken + text, func="same"), [2.0]) == [2.0]
    with pytest.raises(CompileError, match="tosa-to-linalg"):
        read(broken + text, func="broken")


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ("dense<0xFF800000> : tensor<2xf32>", [-np.inf] * 2),
        ("dense<[0xFC00, 1.5]> : tensor<2xf16>", [-np.inf, 1.5]),
        ("dense<0xFF80> : tensor<1xbf16>", [-np.inf]),
        ("0xFF80 : bf16", -np.inf),
        ('dense<"0x0000803F00000040"> : tensor<2xf32>', [1, 2]),
        ('dense<"0x0000803F"> : tensor<3xf32>', [1, 1, 1]),
        ('dense<"0x05"> : tensor<3xi1>', [True, False, True]),
        ("dense<[[255], [-2]]> : tensor<2x1xi8>", [[-1], [-2]]),
        ("dense<> : tensor<0xf32>", []),
    ],
)
def test_constants(literal, expected):
    assert interpret(constant(literal), [])[0].tolist() == expected


def test_a_splat_is_not_expanded():
    function = constant("dense<1.0> : tensor<1000000x1000000xf32>")
    assert not any(isinstance(operation, Constant) for operation in function.body)


def test_resources():
    blob = '{-# dialect_resources: { builtin: { w.f32: "0x040000000000803F00000040" } } #-}'
    literal = "dense_resource<w.f32> : tensor<2xf32>"
    assert interpret(constant(literal, blob), [])[0].tolist() == [1, 2]
    with pytest.raises(CompileError, match="does not hold the resource"):
        constant(literal)
