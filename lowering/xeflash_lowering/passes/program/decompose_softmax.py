"""Write each named softmax as the four operations that it stands for.

    p = softmax(x) along j
becomes
    m[i]    = max(j) x[i, j]
    e[i, j] = exp(x[i, j] - m[i])      into p's destination
    l[i]    = sum(j) e[i, j]
    p[i, j] = e[i, j] / l[i]           into the same
"""

from collections.abc import Iterable, Iterator

from ...ir.expr import Axis, Expr, Reduce, Tensor
from ...ir.program import Function, Operation, Softmax, define
from ...ir.scalar import op
from ...ir.uses import rewrite_bodies


def decompose_softmax(function: Function) -> Function:
    return rewrite_bodies(function, _decompose_all)


def _decompose_all(body: Iterable[Operation]) -> Iterator[Operation]:
    for operation in body:
        yield from decompose(operation) if isinstance(operation, Softmax) else [operation]


def decompose(softmax: Softmax) -> list[Operation]:
    x, along, where = softmax.source, softmax.dimension, softmax.location

    def row(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return indices[:along] + indices[along + 1 :]

    def over_row(kind: str, tensor: Tensor, indices: tuple[Expr, ...]) -> Expr:
        j = Axis("j", x.shape[along])
        return Reduce(kind, j, tensor[(*indices[:along], j, *indices[along:])])

    maximum, total = (Tensor(name, x.dtype, row(x.shape)) for name in ("max", "sum"))
    exps = Tensor("exp", x.dtype, x.shape)
    return [
        define(maximum, lambda *i: over_row("max", x, i), where),
        define(exps, lambda *i: op("exp", x[i] - maximum[row(i)]), where, softmax.outs),
        define(total, lambda *i: over_row("add", exps, i), where),
        define(softmax.result, lambda *i: exps[i] / total[row(i)], where, exps),
    ]
