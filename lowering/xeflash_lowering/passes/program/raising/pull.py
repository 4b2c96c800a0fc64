"""Evaluates the tensors of a loop nest at symbolic indices."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce

from ....errors import CompileError
from ....ir import folds
from ....ir.dtypes import I1
from ....ir.expr import ONE, TRUE, ZERO, Axis, Carried, Expr, Load, Reduce, Slot, Tensor, as_index
from ....ir.index import nonnegative, static
from ....ir.patterns import zero_unless
from ....ir.program import (
    Compute,
    Insert,
    Loop,
    Operation,
    Reshape,
    Slice,
    Softmax,
    axes_for,
    point_of,
)
from ....ir.rewrite import substitute
from ....ir.scalar import all_of, load, op, operands, select
from ....ir.windows import overlay, within
from ..decompose_softmax import decompose
from ..fold_views import element
from .loads import bound_axes, deep_rewriter, load_rewriter, loads_in
from .owners import Writes, owner, writes

_VOTER_LIMIT = 64
_SLOT_LIMIT = _VOTER_LIMIT + 16


class NotPointwise(CompileError):
    """A step reads elements of a carried tensor that no fold could hold."""


@dataclass(frozen=True)
class Formula:
    """`value` as a function of `axes`."""

    axes: tuple[Expr, ...]
    value: Expr

    def at(self, indices: Sequence[Expr]) -> Expr:
        pairs = zip(self.axes, indices, strict=True)
        return substitute(self.value, {a: index for a, index in pairs if isinstance(a, Axis)})


def any_point(tensor: Tensor) -> tuple[Expr, ...]:
    return point_of(axes_for(tensor.shape))


class Region:
    """Expands loads of the tensors that some operations define into loads of other tensors.

    Where a mask or a select discards a value, the result may load out of bounds.
    """

    def __init__(self, body: Iterable[Operation]) -> None:
        self.formulas: dict[Tensor, Formula] = {}
        self.loops: list[_Recurrence] = []
        for operation in body:
            self.add(operation)

    def add(self, operation: Operation) -> None:
        match operation:
            case Loop():
                self.loops.append(_Recurrence(_outermost(operation)))
            case Softmax():
                for each in decompose(operation):
                    self.add(each)
            case Compute():
                for store in operation.stores:
                    self._define(store.tensor, store.indices, store.value)
            case Reshape() | Slice():
                at = any_point(operation.result)
                self._define(operation.result, at, element(operation, at))
            case Insert(source=source, into=into):
                at = any_point(into)
                self._define(operation.result, at, overlay(source, operation.window, at, into[at]))

    def is_pointwise(self, compute: Compute) -> bool:
        """Whether none of the operation's reductions runs along a result of these loops."""
        results = [tensor for each in self.loops for tensor in each.loop.results]
        values = [*map(self.inline, compute.exprs)]
        bound = bound_axes(*values)
        return all(node.free.isdisjoint(bound) for node in _reads(results, *values))

    def _define(self, tensor: Tensor, at: tuple[Expr, ...], value: Expr) -> None:
        self.formulas[tensor] = Formula(at, self.inline(value))

    def inline(self, x: Expr) -> Expr:
        """Loads of the results of loops remain."""
        return load_rewriter(self._element)(x)

    def _element(self, node: Load) -> Expr | None:
        formula = self.formulas.get(node.tensor)
        return zero_unless(node.mask, formula.at(node.indices)) if formula else None

    def expand(self, roots: Sequence[Expr]) -> list[Expr]:
        """A loop's results are pulled together, so that they come from one fold."""
        inline = load_rewriter(self._element)  # one for all, so that a fold stays one node
        roots = [*map(inline, roots)]
        for loop in reversed(self.loops):
            while wanted := _innermost(loop.loop.results, roots):
                bound = bound_axes(*roots)
                groups: dict[frozenset[object], list[Load]] = {}
                for node in wanted:  # a fold can stand only where all of its axes are in scope
                    scope = frozenset().union(*(index.free for index in node.indices))
                    groups.setdefault(scope & bound, []).append(node)
                values = {
                    node: zero_unless(node.mask, inline(value))
                    for group in groups.values()
                    for node, value in zip(group, loop.pull(group), strict=True)
                }
                roots = [*map(load_rewriter(values.get), roots)]
        return list(roots)


def _reads(tensors: Sequence[Tensor], *roots: Expr) -> list[Load]:
    return [node for node in loads_in(*roots) if node.tensor in tensors]


def _innermost(tensors: Sequence[Tensor], roots: Sequence[Expr]) -> list[Load]:
    return [node for node in _reads(tensors, *roots) if not _reads(tensors, *node.children)]


def _outermost(loop: Loop) -> Loop:
    """The same loop with one counter, and the others in a loop inside it."""
    if len(loop.counters) < 2:
        return replace(loop, counters=loop.counters or (Axis("once", 1),))
    before, after = (tuple(map(replace, loop.carried)) for _ in range(2))
    inner = replace(loop, counters=loop.counters[1:], inits=before, results=after)
    return replace(loop, counters=loop.counters[:1], carried=before, body=(inner,), yields=after)


