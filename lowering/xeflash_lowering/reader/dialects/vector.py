"""Computing with vectors."""

from collections.abc import Callable, Sequence

from xdsl.ir.affine import AffineMap

from ...errors import CompileError
from ...ir.dtypes import I1, INDEX
from ...ir.expr import ONE, ZERO, Expr, Tensor, as_index
from ...ir.program import Window
from ...ir.scalar import all_of, identity, select
from ..access import extract, insert, tensor_of, value_of
from ..builder import Builder, Meaning, converts
from ..text.syntax import Node, Value
from .constants import splat
from .linalg import identity_map, permutation, without
from .scalars import Formula, formula_for, signed
from .shapes import reshaped
from .structured import loop_nest
from .transfers import mask_of, transfer_read, transfer_write, vector_shape

# Each combining kind on floats and on integers, and the reduction whose identity it has.
_KINDS = {
    "add": ("arith.addf", "arith.addi", "add"),
    "mul": ("arith.mulf", "arith.muli", "mul"),
    "maximumf": ("arith.maximumf", "", "max"),
    "minimumf": ("arith.minimumf", "", "min"),
    "maxnumf": ("arith.maxnumf", "", "maxnum"),
    "minnumf": ("arith.minnumf", "", "minnum"),
    "maxsi": ("", "arith.maxsi", "max"),
    "minsi": ("", "arith.minsi", "min"),
    "maxui": ("", "arith.maxui", "or"),
    "minui": ("", "arith.minui", "and"),
    "and": ("", "arith.andi", "and"),
    "or": ("", "arith.ori", "or"),
    "xor": ("", "arith.xori", "xor"),
}


def _kind(node: Node) -> tuple[Formula, Expr]:
    """How the operation combines two values, and the value that changes nothing."""
    name, dtype = node.get("kind", str, "add"), node.type.dtype
    on_floats, on_integers, like = _KINDS.get(name, ("", "", ""))
    combine = formula_for(on_floats, on_integers, dtype)
    if combine is None:
        raise CompileError(f"cannot combine {dtype} with `{name}`")
    return combine, identity(like, dtype)


def _accumulate(
    builder: Builder,
    factors: Sequence[Value],
    accumulator: Sequence[Value],
    maps: Sequence[AffineMap],
    masks: Sequence[Value],
) -> Expr | Tensor:
    """Combines the product of `factors` into the accumulator, if there is one."""
    node = builder.node
    combine, neutral = _kind(node)
    init = value_of(builder, builder.meanings[accumulator[0]]) if accumulator else neutral
    if init.dtype is not neutral.dtype:
        raise CompileError(f"the accumulator of {node.name} must be {node.type}")
    inputs = [tensor_of(builder, value) for value in factors]
    if masks and (mask := mask_of(builder, masks, vector_shape(masks[0].type))):
        inputs.append(mask)
        maps = [*maps[:-1], identity_map(masks[0]), maps[-1]]

    def body(elements: list[Expr]) -> list[Expr]:
        term, *others = (signed(x, init.dtype) for x in elements[: len(factors)])
        for other in others:
            term *= other
        return [combine(elements[-1], select(elements[-2], term, neutral) if masks else term)]

    names = [*(value.name for value in (*factors, *masks)), "the accumulator"]
    (result,) = loop_nest(builder, inputs, [builder.as_tensor(init)], maps, body, names)
    return result if isinstance(init, Tensor) else result[()]


@converts("vector.contract")
def _contract(builder: Builder, node: Node, masks: Sequence[Value] = ()) -> Expr | Tensor:
    left, right, accumulator = node.operands
    maps = node.items("indexing_maps", AffineMap)
    node.optional("iterator_types")  # the maps imply them
    return _accumulate(builder, [left, right], [accumulator], maps, masks)


@converts("vector.multi_reduction", "vector.reduction")
def _reduce(builder: Builder, node: Node, masks: Sequence[Value] = ()) -> Expr | Tensor:
    source, *accumulator = node.operands
    kept = without(len(source.type.shape), node.items("reduction_dims", int, [0]))
    return _accumulate(builder, [source], accumulator, [identity_map(source), kept], masks)


_MASKABLE: dict[str, Callable[[Builder, Node, Sequence[Value]], Meaning | Sequence[Meaning]]] = {
    "vector.transfer_read": transfer_read,
    "vector.transfer_write": transfer_write,
    "vector.contract": _contract,
    "vector.multi_reduction": _reduce,
    "vector.reduction": _reduce,
}


