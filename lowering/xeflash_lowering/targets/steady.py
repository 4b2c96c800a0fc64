"""Give a loop a second, leaner step for the common case: nothing masked, and nothing to rescale.

    for t:  step(t)
becomes
    for t:
        step(t)
        while the next tile is wholly visible:
            p = exp2(fma(s, scale, offset))      with the reference that is there already
            if any row's sum of p passes 2**14:  leave; the full step will do this tile
            l += sum(p);  o += p · v

A steady step takes no maximum. It is enough to see afterwards that the weights stayed in range,
and their sum, which is needed anyway, shows that. The FMA rounds the scaled reference once, which
is harmless while that is small, so larger references keep to the full step.
"""

from dataclasses import dataclass, replace

from ..ir import index
from ..ir.affine import is_affine, steps_where
from ..ir.dtypes import I1, INDEX
from ..ir.expr import FALSE, ONE, TRUE, ZERO, Axis, Const, Expr, Load, Op, Reduce, Tensor
from ..ir.kernel import (
    Carry,
    For,
    Kernel,
    Layout,
    Let,
    Statement,
    exprs_of,
    let,
    lets_of_step,
    map_exprs,
    new_tile,
    statements,
    without_dead_tiles,
)
from ..ir.rewrite import Substitution, axes_in, find, replacer, rewriter, walk
from ..ir.scalar import cast, conjuncts, const, op, operands, select

_LARGEST_SUM = 2.0**14  # f16 holds any one weight of it
_LARGEST_OFFSET = 2.0**10


def add_steady_loops(kernel: Kernel, speculates: bool, peels: bool = True) -> Kernel:
    """Without `peels`, a loop that has only masks to lose is left as it is."""

    def block(body: tuple[Statement, ...]) -> tuple[Statement, ...]:
        return tuple(loop(each) if isinstance(each, For) else each for each in body)

    def loop(original: For) -> For:
        original = replace(original, body=block(original.body))
        if not original.carries or index.static(original.stop - original.start) in (0, 1):
            return original
        if original.counter.extent is ONE:
            return original
        softmax = _find_softmax(original) if speculates else None
        masks = _masks(original) if softmax or peels else []
        return _with_steady_loop(original, masks, softmax) if softmax or masks else original

    return replace(kernel, body=without_dead_tiles(block(kernel.body)))


def add_steady_branches(kernel: Kernel) -> Kernel:
    """For loops whose workers must keep in step: each step tries the steady form first."""

    def changed(each: Statement) -> Statement:
        if not isinstance(each, For) or each.counter.extent is ONE:
            return each
        softmax = _find_softmax(each)
        return _with_steady_branch(each, softmax) if softmax else each

    return replace(kernel, body=without_dead_tiles(tuple(map(changed, kernel.body))))


@dataclass(frozen=True)
class _Softmax:
    """`weights` is exp2((score - raised) * scale), and `total` is their sum."""

    reference: Carry
    raised: Let
    weights: Let
    score: Expr
    scale: Const
    total: Let


def _find_softmax(loop: For) -> _Softmax | None:
    lets = list(lets_of_step(loop.body))
    for raised in (each for each in lets if operands(each.value, "maxany")):
        for weights in lets:
            match weights.value:
                case Op(name="exp2fast", children=(Op(name="mul", children=(gap, Const() as c)),)):
                    sides = operands(gap, "sub")
                    if sides[1:] != (raised.ref,) or sides[0] is raised.value.children[0]:
                        continue
                    for total in lets:
                        body = total.value.body if isinstance(total.value, Reduce) else total.value
                        if isinstance(body, Load) and body.tensor is weights.tile:
                            return _Softmax(loop.carries[0], raised, weights, sides[0], c, total)
    return None


def _box(loop: For) -> list[Axis]:
    lets = [each for each in statements(loop.body) if isinstance(each, Let)]
    reduced = [each.value.axis for each in lets if isinstance(each.value, Reduce)]
    return axes_in({*reduced, *(axis for each in lets for axis in each.axes)})


def _masks(loop: For) -> list[Expr]:
    """The affine conditions without which a value would be left out, if any changes by step."""
    body, box = list(statements(loop.body)), _box(loop)
    inner = {each.counter for each in body if isinstance(each, For)}
    inside = {each.tile for each in body if isinstance(each, Let)}
    inside |= {c.tile for each in (loop, *body) if isinstance(each, For) for c in each.carries}
    found = [x.value for x in body if isinstance(x, Let) and x.value.dtype is I1]
    for node in walk(*(x for each in body for x in exprs_of(each))):
        if isinstance(node, Load):
            found += [x for x in conjuncts(node.mask) if loop.counter in x.varies]
        elif (choice := operands(node, "select")) and isinstance(choice[2], Const):
            found += [choice[0]] if node.dtype.is_float else []
    masks = [
        condition
        for condition in dict.fromkeys(x for each in found for x in conjuncts(each))
        if is_affine(condition, box, loop.counter) and inner.isdisjoint(condition.varies)
        if inside.isdisjoint(load.tensor for load in find(Load, condition))
    ]
    return masks if any(loop.counter in each.varies for each in masks) else []


