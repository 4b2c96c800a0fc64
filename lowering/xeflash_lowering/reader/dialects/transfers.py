"""Moving vectors to and from tensors and memrefs. A vector is a small tensor."""

from collections.abc import Sequence

from xdsl.ir.affine import AffineMap

from ...errors import CompileError
from ...ir.dtypes import I1, INDEX
from ...ir.expr import ONE, TRUE, Axis, Expr, Tensor, as_index
from ...ir.folds import scan
from ...ir.index import product
from ...ir.program import Window, point_of
from ...ir.reshapes import reshaped
from ...ir.scalar import cast, const, equal, load, select
from ...ir.windows import bounded_load, locate, within
from ..access import assign, reshape, tensor_of
from ..builder import Builder, converts
from ..text.dense import static_shape
from ..text.syntax import Node, Type, Value
from .affine import dimensions_of, projection
from .tensor import indices_into


def vector_shape(declared: Type) -> list[Expr]:
    if declared.kind != "vector":
        raise CompileError(f"expected a vector, not {declared}")
    return [as_index(extent) for extent in static_shape(declared)]


def mask_of(builder: Builder, masks: Sequence[Value], shape: Sequence[Expr]) -> Tensor | None:
    if not masks:
        return None
    (given,) = masks
    if given.type.dtype is not I1:
        raise CompileError(f"a mask must be a vector of i1, not {given.type}")
    mask = tensor_of(builder, given)
    builder.same_shape(mask.shape, shape)
    return mask


class _Transfer:
    """
    Attributes:
        along: The dimension of the memory that each of the vector's runs along; None to broadcast.
        order: The vector's other dimensions in the order of the memory, which is the mask's.
    """

    def __init__(
        self,
        builder: Builder,
        vector: Type,
        base: Value,
        offsets: Sequence[Value],
        masks: Sequence[Value],
    ) -> None:
        self.shape, self.memory = vector_shape(vector), tensor_of(builder, base)
        self.offsets = indices_into(builder, base, offsets)
        rank = len(self.offsets)
        minor = projection(rank, range(max(0, rank - len(self.shape)), rank))
        permutation = builder.node.get("permutation_map", AffineMap, minor)
        self.along = dimensions_of(permutation)
        used = sorted(d for d in self.along if d is not None)
        fits = (permutation.num_dims, len(self.along)) == (rank, len(self.shape))
        if not fits or len(set(used)) != len(used) or vector.dtype is not base.type.dtype:
            raise CompileError(f"cannot move {vector} along {permutation} in {base.type}")
        self.order = [self.along.index(d) for d in used]
        self.mask = mask_of(builder, masks, [self.shape[d] for d in self.order])

    def read(self, at: Sequence[Expr], otherwise: Expr) -> Expr:
        indices = [
            offset + at[self.along.index(d)] if d in self.along else offset
            for d, offset in enumerate(self.offsets)
        ]
        inside = within(indices, self.memory.shape)
        if self.mask:
            inside &= self.mask[tuple(at[d] for d in self.order)]
        element = load(self.memory, indices, inside)
        return (
            element if otherwise is const(0, element.dtype) else select(inside, element, otherwise)
        )

    def write(self, builder: Builder, vector: Tensor) -> Tensor:
        if None in self.along:
            raise CompileError("a write cannot broadcast")
        rank = len(self.offsets)
        sizes = [self.shape[self.along.index(d)] if d in self.along else ONE for d in range(rank)]
        dropped = frozenset(d for d in range(rank) if d not in self.along)
        window = Window(tuple(self.offsets), tuple(sizes), (ONE,) * rank, dropped)

        def element(*at: Expr) -> Expr:
            inside, inner = locate(window, at)
            value = load(vector, [inner[self.order.index(d)] for d in range(len(inner))], inside)
            chosen = load(self.mask, inner, inside) if self.mask else inside
            return select(chosen, value, self.memory[at])

        return builder.define(vector.dtype, self.memory.shape, element)


