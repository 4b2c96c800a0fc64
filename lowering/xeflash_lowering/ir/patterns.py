"""Shapes of expression that several passes look for or build."""

import math
from collections.abc import Iterable

from . import index
from .dtypes import F32, HALVES, I8, I32, INDEX
from .expr import TRUE, ZERO, Axis, Const, Expr, Fold, Load, Op, Reduce, Size, Tensor, as_index
from .rewrite import Substitution, axes_in, find, rebuild, replace, rewrite, walk
from .scalar import all_of, conjuncts, const, is_const, load, operands, select
from .semantics import WORDS

_UNKNOWN_SIZE = 1024
_NARROWER = {F32: HALVES, I32: (I8,)}


def factors(x: Expr, depth: int = 4) -> list[Expr]:
    """Only so deep: repeated squaring has exponentially many."""
    parts = operands(x, "mul") if depth else ()
    return [factor for part in parts for factor in factors(part, depth - 1)] or [x]


def multiplied(parts: Iterable[Expr], like: Expr) -> Expr:
    product: Expr = math.prod(parts, start=const(1, like.dtype))
    return product


def matrix_operands(term: Expr, columns: Axis) -> tuple[Expr, Expr]:
    """A product as its left operand, and its right one: the factors that vary with `columns`."""
    parts = factors(term)
    left = multiplied((x for x in parts if columns not in x.varies), term)
    return left, multiplied((x for x in parts if columns in x.varies), term)


def narrow(x: Expr) -> Expr:
    """The f16 or bf16 that an f32 was widened from, or the i8 that an i32 was, or else `x`."""
    widened = operands(x, "cast", "castu")
    return widened[0] if widened and widened[0].dtype in _NARROWER.get(x.dtype, ()) else x


def sums_bytes(x: Expr) -> bool:
    """Whether `x` sums the products of two 8-bit integers, in i32."""
    parts = operands(x.body, "mul") if isinstance(x, Reduce) and x.kind == "add" else ()
    return x.dtype is I32 and [narrow(part).dtype for part in parts] == [I8, I8]


def unrounded(x: Expr) -> Expr | None:
    """`y`, if `x` is the f32 `y` rounded to 16 bits and widened again."""
    rounded = x.dtype is F32 and narrow(x) is not x and operands(narrow(x), "cast")
    return rounded[0] if rounded and rounded[0].dtype is F32 else None


def tensors_read(*roots: Expr) -> list[Tensor]:
    return list(dict.fromkeys(each.tensor for each in find(Load, *roots)))


def is_float_sum(x: Expr) -> bool:
    return isinstance(x, Reduce) and x.kind == "add" and x.dtype.is_float


def is_contraction(x: Expr) -> bool:
    """Whether `x` sums a product in which one factor has an axis that another lacks."""
    if not (isinstance(x, Reduce) and x.kind == "add"):
        return False
    body = x.body
    while widened := operands(body, "cast"):
        (body,) = widened
    along = [part for part in factors(body) if x.axis in part.varies]
    return len({frozenset(axes_in(part.varies)) for part in along}) > 1


def guard(x: Expr, condition: Expr, axis: Axis | None = None) -> Expr:
    """`x`, safe to evaluate where `condition` is false: its loads (along `axis`) are masked."""

    def mask(node: Expr) -> Expr | None:
        if not (isinstance(node, Load) and node.tensor.space == "global"):
            return None
        if axis is None or axis in node.varies:
            return load(node.tensor, node.indices, node.mask & condition)
        return None

    return x if condition is TRUE else rewrite(x, mask)


def zero_unless(condition: Expr, x: Expr) -> Expr:
    """`select(condition, x, 0)`, in the form that keeps 16-bit data narrow and loads whole."""
    if x.dtype.is_float and (converted := operands(x, "cast")) and converted[0].dtype is not INDEX:
        return rebuild(x, [zero_unless(condition, converted[0])])
    if narrow(x) is not x:
        return rebuild(x, [zero_unless(condition, narrow(x))])
    if (choice := operands(x, "select")) and is_const(choice[2], 0):
        return select(all_of(conjuncts(choice[0]) + conjuncts(condition)), choice[1], 0)
    if isinstance(x, Load) and x.tensor.space == "global":
        return load(x.tensor, x.indices, all_of(conjuncts(x.mask) + conjuncts(condition)))
    if (source := converted_byte(x)) is not None:
        return replace(x, {source: zero_unless(condition, source)})
    return select(condition, x, 0)


def converted_byte(x: Expr) -> Load | None:
    """The one byte in memory that `x` is made from, if a zero there makes `x` zero."""
    match _leaves(x):
        case [Load(tensor=Tensor(space="global")) as source] if source.dtype.bits == 8:
            return source if is_const(replace(x, {source: const(0, source.dtype)}), 0) else None
    return None


class Chunks:
    """An axis cut into pieces of `size`: `axis = size*outer + inner`, where `inside` holds."""

    def __init__(self, axis: Axis, size: int, whole: bool = False) -> None:
        """`whole` says that one piece is known to be enough."""
        self.outer = Axis(f"{axis.name}_tile", 1 if whole else index.ceil_divide(axis.extent, size))
        self.inner = Axis(axis.name, size)
        self.single = index.static(self.outer.extent) == 1
        self.position = self.inner if self.single else self.outer * size + self.inner
        self.inside = self.position < axis.extent
        self._substitute = Substitution({axis: self.position})

    def __call__(self, x: Expr) -> Expr:
        """`x` in terms of the new axes, with no load beyond the old extent."""
        return guard(self._substitute(x), self.inside, self.inner)


def loop_limits(*roots: Expr) -> list[Expr]:
    """The bounds of every loop. Whatever they vary with cannot vary within a tile."""
    limits: list[Expr] = []
    for node in walk(*roots):
        if isinstance(node, Fold):
            limits += [node.start, node.stop]
        elif isinstance(node, Reduce):
            limits.append(node.axis.extent)
    return limits


def typical(size: Expr) -> int:
    """A likely value of an extent, to choose a schedule by."""
    likely = {axis: ZERO for axis in axes_in(size.free)} | {
        each: as_index(each.typical or _UNKNOWN_SIZE)
        for each in size.free
        if isinstance(each, Size)
    }
    value = index.static(Substitution(likely)(size))
    return _UNKNOWN_SIZE if value is None else value


def is_exp(x: Expr) -> bool:
    return isinstance(x, Op) and x.name in ("exp", "exp2")


def sources_of(word: Expr) -> tuple[Load, ...]:
    """The load that each part of a word is made from, if all are made in the same way."""
    parts = operands(word, *WORDS)
    found = [_leaves(part) for part in parts]
    loads = [x for each in found for x in each if isinstance(x, Load) and len(each) == 1]
    if len(loads) < len(parts) or len({load.tensor for load in loads}) != 1:
        return ()
    pairs = zip(parts, loads, strict=True)
    alike = all(replace(part, {load: loads[0]}) is parts[0] for part, load in pairs)
    return tuple(loads) if alike else ()


def side_by_side(word: Expr) -> Load | None:
    """The first of a word's sources, if they are neighbours in their tensor's last dimension."""
    if not (loads := sources_of(word)) or not loads[0].indices:
        return None
    *leading, last = loads[0].indices
    follow = all(load.indices == (*leading, last + n) for n, load in enumerate(loads))
    return loads[0] if follow else None


def _leaves(x: Expr) -> list[Expr]:
    return [n for n in walk(x, into=lambda n: isinstance(n, Op)) if not isinstance(n, Op | Const)]