def _with_steady_loop(loop: For, masks: list[Expr], softmax: _Softmax | None) -> For:
    start = loop.counter + 1
    low, high = steps_where(masks, _box(loop), loop.counter, ZERO, loop.stop, everywhere=True)
    enters = low <= start
    copier = _Copier(masks, softmax, loop.carries[0].update)
    enters &= copier.applies
    updates = {carry: carry.update for carry in loop.carries[bool(softmax) :]}

    counter = Axis(loop.counter.name, loop.counter.extent)
    copier.renamed = Substitution({loop.counter: counter})
    carries = [copier.carry(carry, update) for carry, update in updates.items()]
    body, steps, failed = copier.step(loop.body, carries)
    reached = new_tile("reached", INDEX, ())
    steps.append(
        Carry(reached, (), start, select(failed, counter, counter + 1), replace(reached), Layout())
    )
    stop = select(enters, high, 0)
    following = None if failed is FALSE else select(failed, stop, counter + 1)
    whole = loop.span and (loop.span[0], loop.span[0].extent)
    steady = For(counter, start, stop, body, tuple(steps), whole, following)

    results = {old: new.result[new.axes] for old, new in zip(updates, steps, strict=False)}
    return replace(
        loop,
        body=(*loop.body, *copier.before, steady),
        carries=tuple(replace(c, update=results.get(c, c.update)) for c in loop.carries),
        following=steps[-1].result[()],
    )


def _with_steady_branch(loop: For, softmax: _Softmax) -> For:
    outer = [replace(carry, tile=replace(carry.tile)) for carry in loop.carries]
    state: list[Expr] = [carry.tile[carry.axes] for carry in outer]
    masks = _masks(loop)
    low, high = steps_where(masks, _box(loop), loop.counter, ZERO, loop.stop, everywhere=True)
    copier = _Copier(masks, softmax, state[0])
    # Loads keep their masks, so that both forms of the step can share what is loaded.
    loads = find(Load, *(x for each in statements(loop.body) for x in exprs_of(each)))
    copier.assume = replacer(dict.fromkeys(masks, TRUE) | {load: load for load in loads})
    carries = [copier.carry(*pair) for pair in zip(loop.carries[1:], state[1:], strict=True)]
    body, carries, failed = copier.step(loop.body, carries)
    flag = new_tile("undone", I1, ())
    undone = Carry(flag, (), TRUE, failed, replace(flag), Layout())
    tries = cast((low <= loop.counter) & (loop.counter < high) & copier.applies, INDEX)
    steady = For(Axis("steady", 1), ZERO, tries, body, (*carries, undone))

    state[1:] = [carry.result[carry.axes] for carry in carries]
    pairs = zip(loop.carries, state, strict=True)
    carries = [replace(carry, init=init, result=replace(carry.result)) for carry, init in pairs]
    full = For(Axis("full", 1), ZERO, cast(undone.result[()], INDEX), loop.body, tuple(carries))
    outer = [replace(a, update=b.result[b.axes]) for a, b in zip(outer, carries, strict=True)]
    return replace(loop, body=(*copier.before, steady, full), carries=tuple(outer))


def _any_above(tile: Let, value: Expr, limit: float) -> list[Let]:
    """The last of these says whether `value` passes `limit` anywhere in the tile."""
    lets: list[Let] = []
    axes = tile.axes
    while len(axes) > 1:  # a maximum is one instruction, where a comparison and an `or` are two
        lets.append(let("largest", axes[1:], Reduce("maxnum", axes[0], value), tile.layout))
        axes, value = axes[1:], lets[-1].ref
    above = Reduce("or", axes[0], value > limit) if axes else value > limit
    return [*lets, let("too_large", (), above, tile.layout)]