@converts("vector.transfer_read")
def transfer_read(builder: Builder, node: Node, outer: Sequence[Value] = ()) -> Tensor:
    (base,), offsets, (padding,), masks = node.groups()
    transfer = _Transfer(builder, node.type, base, offsets, [*masks, *outer])
    fill = builder.scalar(padding, node.type.dtype)
    return builder.define(fill.dtype, transfer.shape, lambda *at: transfer.read(at, fill))


@converts("vector.transfer_write")
def transfer_write(builder: Builder, node: Node, outer: Sequence[Value] = ()) -> list[Tensor]:
    (vector,), (base,), offsets, masks = node.groups()
    return _write(builder, vector, base, offsets, [*masks, *outer])


def _write(
    builder: Builder, vector: Value, base: Value, offsets: Sequence[Value], masks: Sequence[Value]
) -> list[Tensor]:
    transfer = _Transfer(builder, vector.type, base, offsets, masks)
    return assign(
        builder, builder.shaped(base), transfer.write(builder, tensor_of(builder, vector))
    )


@converts("vector.load")
def _load(builder: Builder, node: Node) -> Tensor:
    base, *offsets = node.operands
    transfer, zero = _Transfer(builder, node.type, base, offsets, []), const(0, node.type.dtype)
    return builder.define(zero.dtype, transfer.shape, lambda *at: transfer.read(at, zero))


@converts("vector.maskedload")
def _masked_load(builder: Builder, node: Node) -> Tensor:
    base, *offsets, mask, otherwise = node.operands
    transfer = _Transfer(builder, otherwise.type, base, offsets, [mask])
    rest = tensor_of(builder, otherwise)
    return builder.define(rest.dtype, rest.shape, lambda *at: transfer.read(at, rest[at]))


@converts("vector.store")
def _store(builder: Builder, node: Node) -> list[Tensor]:
    vector, base, *offsets = node.operands
    return _write(builder, vector, base, offsets, [])


@converts("vector.maskedstore")
def _masked_store(builder: Builder, node: Node) -> list[Tensor]:
    base, *offsets, mask, vector = node.operands
    return _write(builder, vector, base, offsets, [mask])


class _Indirect:
    """A gather or a scatter. Its indices count elements from the offsets, in row-major order."""

    def __init__(self, builder: Builder, node: Node) -> None:
        self.base, *offsets, indices, mask, values = node.operands
        self.memory, self.values = tensor_of(builder, self.base), tensor_of(builder, values)
        self.indices = tensor_of(builder, indices)
        if self.indices.dtype.is_float or self.values.dtype is not self.memory.dtype:
            raise CompileError(f"{node.name} takes integer indices, and values of the base's type")
        builder.same_shape(self.indices.shape, self.values.shape)
        self.mask = mask_of(builder, [mask], self.values.shape)
        self.flat = reshape(builder, self.memory, [product(self.memory.shape)])
        origin = indices_into(builder, self.base, offsets)
        (self.start,) = reshaped(origin, self.memory.shape, self.flat.shape)

    def lane(self, at: Sequence[Expr]) -> tuple[Expr, Expr]:
        """Its position in the memory, and whether it is active."""
        position = self.start + cast(self.indices[tuple(at)], INDEX)
        return position, self.mask[tuple(at)] if self.mask else TRUE


@converts("vector.gather")
def _gather(builder: Builder, node: Node) -> Tensor:
    access = _Indirect(builder, node)

    def element(*at: Expr) -> Expr:
        position, active = access.lane(at)
        return select(active, bounded_load(access.flat, [position], active), access.values[at])

    return builder.define(access.values.dtype, access.values.shape, element)


@converts("vector.scatter")
def _scatter(builder: Builder, node: Node) -> list[Tensor]:
    access = _Indirect(builder, node)
    lane = Axis("lane", product(access.values.shape))
    at = reshaped(point_of([lane]), [lane.extent], access.values.shape)
    (position, active), value = access.lane(at), access.values[tuple(at)]

    def element(index: Expr) -> Expr:
        hit = active & equal(position, index)
        return scan(lane, "element", access.flat[index], lambda old: select(hit, value, old))

    flat = builder.define(value.dtype, access.flat.shape, element)
    return assign(builder, builder.shaped(access.base), reshape(builder, flat, access.memory.shape))
