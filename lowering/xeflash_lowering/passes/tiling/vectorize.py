"""Turn a tiled kernel's expressions into statements on whole tiles.

    o[i, d] = fold(t) acc + sum(j) exp2(s[i, j]) * v[64*t + j, d]
becomes
    for t, carrying acc[i, d]:
        p[i, j]   = exp2(s[i, j])
        w[j, d]   = v[64*t + j, d]
        next[i, d] = acc[i, d] + sum(j) p[i, j] * w[j, d]

A value gets a name if it is a load, a reduction, an operand of a contraction, or used twice. It is
computed outside every loop that it does not depend on.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...ir.affine import steps_where
from ...ir.dtypes import I8, I16, INDEX
from ...ir.expr import ONE, ZERO, Axis, Expr, Fold, Load, Op, Reduce, Result, Symbol
from ...ir.kernel import Carry, For, Kernel, Span, Statement, Write, let, new_tile
from ...ir.patterns import narrow
from ...ir.program import Compute, Store
from ...ir.rewrite import rebuild, walk
from ...ir.scalar import all_of, conjuncts, op, operands


def vectorize(compute: Compute, name: str, reload: bool = False) -> Kernel:
    """With `reload`, a loop computes its invariant tiles in each step, to spare registers."""
    tiling = compute.tiling
    assert tiling is not None
    builder = _Builder(compute, tiling.rows, reload)
    inside = {tiling.rows, tiling.columns, *tiling.serial}
    context = _Context(tuple(a for a in (tiling.rows, tiling.columns) if a is not None))

    def write(store: Store) -> Write:
        spans = frozenset().union(*(each.varies for each in store.indices))
        axes = tuple(axis for axis in context.tiled if axis in spans)
        return Write(axes, store.map(lambda x: builder.value(x, context)))

    def block(stores: Sequence[Store], serial: tuple[Axis, ...]) -> tuple[Statement, ...]:
        scope = builder.scopes[-1]
        looped = [s for s in stores if any(set(serial) & x.varies for x in s.indices)]
        if looped:
            builder.scopes.append(_Scope({serial[0]}))
            body = block(looped, serial[1:])
            builder.scopes.pop()
            scope.body.append(For(serial[0], ZERO, serial[0].extent, body))
        for store in stores:
            if store not in looped:
                scope.body.append(write(store))
        return tuple(scope.body)

    grid = tuple(axis for axis in compute.axes if axis not in inside)
    return Kernel(name, grid, block(compute.stores, tiling.serial), tiling.rows)


@dataclass(frozen=True)
class _Context:
    """The tile axes in scope, outermost first, and the axis summed over if in a right operand.

    A right operand lies across the lanes the other way, so it shares no tile along that axis.
    """

    tiled: tuple[Axis, ...]
    across: Axis | None = None

    def within(self, axis: Axis, across: Axis | None) -> "_Context":
        return _Context((*(each for each in self.tiled if each is not axis), axis), across)


@dataclass
class _Scope:
    binds: set[Symbol]
    conditional: bool = False
    body: list[Statement] = field(default_factory=list)
    values: dict[tuple[Expr, Axis | None], Expr] = field(default_factory=dict)
    results: dict[tuple[Fold, Axis | None], list[Expr]] = field(default_factory=dict)


class _Builder:
    def __init__(self, compute: Compute, rows: Axis | None, reload: bool) -> None:
        self.rows, self.reload = rows, reload
        self.scopes = [_Scope(set())]
        self.uses = Counter(compute.exprs)
        for node in walk(*compute.exprs):
            self.uses.update(node.children)

    def value(self, node: Expr, context: _Context) -> Expr:
        """`node` in terms of named tiles, whose statements are added where they belong."""
        key = node, context.across if context.across in node.varies else None
        for scope in reversed(self.scopes):
            if key in scope.values:
                return scope.values[key]
        if not node.children:
            return node
        depth = self._depth(node, context)
        self.scopes, deeper = self.scopes[: depth + 1], self.scopes[depth + 1 :]
        value = self._compute(node, _Context(context.tiled, key[1]))
        # The bits of a right operand that is being converted, as fp8 is, stay in registers.
        converts = key[1] is not None and node.dtype in (I8, I16)
        if (deeper or (self.uses[node] > 1 and not converts)) and _worth_naming(node):
            value = self._name(value, context, "value")
        self.scopes[-1].values[key] = value
        self.scopes += deeper
        return value

    def _depth(self, node: Expr, context: _Context) -> int:
        """The scope around the outermost loop that `node` is invariant in, or the innermost."""
        depth = len(self.scopes) - 1
        if self.reload and len(self._axes(node, context)) == 2 and not isinstance(node, Result):
            return depth
        for at in range(depth, 0, -1):
            if not self.scopes[at].binds.isdisjoint(node.free):
                break
            depth = depth if self.scopes[at].conditional else at - 1
        return depth

    def _compute(self, node: Expr, context: _Context) -> Expr:
        match node:
            case Result():
                return self._loop(node.fold, context)[node.position]
            case Op(name="add", children=(first, second)):
                for start, product in ((first, second), (second, first)):
                    alike = self._axes(start, context) in ((), self._axes(product, context))
                    if alike and self._contracts(product, context) and self.uses[product] == 1:
                        total = self.value(start, context) + self._product(product, context)
                        return self._name(total, context, "product")
            case Reduce() if self._contracts(node, context):
                return self._name(self._product(node, context), context, "product")
            case Reduce():
                body = self.value(node.body, context.within(node.axis, context.across))
                return self._name(Reduce(node.kind, node.axis, body), context, node.kind)
        new = rebuild(node, [self._operand(child, node, context) for child in node.children])
        return self._name(new, context, node.tensor.name) if isinstance(node, Load) else new

    def _operand(self, child: Expr, user: Expr, context: _Context) -> Expr:
        value = self.value(child, context)
        spread = len(self._axes(child, context)) < len(self._axes(user, context))
        if spread and value.children and _worth_naming(child):  # computed once, not for every copy
            value = self._name(value, context, "value")
            self.scopes[-1].values[
                child, context.across if context.across in child.varies else None
            ] = value
        return value

    def _contracts(self, node: Expr, context: _Context) -> bool:
        """Tiling has left no other reduction that spans columns."""
        return isinstance(node, Reduce) and bool(set(self._axes(node, context)) - {self.rows})

    def _product(self, node: Expr, context: _Context) -> Expr:
        assert isinstance(node, Reduce)
        tiles = []
        for operand, across in zip(operands(node.body, "mul"), (None, node.axis), strict=True):
            inner = context.within(node.axis, across)
            depth = self._depth(operand, inner)
            self.scopes, deeper = self.scopes[: depth + 1], self.scopes[depth + 1 :]
            tile = self._name(self.value(narrow(operand), inner), inner, "operand")
            self.scopes[-1].values[narrow(operand), across] = tile
            self.scopes += deeper
            tiles.append(tile if narrow(operand) is operand else rebuild(operand, [tile]))
        return Reduce("add", node.axis, op("mul", *tiles))

    def _loop(self, loop: Fold, context: _Context) -> list[Expr]:
        key = loop, context.across if context.across in loop.varies else None
        for scope in reversed(self.scopes):
            if key in scope.results:
                return scope.results[key]
        start, stop = self.value(loop.start, context), self.value(loop.stop, context)
        inits = [self.value(init, context) for init in loop.inits]
        scope = _Scope({loop.counter, *(c.slot for c in loop.carried)}, loop.counter.extent is ONE)
        shapes = [self._axes(carried, context) for carried in loop.carried]
        tiles = [
            new_tile(c.slot.name, c.dtype, axes)
            for c, axes in zip(loop.carried, shapes, strict=True)
        ]
        for carried, tile, axes in zip(loop.carried, tiles, shapes, strict=True):
            scope.values[carried, None] = scope.values[carried, context.across] = tile[axes]
        self.scopes.append(scope)
        updates = [self.value(update, context) for update in loop.updates]
        span = self._span(loop.needed, context)
        self.scopes.pop()

        carries = tuple(
            Carry(tile, axes, init, update, replace(tile), role=carried.slot.role)
            for carried, tile, axes, init, update in zip(
                loop.carried, tiles, shapes, inits, updates, strict=True
            )
        )
        self.scopes[-1].body.append(
            For(loop.counter, start, stop, tuple(scope.body), carries, span)
        )
        self.scopes[-1].results[key] = [carry.result[carry.axes] for carry in carries]
        return self.scopes[-1].results[key]

    def _span(self, needed: Expr, context: _Context) -> Span | None:
        if not isinstance(needed, Reduce):
            return None
        axis, inside = needed.axis, context.within(needed.axis, None)
        limits = [self.value(each, inside) for each in conjuncts(needed.body)]
        _, count = steps_where(limits, context.tiled, axis, ZERO, axis.extent, everywhere=False)
        return Span(axis, count, all_of(x for x in limits if self.rows in x.varies))

    def _axes(self, node: Expr, context: _Context) -> tuple[Axis, ...]:
        """The tile axes of `node`: the rows first, and a right operand's summed axis."""
        axes = [axis for axis in context.tiled if axis in node.varies]
        return tuple(sorted(axes, key=lambda a: a is not self.rows and a is not context.across))

    def _name(self, value: Expr, context: _Context, name: str) -> Expr:
        if isinstance(value, Load) and value.tensor.space == "tile":
            return value
        statement = let(name, self._axes(value, context), value)
        self.scopes[-1].body.append(statement)
        return statement.ref


def _worth_naming(node: Expr) -> bool:
    """Index arithmetic and widening are cheaper to repeat, and later passes want to see them."""
    if node.dtype is INDEX or narrow(node) is not node:
        return False
    return node.dtype.is_float or not all(
        child.dtype is INDEX or (child.dtype is node.dtype and not _worth_naming(child))
        for child in node.children
    )
