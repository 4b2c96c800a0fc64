"""Run a loop only where a mask lets something through, and unmasked where it lets all through.

    for t < 64:  step(t), masked by 64*t + j <= 16*I + i
becomes
    for t < (16*I + 1) // 64:                    step(t)
    for t from there to (16*I + 15) // 64 + 1:   step(t), masked

A mask that is not affine in the axes is tested once for each tile, which is skipped if it is empty.
"""

from dataclasses import replace

from ...ir import folds, index
from ...ir.dtypes import INDEX
from ...ir.expr import ONE, TRUE, ZERO, Axis, Carried, Expr, Fold, Reduce, Result, Slot, Symbol
from ...ir.program import Compute
from ...ir.rewrite import Substitution, replacer, rewriter
from ...ir.scalar import all_of, cast, conjuncts, op, reduction, select


def bound_loops(compute: Compute, trims: bool) -> Compute:
    assert compute.tiling is not None
    tile_axes = [a for a in (compute.tiling.rows, compute.tiling.columns) if a is not None]
    bounded: dict[Fold, list[Expr]] = {}

    def rule(node: Expr) -> Expr | None:
        if not isinstance(node, Result) or node.fold.needed is TRUE:
            return None
        if node.fold not in bounded:
            bounded[node.fold] = _Bounds(node.fold, tile_axes, trims).results()
        return bounded[node.fold][node.position]

    return compute.map(rewriter(rule))


class _Bounds:
    def __init__(self, loop: Fold, tile_axes: list[Axis], trims: bool) -> None:
        self.loop, self.trims = loop, trims
        needed = loop.needed
        self.chunk = needed.axis if isinstance(needed, Reduce) and needed.kind == "or" else None
        live = needed if self.chunk is None else needed.children[0]
        self.box = tile_axes + ([] if self.chunk is None else [self.chunk])
        self.affine = [x for x in conjuncts(live) if self._extreme(x, highest=True) is not None]
        self.other = all_of(x for x in conjuncts(live) if x not in self.affine)

    def results(self) -> list[Expr]:
        loop = self.loop
        start, stop = self._range(self.affine, loop.start, loop.stop, highest=True)
        # A target that trims makes true by itself whatever only limits the end of the chunk.
        peeled = [x for x in self.affine if not (self.trims and self._only_limits_chunk(x))]
        state = list(loop.inits)
        if not peeled or loop.counter.extent is ONE:
            return self._steps(state, start, stop, ZERO, [])
        low, high = self._range(peeled, start, stop, highest=False)
        if index.nonnegative(low - high):
            return self._steps(state, start, stop, ZERO, [])
        low = op("min", low, op("max", start, stop))
        steady = op("max", high - low, 0)
        state = self._steps(state, low, high, ZERO, peeled)
        # One loop does the steps on both sides of the steady ones, by jumping over those.
        if low is start:
            return self._steps(state, op("max", low, high), stop, ZERO, [])
        return self._steps(state, start, stop - steady, select(loop.counter < low, 0, steady), [])

    def _steps(
        self, inits: list[Expr], start: Expr, stop: Expr, jump: Expr, true: list[Expr]
    ) -> list[Expr]:
        loop = self.loop
        if index.nonnegative(start - stop):
            return inits
        assume = replacer(dict.fromkeys(true, TRUE))
        updates, other = [assume(update) for update in loop.updates], assume(self.other)
        slots = folds.slots_of(loop)
        if other is not TRUE:
            for axis in reversed(self.box):
                other = reduction("or", axis, other) if axis in other.varies else other
            if loop.counter.extent is ONE:
                stop = cast(other & (start < stop), INDEX)
            else:
                updates = _only_if(other, slots, updates)

        # The copies of a step must not share the names of their counter and their state.
        counter, fresh = Axis(loop.counter.name, loop.counter.extent), list(map(replace, slots))
        names: dict[Symbol, Expr] = {
            old: Carried(new) for old, new in zip(slots, fresh, strict=True)
        }
        rename = Substitution({loop.counter: counter})
        move = Substitution(names | {loop.counter: counter + rename(jump)})
        needed = move(self._span()) if self.trims else TRUE
        return folds.fold(counter, fresh, inits, [move(x) for x in updates], start, stop, needed)

    def _span(self) -> Expr:
        """Which points of the chunk matter to some point of the tile."""
        if self.chunk is None:
            return TRUE
        limits = []
        for condition in self.affine:
            slack = self._extreme(condition, highest=True, keep=self.chunk)
            if slack is not None and (parts := index.linear(slack, self.chunk)):
                limits += [self.chunk <= parts[1]] if index.static(parts[0]) == -1 else []
        return reduction("or", self.chunk, all_of(limits)) if limits else TRUE

    def _only_limits_chunk(self, condition: Expr) -> bool:
        slack = index.margin(condition)
        if self.chunk is None or slack is None or (slack.varies & set(self.box)) != {self.chunk}:
            return False
        parts = index.linear(slack, self.chunk)
        return parts is not None and index.static(parts[0]) == -1

    def _extreme(self, condition: Expr, highest: bool, keep: Axis | None = None) -> Expr | None:
        """The margin of an affine condition at its best or worst corner of the tile."""
        slack = index.margin(condition)
        for axis in (*self.box, self.loop.counter):
            parts = None if slack is None else index.linear(slack, axis)
            slope = None if parts is None else index.static(parts[0])
            if parts is None or slope is None:
                return None
            if axis is not keep and axis is not self.loop.counter:
                slack = parts[1] + (slope * (axis.extent - 1) if (slope > 0) == highest else 0)
        assert slack is not None
        return None if any(isinstance(symbol, Slot) for symbol in slack.free) else slack

    def _range(
        self, conditions: list[Expr], start: Expr, stop: Expr, highest: bool
    ) -> tuple[Expr, Expr]:
        """The steps in which each condition holds somewhere (`highest`), or else everywhere."""
        for condition in conditions:
            slack = self._extreme(condition, highest)
            parts = None if slack is None else index.linear(slack, self.loop.counter)
            assert parts is not None
            slope, rest = index.fixed(parts[0]), parts[1]
            if slope > 0:
                start = op("max", start, index.ceil_divide(-rest, slope))
            elif slope < 0:
                stop = op("min", stop, rest // -slope + 1)
            else:
                stop = select(rest >= 0, stop, 0)
        return start, stop


def _only_if(condition: Expr, slots: list[Slot], updates: list[Expr]) -> list[Expr]:
    inner = [replace(slot) for slot in slots]
    rebind = Substitution({old: Carried(new) for old, new in zip(slots, inner, strict=True)})
    inits: list[Expr] = [Carried(slot) for slot in slots]
    step = [rebind(update) for update in updates]
    return folds.fold(Axis("visible", 1), inner, inits, step, stop=cast(condition, INDEX))