class _Copier:
    """Copies a step under assumptions, and drops the tiles that those make trivial."""

    def __init__(self, masks: list[Expr], softmax: _Softmax | None, reference: Expr) -> None:
        """The steady step `applies` where that holds, which `before` computes."""
        self.assume, self.softmax = replacer(dict.fromkeys(masks, TRUE)), softmax
        self.renamed = Substitution(dict[Axis, Expr]())
        self.tiles: dict[Tensor, Tensor] = {}
        self.values: dict[Tensor, Expr] = {}  # for tiles that are no longer needed
        self.axes: dict[Tensor, tuple[Axis, ...]] = {}
        self.reference = reference if softmax else None
        self.before: list[Let] = []
        self.applies: Expr = TRUE
        if softmax is not None:
            carry = softmax.reference
            offset = let("offset", carry.axes, reference * -softmax.scale, carry.layout)
            self.before = [offset, *_any_above(offset, op("abs", offset.ref), _LARGEST_OFFSET)]
            self.applies, self.values[carry.tile] = ~self.before[-1].ref, reference

    def expr(self, x: Expr) -> Expr:
        def rule(node: Expr) -> Expr | None:
            if isinstance(node, Load) and node.tensor in self.values:
                pairs = zip(self.axes.get(node.tensor, ()), node.indices, strict=False)
                return Substitution(dict(pairs))(self.values[node.tensor])
            if isinstance(node, Load) and node.tensor in self.tiles:
                return self.tiles[node.tensor][node.indices]
            sides = operands(node, "sub")  # the reference, less itself; it is finite
            return (
                const(0, node.dtype) if sides and sides[0] is sides[1] is self.reference else None
            )

        return rewriter(rule)(self.renamed(self.assume(x)))

    def carry(self, old: Carry, init: Expr) -> Carry:
        """Its update is still the old one."""
        new = replace(old, tile=replace(old.tile), init=init, result=replace(old.result))
        self.tiles[old.tile], self.tiles[old.result] = new.tile, new.result
        return new

    def step(
        self, body: tuple[Statement, ...], carries: list[Carry]
    ) -> tuple[tuple[Statement, ...], list[Carry], Expr]:
        """The statements, the carries with their updates, and whether the step was given up."""
        result: list[Statement] = []
        failed: Expr = FALSE
        for at, statement in enumerate(body):
            if isinstance(statement, For):
                loop, gave_up = self._loop(statement)
                result.append(loop)
                failed |= gave_up
            elif isinstance(statement, Let):
                result += self._let(statement)
            else:
                result += map_exprs([statement], self.expr)
            if self.softmax is not None and statement is self.softmax.total:
                total = replace(self.softmax.total, value=self.expr(self.softmax.total.ref))
                result += (checks := _any_above(total, total.value, _LARGEST_SUM))
                rest = self._unless(checks[-1].ref, body[at + 1 :], carries)
                pairs = zip(carries, rest.carries, strict=True)
                done = [replace(old, update=new.result[new.axes]) for old, new in pairs]
                return (*result, rest), done, checks[-1].ref
        return tuple(result), [replace(c, update=self.expr(c.update)) for c in carries], failed

    def _unless(self, failed: Expr, body: tuple[Statement, ...], carries: list[Carry]) -> For:
        inner = [
            replace(c, tile=replace(c.tile), init=c.tile[c.axes], result=replace(c.result))
            for c in carries
        ]
        moved = {old.tile: new.tile for old, new in zip(carries, inner, strict=True)}
        self.tiles = {old: moved.get(new, new) for old, new in self.tiles.items()}
        rest, inner, _ = self.step(body, inner)
        return For(Axis("in_range", 1), ZERO, cast(~failed, INDEX), rest, tuple(inner))

    def _let(self, old: Let) -> list[Let]:
        softmax, value = self.softmax, self.expr(old.value)
        if softmax is not None and old is softmax.raised:
            value = self.values[softmax.reference.tile]
        elif softmax is not None and old is softmax.weights:
            scaled = op("fma", self.expr(softmax.score), softmax.scale, self.before[0].ref)
            value = op("exp2fast", scaled)
        if isinstance(value, Const) or (isinstance(value, Load) and value.tensor.space == "tile"):
            self.values[old.tile], self.axes[old.tile] = value, old.axes
            return []
        self.tiles[old.tile] = replace(old.tile)
        return [replace(old, tile=self.tiles[old.tile], value=value)]

    def _loop(self, old: For) -> tuple[For, Expr]:
        carries: list[Carry] = []
        for carry in old.carries:
            if (init := self.expr(carry.init)) is self.reference:
                self.values[carry.tile] = self.values[carry.result] = init
            else:
                carries.append(self.carry(carry, init))
        start, stop = self.expr(old.start), self.expr(old.stop)
        span = old.span and (old.span[0], self.expr(old.span[1]))
        body, carries, failed = self.step(old.body, carries)
        following = old.following and self.expr(old.following)
        if failed is not FALSE:
            flag = new_tile("failed", I1, ())
            carries.append(Carry(flag, (), FALSE, failed, replace(flag), Layout()))
            failed = carries[-1].result[()]
        return For(old.counter, start, stop, body, tuple(carries), span, following), failed
