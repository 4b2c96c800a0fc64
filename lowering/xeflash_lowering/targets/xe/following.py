"""Let a softmax's reference follow each step's largest score, where the weights are bytes.

    new = max(old, top)
    o = o * exp2(old - new) + exp2(top - new) / 255 * product
becomes
    new = max(top, old + log2(total) - 40)
    o = fma(o, exp2(old - new), product)

with the weights taken relative to `new`, and the sums divided by 255 after the loop. The reference
may now fall, but only so far that the total stays below 2**40. A step that lies lower still is too
small to change the sums.
"""

from dataclasses import replace

from ...ir.dtypes import F32, I32
from ...ir.expr import ONE, Const, Expr, Op
from ...ir.kernel import For, Kernel, Let, Statement, map_exprs, rewrite_kernel, statements
from ...ir.rewrite import replace as replace_in
from ...ir.rewrite import replacer, rewriter
from ...ir.scalar import cast, const, op, operands

_LARGEST_EXPONENT = 40


def follow_steps(kernel: Kernel) -> Kernel:
    def rule(loop: Statement) -> list[Statement] | None:
        if not isinstance(loop, For) or all(c.role != "reference" for c in loop.carries):
            return None
        return _following(loop) if loop.counter.extent is not ONE else None

    return rewrite_kernel(kernel, rule)


def _following(loop: For) -> list[Statement] | None:
    lets: dict[Expr, Let] = {x.ref: x for x in statements(loop.body) if isinstance(x, Let)}
    total = next(c for c in loop.carries if c.role == "sum")
    for size in lets.values():
        match size.value:
            case Op(
                name="mul",
                children=(
                    Op(name="exp2fast", children=(Op(name="mul", children=(gap, scale)),)),
                    Const() as level,
                ),
            ) if len(sides := operands(gap, "sub")) == 2 and all(x in lets for x in sides):
                top, raised = (lets[x] for x in sides)
                break
    else:
        return None
    old = raised.value.children[0]
    biased = cast(op("shr", cast(total.tile[total.axes], I32, "bitcast"), 23) & 0xFF, F32)
    lowest = old + (biased - (126 + _LARGEST_EXPONENT)) * (1 / scale)
    values: dict[Expr, Expr] = {
        top.value: raised.ref,
        raised.value: op("maxany", top.value, lowest),
    }

    def changed(node: Expr) -> Expr | None:
        match node:
            case Op(name="add", children=(Op(name="mul", children=scaled), step)) if (
                size.ref in operands(step, "mul")
            ):
                return op("fma", *scaled, replace_in(step, {size.ref: const(1, F32)}))
        return None

    sums = {c: replace(c, result=replace(c.result)) for c in loop.carries if c.role == "sum"}
    loop = replace(loop, carries=tuple(sums.get(c, c) for c in loop.carries))
    after = (Let(c.result, c.axes, new.result[c.axes] * level) for c, new in sums.items())
    fused, followed = rewriter(changed), replacer(values)
    return [*map_exprs([loop], lambda x: fused(followed(x))), *after]
