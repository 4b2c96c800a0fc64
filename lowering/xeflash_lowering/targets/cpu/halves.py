"""Convert f16 with integer arithmetic, for an x86 without F16C: LLVM would call a library."""

import math
from dataclasses import replace

from ...ir.dtypes import F16, F32, I16, I32
from ...ir.expr import Expr, Op
from ...ir.kernel import Kernel, map_exprs
from ...ir.rewrite import rewriter
from ...ir.scalar import cast, const, op, select

_DROPPED = 13  # bits of an f32's fraction that f16 lacks
_REBIAS = 127 - 15


def convert_halves(kernel: Kernel) -> Kernel:
    def rule(node: Expr) -> Expr | None:
        if not (isinstance(node, Op) and node.name in ("cast", "castu")):
            return None
        (x,) = node.children
        if x.dtype is F16:
            return cast(_widened(x), node.dtype, node.name)
        return _narrowed(cast(x, F32, node.name)) if node.dtype is F16 else None

    return replace(kernel, body=map_exprs(kernel.body, rewriter(rule)))


def _widened(x: Expr) -> Expr:
    bits = cast(cast(x, I16, "bitcast"), I32, "castu")
    moved = op("shl", bits & 0x7FFF, _DROPPED)
    finite = cast(cast(moved, F32, "bitcast") * 2.0**_REBIAS, I32, "bitcast")
    size = select((bits & 0x7C00) < 0x7C00, finite, moved | 0x7F800000)
    return cast(size | op("shl", bits & 0x8000, 16), F32, "bitcast")


def _narrowed(x: Expr) -> Expr:
    size = op("abs", x)
    bits = cast(size, I32, "bitcast")
    to_even = 2 ** (_DROPPED - 1) - 1 + (op("shru", bits, _DROPPED) & 1)
    normal = op("shru", bits - (_REBIAS << 23) + to_even, _DROPPED)
    subnormal = cast(size + 0.5, I32, "bitcast") & 0x7FF  # the sum's last place is 2**-24
    special = select(size <= math.inf, const(0x7C00, I32), 0x7E00)
    result = select(size < 2.0**-14, subnormal, select(size < 2.0**16, normal, special))
    sign = op("shru", cast(x, I32, "bitcast"), 16) & 0x8000
    return cast(cast(result | sign, I16), F16, "bitcast")