class _Recurrence:
    """A loop with one counter. Its carried tensors are known by their positions."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.body = loop, Region(loop.body)
        (self.counter,) = loop.counters
        self.once = self.counter.extent is ONE
        self.step, self.tiled = cache(self._step), cache(self._tiled)

    def pull(self, wanted: Sequence[Load]) -> list[Expr]:
        keys = [(self.loop.results.index(node.tensor), node.indices) for node in wanted]
        try:
            folded = self._fold([key for key in keys if not self.tiled(key[0])])
        except NotPointwise:
            if self.once or not nonnegative(1 - self.counter.extent):
                raise
            self.once = True  # it is a conditional, so its only step owns every element
            self.tiled.cache_clear()
            return self.pull(wanted)
        return [
            formula.at(indices) if (formula := self.tiled(position)) else folded[position, indices]
            for position, indices in keys
        ]

    def _initial(self, node: Load) -> Expr:
        init = self.loop.inits[self.loop.carried.index(node.tensor)]
        return load(init, node.indices, node.mask)

    def _updates(self, keys: Sequence[tuple[int, tuple[Expr, ...]]]) -> list[Expr]:
        """What a step yields. Elements that no other step can have changed come from `inits`."""
        loop = self.loop
        own = {loop.carried[position][indices] for position, indices in keys}
        pairs = zip(loop.carried, loop.yields, strict=True)
        unchanged = {c for c, last in pairs if loop.parallel or c is last}
        first = load_rewriter(
            lambda node: (
                self._initial(node) if node.tensor in unchanged and node not in own else None
            )
        )
        return [*map(first, self.body.expand([loop.yields[p][indices] for p, indices in keys]))]

    def _step(self, position: int) -> tuple[Formula, Writes]:
        at = any_point(self.loop.carried[position])
        (update,) = self._updates([(position, at)])
        return Formula(at, update), writes(update, self.loop.carried[position][at])

    def _owner(self, position: int) -> Formula | None:
        update, changes = self.step(position)
        step = ZERO if self.once else owner(self.counter, changes)
        if step is None or _reads(self.loop.carried, step):
            return None
        return Formula(update.axes, step)

    def _tiled(self, position: int) -> Formula | None:
        """The result, if one step writes each element and reads nothing that an earlier one did."""
        (update, _), step = self.step(position), self._owner(position)
        if step is None:
            return None
        value = substitute(update.value, {self.counter: step.value})
        for node in _reads(self.loop.carried, value):
            writer = self._owner(self.loop.carried.index(node.tensor))
            if writer is None or not nonnegative(writer.at(node.indices) - step.value):
                return None
        carried = self.loop.carried
        value = load_rewriter(lambda x: self._initial(x) if x.tensor in carried else None)(value)
        runs = within([step.value], [self.counter.extent])
        return Formula(update.axes, _choose(runs, value, self.loop.inits[position][update.axes]))

    def _fold(
        self, wanted: Sequence[tuple[int, tuple[Expr, ...]]]
    ) -> dict[tuple[int, tuple[Expr, ...]], Expr]:
        loop, keys = self.loop, list(dict.fromkeys(wanted))
        if not keys:
            return {}
        while True:
            keys.sort(key=lambda key: key[0])
            updates = [*map(deep_rewriter(self._spell_out_vote), self._updates(keys))]
            moving = bound_axes(*updates) | {self.counter}
            count = len(keys)
            for node in _reads(loop.carried, *updates):
                moves = any(not index.free.isdisjoint(moving) for index in node.indices)
                if moves or _reads(loop.carried, *node.indices) or len(keys) > _SLOT_LIMIT:
                    message = "each step of this loop reads elements that other steps write"
                    raise NotPointwise(message, loop.location)
                if (key := (loop.carried.index(node.tensor), node.indices)) not in keys:
                    keys.append(key)
            if len(keys) == count:
                break
        slots = {key: Slot(loop.carried[key[0]].name, loop.carried[key[0]].dtype) for key in keys}

        def carry(node: Load) -> Expr | None:
            if node.tensor not in loop.carried:
                return None
            slot = slots[loop.carried.index(node.tensor), node.indices]
            return zero_unless(node.mask, Carried(slot))

        inits = [loop.inits[position][indices] for position, indices in keys]
        steps = [*map(load_rewriter(carry), updates)]
        needed = _needed(steps, list(slots.values()))
        results = folds.fold(self.counter, list(slots.values()), inits, steps, needed=needed)
        return {
            key: select(self._ever_written(*key), result, init)
            for key, result, init in zip(keys, results, inits, strict=True)
        }

    def _spell_out_vote(self, node: Expr) -> Expr | None:
        """`if any(row of the tile)` reads the state of every row, so each gets a slot."""
        if not (isinstance(node, Reduce) and node.dtype is I1):
            return None
        count, reads = static(node.axis.extent), _reads(self.loop.carried, node.body)
        if not count or count > _VOTER_LIMIT or not any(node.axis in x.free for x in reads):
            return None
        votes = (substitute(node.body, {node.axis: as_index(n)}) for n in range(count))
        return reduce(partial(op, node.kind), votes)

    def _ever_written(self, position: int, indices: Sequence[Expr]) -> Expr:
        """What all steps need in order to write, which shows an enclosing loop its own tile."""
        update, changes = self.step(position)
        common = [
            condition
            for condition in (changes[0] if changes else ())
            if all(condition in each for each in changes)
            and self.counter not in condition.free
            and not _reads(self.loop.carried, condition)
        ]
        return Formula(update.axes, all_of(common)).at(indices)


def _choose(condition: Expr, value: Expr, otherwise: Expr) -> Expr:
    if (parts := operands(value, "select")) and parts[2] is otherwise:
        condition, value = condition & parts[0], parts[1]
    return select(condition, value, otherwise)


def _needed(updates: Sequence[Expr], slots: Sequence[Slot]) -> Expr:
    """The condition without which a step changes nothing, as under an `scf.if`."""
    guards = [operands(update, "select") for update in updates]
    for parts, slot in zip(guards, slots, strict=True):
        if not parts or parts[0] is not guards[0][0] or parts[2] is not Carried(slot):
            return TRUE
    return guards[0][0] if guards[0][0].free.isdisjoint(slots) else TRUE
