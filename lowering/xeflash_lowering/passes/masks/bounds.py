"""Run a loop only over the steps in which its mask lets something through.

    for t < 64:                        step(t), masked by 64*t + j <= 16*I + i
becomes
    for t < (16*I + 15) // 64 + 1:     step(t), masked

A mask that is not affine in the axes is tested once in each step, which is skipped if it is empty.
"""

from dataclasses import replace

from ...ir import folds
from ...ir.affine import corner, is_affine, steps_where
from ...ir.dtypes import I1, I32, INDEX
from ...ir.expr import ONE, TRUE, Axis, Carried, Expr, Fold, Reduce, Result, Slot
from ...ir.patterns import loop_limits
from ...ir.program import Compute
from ...ir.rewrite import Substitution, rewriter
from ...ir.scalar import all_of, cast, conjuncts, equal, reduction, select
from ...schedule.tiles import Schedule

_LEAST_SAMPLED = 8  # rows: fewer are searched as quickly as a branch is taken


def bound_loops(compute: Compute, schedule: Schedule) -> Compute:
    assert compute.tiling is not None
    tile = [axis for axis in (compute.tiling.rows, compute.tiling.columns) if axis is not None]
    bounded: dict[Fold, list[Expr]] = {}

    def rule(node: Expr) -> Expr | None:
        if not isinstance(node, Result) or not isinstance(node.fold.needed, Reduce):
            return None
        if node.fold not in bounded:
            bounded[node.fold] = _bound(node.fold, node.fold.needed, tile, schedule)
        return bounded[node.fold][node.position]

    compute = compute.map(rewriter(rule))
    # Under a causal mask the last rows take longest, so they start first.
    limits = frozenset().union(*(limit.varies for limit in loop_limits(*compute.exprs)))
    last = compute.axes[: len(compute.axes) - len(tile)][-1:]
    return compute.map(Substitution({a: a.extent - 1 - a for a in last if a in limits}))


def _bound(loop: Fold, needed: Reduce, tile: list[Axis], schedule: Schedule) -> list[Expr]:
    box, counter = [*tile, needed.axis], loop.counter
    affine = [x for x in conjuncts(needed.body) if is_affine(x, box, counter)]
    start, stop = steps_where(affine, box, counter, loop.start, loop.stop, everywhere=False)
    slots, updates = folds.slots_of(loop), list(loop.updates)
    limits = _limits(affine, tile, needed.axis) if schedule.trims else []
    if (rest := all_of(x for x in conjuncts(needed.body) if x not in affine)) is not TRUE:
        if schedule.trims:
            count = _visible_points(rest, box)
            inside = reduction("or", needed.axis, all_of([*limits, needed.axis < count]))
            updates = _skipped_unless(count > 0, slots, updates, inside)
        else:
            updates = _skipped_unless(_any_visible(rest, box, schedule), slots, updates, TRUE)
    span = reduction("or", needed.axis, all_of(limits))

    is_softmax = any(slot.role == "reference" for slot in slots)
    if schedule.speculates and is_softmax and counter.extent is not ONE:
        # Backwards. The first step needs a rescale and the last keys a mask, so one step has both.
        # Scores also tend to rise towards the diagonal, and so will now seldom raise the maximum.
        counter = Axis(counter.name, counter.extent)
        backwards = Substitution({loop.counter: counter.extent - 1 - counter})
        updates, span = [backwards(update) for update in updates], backwards(span)
        start, stop = counter.extent - stop, counter.extent - start
    return folds.fold(counter, slots, loop.inits, updates, start, stop, span)


def _limits(conditions: list[Expr], tile: list[Axis], chunk: Axis) -> list[Expr]:
    """Those that bound the points of the chunk, for all of a row alike."""
    return [x for x in conditions if chunk in x.varies and x.varies.isdisjoint(tile[1:])]


def _over(kind: str, box: list[Axis], x: Expr) -> Expr:
    for axis in reversed(box):
        x = reduction(kind, axis, x) if axis is box[-1] or axis in x.varies else x
    return x


def _visible_points(visible: Expr, box: list[Axis]) -> Expr:
    """How many points of the step's chunk there are, up to the last that is visible."""
    return cast(_over("max", box, select(visible, cast(box[-1] + 1, I32), 0)), INDEX)


def _any_visible(visible: Expr, box: list[Axis], schedule: Schedule) -> Expr:
    """A worker's first row usually shows that it has work, and then the others are not searched."""
    margins = [corner(each, box, highest=True) for each in conjuncts(visible)]
    if None not in margins:  # affine once the step has looked up where its keys lie
        return all_of(margin >= 0 for margin in margins if margin is not None)
    rows, own = box[0], schedule.rows // schedule.subgroups
    anywhere = _over("or", box, visible)
    if own < _LEAST_SAMPLED or rows is box[-1] or rows not in visible.varies:
        return anywhere
    sample = _over("or", box, visible & equal(rows % own, 0))
    unsure, found = cast(~sample, INDEX), Slot("found", I1)
    return folds.fold(Axis("unsure", 1), [found], [sample], [anywhere], stop=unsure)[0]


def _skipped_unless(needed: Expr, slots: list[Slot], step: list[Expr], span: Expr) -> list[Expr]:
    inner = [replace(slot) for slot in slots]
    rebind = Substitution({old: Carried(new) for old, new in zip(slots, inner, strict=True)})
    inits: list[Expr] = [Carried(slot) for slot in slots]
    step = [rebind(update) for update in step]
    return folds.fold(Axis("visible", 1), inner, inits, step, stop=cast(needed, INDEX), needed=span)
