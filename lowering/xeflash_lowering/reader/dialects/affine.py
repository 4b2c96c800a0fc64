"""Affine maps, and the operations that apply one."""

from collections.abc import Sequence
from functools import partial, reduce

from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from ...errors import CompileError
from ...ir.expr import ZERO, Expr, as_index
from ...ir.index import ceil_divide, product
from ...ir.scalar import op
from ..builder import Builder, converts
from ..text.syntax import Node, Value


def apply_map(affine_map: AffineMap, operands: Sequence[Expr]) -> list[Expr]:
    """`operands` are the dimensions, then the symbols."""
    count = affine_map.num_dims + affine_map.num_symbols
    if len(operands) != count:
        raise CompileError(f"the map {affine_map} takes {count} indices, not {len(operands)}")

    def value(x: AffineExpr) -> Expr:
        if isinstance(x, AffineConstantExpr):
            return as_index(x.value)
        if isinstance(x, AffineDimExpr):
            return operands[x.position]
        if isinstance(x, AffineSymExpr):
            return operands[affine_map.num_dims + x.position]
        assert isinstance(x, AffineBinaryOpExpr)
        a, b = value(x.lhs), value(x.rhs)
        match x.kind:
            case AffineBinaryOpKind.Add:
                return a + b
            case AffineBinaryOpKind.Mul:
                return a * b
            case AffineBinaryOpKind.Mod:
                return a % b
            case AffineBinaryOpKind.FloorDiv:
                return a // b
        return ceil_divide(a, b)

    return [value(result) for result in affine_map.results]


def dimensions_of(affine_map: AffineMap) -> list[int | None]:
    """For each result, the dimension that it is, or None if it is anything else."""
    return [x.position if isinstance(x, AffineDimExpr) else None for x in affine_map.results]


def projection(rank: int, dimensions: Sequence[int]) -> AffineMap:
    return AffineMap(rank, 0, tuple(map(AffineExpr.dimension, dimensions)))


@converts("affine.apply", "affine.min", "affine.max")
def _apply(builder: Builder, node: Node) -> Expr:
    results = apply_map(node.get("map", AffineMap), builder.index_list(node.operands))
    name = node.name.removeprefix("affine.")
    if not results or (name == "apply" and len(results) > 1):
        raise CompileError(f"the map of {node.name} cannot have {len(results)} results")
    return reduce(partial(op, name), results)


def _place_values(builder: Builder, dynamic: Sequence[Value], count: int) -> list[Expr]:
    """What one step of each of `count` indices adds. A basis may start with an unused bound."""
    basis = builder.mixed(builder.node.items("static_basis", int), dynamic)
    if not count or len(basis) not in (count, count - 1):
        raise CompileError(f"a basis of {len(basis)} sizes does not fit {count} indices")
    return [product(basis[len(basis) - after :]) for after in reversed(range(count))]


@converts("affine.linearize_index")
def _linearize(builder: Builder, node: Node) -> Expr:
    indices, dynamic = node.groups()
    steps = _place_values(builder, dynamic, len(indices))
    pairs = zip(builder.index_list(indices), steps, strict=True)
    return sum((index * step for index, step in pairs), start=ZERO)


@converts("affine.delinearize_index")
def _delinearize(builder: Builder, node: Node) -> list[Expr]:
    given, *dynamic = node.operands
    (rest,), indices = builder.index_list([given]), []
    for step in _place_values(builder, dynamic, len(node.results)):
        indices.append(rest // step)
        rest -= indices[-1] * step
    return indices