@converts("vector.mask")
def _mask(builder: Builder, node: Node) -> Meaning | Sequence[Meaning]:
    (block,) = node.regions
    (masked,) = (each for each in block.nodes if each.name != "vector.yield")
    if masked.name not in _MASKABLE or len(node.operands) != 1:
        raise CompileError(f"vector.mask takes one mask, and one of {', '.join(_MASKABLE)}")
    with builder.at(masked):
        return _MASKABLE[masked.name](builder, masked, node.operands)


@converts("vector.broadcast", "vector.splat")
def _broadcast(builder: Builder, node: Node) -> Tensor:
    (given,), shape = node.operands, vector_shape(node.type)
    source = value_of(builder, builder.meanings[given])
    if isinstance(source, Expr):
        return splat(builder, source, shape)
    new = len(shape) - len(source.shape)
    if new < 0 or any(n not in (ONE, m) for n, m in zip(source.shape, shape[new:], strict=True)):
        raise CompileError(f"cannot broadcast {given.type} to {node.type}")

    def element(*at: Expr) -> Expr:
        pairs = zip(source.shape, at[new:], strict=True)
        return source[tuple(ZERO if extent is ONE else index for extent, index in pairs)]

    return builder.define(source.dtype, shape, element)


@converts("vector.transpose")
def _transpose(builder: Builder, node: Node) -> Tensor:
    (given,), order = node.operands, node.items("permutation", int)
    source = tensor_of(builder, given)
    permutation(order, len(source.shape))
    return builder.define(
        source.dtype,
        [source.shape[d] for d in order],
        lambda *at: source[tuple(at[order.index(d)] for d in range(len(order)))],
    )


@converts("vector.shape_cast")
def _shape_cast(builder: Builder, node: Node) -> Meaning:
    (source,) = node.operands
    return reshaped(builder, tensor_of(builder, source), vector_shape(node.type))


@converts("vector.step")
def _step(builder: Builder, node: Node) -> Tensor:
    (length,) = vector_shape(node.type)
    return builder.define(INDEX, [length], lambda index: index)


@converts("vector.create_mask", "vector.constant_mask")
def _create_mask(builder: Builder, node: Node) -> Tensor:
    ends = builder.index_list(node.operands) or map(as_index, node.items("mask_dim_sizes", int))
    return builder.define(
        I1,
        vector_shape(node.type),  # of rank 0 too, which has an end as a single element would
        lambda *at: all_of(index < end for index, end in zip(at or [ZERO], ends, strict=True)),
    )


def _part(builder: Builder, node: Node, whole: Tensor, positions: Sequence[Value]) -> Window:
    """The leading dimensions are picked, and the others stay whole."""
    picked = builder.mixed(node.items("static_position", int), positions)
    rank, count = len(whole.shape), len(picked)
    offsets, sizes = (*picked, *[ZERO] * (rank - count)), (*[ONE] * count, *whole.shape[count:])
    return Window(offsets, sizes, (ONE,) * rank, frozenset(range(count)))


@converts("vector.extract")
def _extract(builder: Builder, node: Node) -> Expr | Tensor:
    given, *positions = node.operands
    source = tensor_of(builder, given)
    part = extract(builder, source, _part(builder, node, source, positions))
    return part[()] if node.type.kind == "scalar" and not part.shape else part


@converts("vector.insert")
def _insert(builder: Builder, node: Node) -> Tensor:
    given, into, *positions = node.operands
    part = builder.as_tensor(value_of(builder, builder.meanings[given]))
    whole = tensor_of(builder, into)
    return insert(builder, part, whole, _part(builder, node, whole, positions))


def _strided(node: Node, whole: Tensor, sizes: Sequence[Expr], dropped: int = 0) -> Window:
    if set(node.items("strides", int)) - {1}:
        raise CompileError(f"the strides of {node.name} must be 1")
    offsets, rank = [*map(as_index, node.items("offsets", int))], len(whole.shape)
    offsets += [ZERO] * (rank - len(offsets))
    return Window(
        tuple(offsets), (*[ONE] * dropped, *sizes), (ONE,) * rank, frozenset(range(dropped))
    )


@converts("vector.extract_strided_slice")
def _extract_strided(builder: Builder, node: Node) -> Tensor:
    (given,), sizes = node.operands, [*map(as_index, node.items("sizes", int))]
    source = tensor_of(builder, given)
    return extract(builder, source, _strided(node, source, [*sizes, *source.shape[len(sizes) :]]))


@converts("vector.insert_strided_slice")
def _insert_strided(builder: Builder, node: Node) -> Tensor:
    part, whole = (tensor_of(builder, value) for value in node.operands)
    window = _strided(node, whole, part.shape, len(whole.shape) - len(part.shape))
    return insert(builder, part, whole, window)
