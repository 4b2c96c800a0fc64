"""Arrange a loop's steady and full steps."""

from dataclasses import replace

from ...ir import index
from ...ir.affine import corner, is_affine, steps_where
from ...ir.dtypes import INDEX
from ...ir.expr import FALSE, ONE, TRUE, ZERO, Axis, Expr, Load
from ...ir.kernel import (
    Carry,
    For,
    Kernel,
    Layout,
    Span,
    Statement,
    exprs_of,
    new_tile,
    rewrite_statements,
    statements,
    without_dead_tiles,
)
from ...ir.rewrite import Substitution, find, replacer
from ...ir.scalar import all_of, cast, select
from .copier import Copier, failure_flag
from .match import Softmax, find_looked_up_masks, find_masks, find_softmax, tile_axes


def add_steady_loops(kernel: Kernel, speculates: bool, peels: bool = True) -> Kernel:
    """Without `peels`, a loop that has only masks to lose is left as it is."""

    def rule(loop: Statement) -> For | None:
        if not isinstance(loop, For) or not _repeats(loop):
            return None
        softmax = find_softmax(loop) if speculates else None
        masks = find_masks(loop) if softmax or peels else []
        return _with_steady_loop(loop, masks, softmax) if softmax or masks else None

    return replace(kernel, body=without_dead_tiles(rewrite_statements(kernel.body, rule)))


def _repeats(loop: For) -> bool:
    once = loop.counter.extent is ONE or index.static(loop.stop - loop.start) in (0, 1)
    return bool(loop.carries) and not once


def add_steady_branches(kernel: Kernel) -> Kernel:
    """For loops whose workers must keep in step: each step tries the steady form first."""
    together = [kernel.worker] if kernel.worker and kernel.lanes else []

    def rule(loop: Statement) -> For | None:
        if isinstance(loop, For) and _repeats(loop) and (softmax := find_softmax(loop)):
            return _with_steady_branch(loop, softmax, together)
        return None

    return replace(kernel, body=without_dead_tiles(rewrite_statements(kernel.body, rule)))


def _with_steady_loop(loop: For, masks: list[Expr], softmax: Softmax | None) -> For:
    start, box = loop.counter + 1, tile_axes(loop)
    low, high = steps_where(masks, box, loop.counter, ZERO, loop.stop, everywhere=True)
    enters = low <= start
    counter = Axis(loop.counter.name, loop.counter.extent)
    lookups, looked_up = find_looked_up_masks(loop, box)
    unmasked = replacer(dict.fromkeys([*masks, *looked_up], TRUE))
    renamed = Substitution({loop.counter: counter})
    reference = softmax.reference if softmax else None
    copier = Copier(
        lambda x: renamed(unmasked(x)), softmax, reference.update if reference else None
    )
    enters &= copier.applies
    updates = {carry: carry.update for carry in loop.carries if carry is not reference}

    carries = [copier.carry(carry, update) for carry, update in updates.items()]
    body, steps, failed = copier.step_if(_everywhere(looked_up, box), lookups, loop.body, carries)
    reached = new_tile("reached", INDEX, ())
    steps.append(
        Carry(reached, (), start, select(failed, counter, counter + 1), replace(reached), Layout())
    )
    stop = select(enters, high, 0)
    following = None if failed is FALSE else select(failed, stop, counter + 1)
    whole = loop.span and Span(loop.span.axis, loop.span.axis.extent)
    steady = For(counter, start, stop, body, tuple(steps), whole, following)

    results = {old: new.result[new.axes] for old, new in zip(updates, steps, strict=False)}
    return replace(
        loop,
        body=(*loop.body, *copier.before, steady),
        carries=tuple(replace(c, update=results.get(c, c.update)) for c in loop.carries),
        following=steps[-1].result[()],
    )


def _everywhere(conditions: list[Expr], box: list[Axis]) -> Expr:
    margins = (corner(each, box, highest=False) for each in conditions)
    return all_of(FALSE if margin is None else margin >= 0 for margin in margins)


def _with_steady_branch(loop: For, softmax: Softmax, together: list[Axis]) -> For:
    """The steady form is tried where the masks hold for all the workers that go `together`."""
    outer = [replace(carry, tile=replace(carry.tile)) for carry in loop.carries]
    state: dict[Carry, Expr] = {c: x.tile[x.axes] for c, x in zip(loop.carries, outer, strict=True)}
    changing = [carry for carry in loop.carries if carry is not softmax.reference]
    box = [*tile_axes(loop), *together]
    masks = [each for each in find_masks(loop) if is_affine(each, box, loop.counter)]
    low, high = steps_where(masks, box, loop.counter, ZERO, loop.stop, everywhere=True)
    # Loads keep their masks, so that both forms of the step can share what is loaded.
    loads = find(Load, *(x for each in statements(loop.body) for x in exprs_of(each)))
    lookups, looked_up = find_looked_up_masks(loop, box)
    unmasked = replacer(dict.fromkeys([*masks, *looked_up], TRUE) | {load: load for load in loads})
    copier = Copier(unmasked, softmax, state[softmax.reference])
    carries = [copier.carry(carry, state[carry]) for carry in changing]
    body, carries, failed = copier.step_if(_everywhere(looked_up, box), lookups, loop.body, carries)
    undone = failure_flag(TRUE, failed)
    tries = cast((low <= loop.counter) & (loop.counter < high) & copier.applies, INDEX)
    steady = For(Axis("steady", 1), ZERO, tries, body, (*carries, undone))

    state |= {old: new.result[new.axes] for old, new in zip(changing, carries, strict=True)}
    carries = [replace(c, init=init, result=replace(c.result)) for c, init in state.items()]
    retries = cast(undone.result[()], INDEX)
    full = For(Axis("full", 1), ZERO, retries, loop.body, tuple(carries), loop.span)
    outer = [replace(a, update=b.result[b.axes]) for a, b in zip(outer, carries, strict=True)]
    return replace(loop, body=(*copier.before, steady, full), carries=tuple(outer), span=None)
