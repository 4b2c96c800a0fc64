"""Walking and rewriting expressions. Shared subexpressions are visited once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from . import index, scalar
from .expr import (
    ONE,
    ZERO,
    Axis,
    Carried,
    Expr,
    Fold,
    Load,
    Op,
    Reduce,
    Result,
    Size,
    Slot,
    Symbol,
)
from .interning import remembered
from .semantics import CONVERSIONS, PACKED

Node = TypeVar("Node", bound=Expr)
Key = TypeVar("Key", bound=Symbol)
Rule = Callable[[Expr], Expr | None]


def walk(*roots: Expr, into: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Every node, operands before their users. It does not go below a node that fails `into`."""
    return iter(_nodes(roots)) if into is None else _unseen(roots, {}, into)


@remembered
def _nodes(roots: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return tuple(_unseen(roots, {}))


def _unseen(
    roots: Iterable[Expr], seen: dict[Expr, Expr], into: Callable[[Expr], bool] | None = None
) -> Iterator[Expr]:
    """As `walk`, but skips the nodes in `seen`, and what lies below them.

    A caller may record a node's replacement in `seen`. Any other node is recorded as itself.
    """
    pending = iter(roots)
    users: list[tuple[Expr, Iterator[Expr]]] = []
    while True:
        for node in pending:
            if node not in seen:
                if node.children and (into is None or into(node)):
                    users.append((node, pending))
                    pending = iter(node.children)
                    break
                yield node
                if node not in seen:
                    seen[node] = node
        else:
            if not users:
                return
            node, pending = users.pop()
            yield node
            if node not in seen:
                seen[node] = node


def find(kind: type[Node], *roots: Expr) -> list[Node]:
    return list(_of_kind(kind, roots))


@remembered
def _of_kind(kind: type[Node], roots: tuple[Expr, ...]) -> list[Node]:
    return [node for node in _nodes(roots) if isinstance(node, kind)]


def axes_in(symbols: Iterable[Symbol]) -> list[Axis]:
    """The axes among `symbols`, oldest first."""
    return sorted((s for s in symbols if isinstance(s, Axis)), key=lambda axis: axis.serial)


def rebuild(node: Expr, children: Sequence[Expr], bound: Axis | None = None) -> Expr:
    """`node` with other operands, and with `bound` as the axis that it binds; simplified."""
    if bound is None and tuple(children) == node.children:
        return node
    match node:
        case Op() if node.name in CONVERSIONS:
            return scalar.cast(children[0], node.dtype, node.name)
        case Op() if node.name in PACKED:
            return Op(node.name, children, node.dtype)
        case Op():
            return scalar.op(node.name, *children)
        case Load():
            return scalar.load(node.tensor, children[:-1], children[-1])
        case Reduce():
            return scalar.reduction(node.kind, node.axis if bound is None else bound, children[0])
        case Fold():
            (start, stop, needed, *state), count = children, len(node.carried)
            parts = state[:count], state[count : 2 * count], state[2 * count :]
            return Fold(node.counter if bound is None else bound, *parts, start, stop, needed)
    assert isinstance(node, Result) and isinstance(children[0], Fold)
    return Result(children[0], node.position)


def _with_operands(node: Expr, done: dict[Expr, Expr]) -> Expr:
    for child in node.children:
        if done[child] is not child:
            return rebuild(node, [done[each] for each in node.children])
    return node


def rewriter(rule: Rule) -> Callable[[Expr], Expr]:
    """Applies `rule` from the leaves up. A rule returns None to leave a node as it is."""
    done: dict[Expr, Expr] = {}

    def apply(root: Expr) -> Expr:
        for node in () if root in done else _unseen((root,), done):
            if node not in done:  # A rule may have applied itself to it.
                new = _with_operands(node, done) if node.children else node
                changed = rule(new)
                done[node] = new if changed is None else changed
        return done[root]

    return apply


def rewrite(root: Expr, rule: Rule) -> Expr:
    return rewriter(rule)(root)


def replacer(replacements: Mapping[Node, Expr]) -> Callable[[Expr], Expr]:
    """Replaces whole subexpressions, outermost first. For axes, use `Substitution`."""
    done: dict[Expr, Expr] = dict(replacements.items())

    def apply(root: Expr) -> Expr:
        for node in _unseen((root,), done):
            done[node] = _with_operands(node, done)
        return done[root]

    return apply


def replace(root: Expr, replacements: Mapping[Node, Expr]) -> Expr:
    return replacer(replacements)(root)


class Substitution:
    """Puts expressions in the place of free axes, sizes and carried values, without capture."""

    def __init__(self, values: Mapping[Key, Expr]) -> None:
        self.values: dict[Symbol, Expr] = {k: v for k, v in values.items() if k is not v}
        self.symbols = frozenset(self.values)
        self.done: dict[Expr, Expr] = {}
        self.inner: dict[tuple[Symbol, ...], tuple[Axis, Substitution]] = {}

    def __call__(self, node: Expr) -> Expr:
        if node.free.isdisjoint(self.symbols):
            return node
        if node not in self.done:
            self.done[node] = self._apply(node)
        return self.done[node]

    def _apply(self, node: Expr) -> Expr:
        match node:
            case Op() if node.terms is not None:
                return index.map_atoms(node, self)
            case Axis() | Size():
                return self.values[node]
            case Carried() if node.slot in self.values:
                return self.values[node.slot]
            case Carried():
                spread = (self.values[s].varies if s in self.values else {s} for s in node.over)
                return Carried(node.slot, frozenset().union(*spread))
            case Reduce():
                axis, inside = self._enter(node.axis)
                return rebuild(node, [inside(node.body)], axis)
            case Fold():
                counter, inside = self._enter(node.counter, *(c.slot for c in node.carried))
                children = [self(node.start), self(node.stop), inside(node.needed)]
                children += [*map(inside, node.carried), *map(self, node.inits)]
                return rebuild(node, [*children, *map(inside, node.updates)], counter)
        return rebuild(node, [self(child) for child in node.children])

    def _enter(self, axis: Axis, *slots: Slot) -> tuple[Axis, "Substitution"]:
        """The axis to bind in place of `axis`, and the substitution to use under it."""
        key: tuple[Symbol, ...] = (axis, *slots)
        if key not in self.inner:
            values = {symbol: value for symbol, value in self.values.items() if symbol not in key}
            extent, bound = self(axis.extent), axis
            # A carried value is meant to be read at the axes that are in scope where it stands.
            movable = (value for symbol, value in values.items() if not isinstance(symbol, Slot))
            if extent is not axis.extent or any(axis in value.free for value in movable):
                bound = Axis(axis.name, extent)
                values[axis] = ZERO if extent is ONE else bound
            self.inner[key] = bound, self if values == self.values else Substitution(values)
        return self.inner[key]


def substitute(node: Expr, values: Mapping[Key, Expr]) -> Expr:
    return Substitution(values)(node)
