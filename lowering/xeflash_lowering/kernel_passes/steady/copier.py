"""Make the steady step out of the full one."""

from collections.abc import Callable
from dataclasses import replace

from ...ir.dtypes import I1, INDEX
from ...ir.expr import FALSE, TRUE, ZERO, Axis, Const, Expr, Load, Reduce, Tensor
from ...ir.kernel import (
    Carry,
    For,
    Layout,
    Let,
    Statement,
    contraction,
    let,
    map_exprs,
    new_tile,
    statements,
)
from ...ir.rewrite import Substitution, rewriter
from ...ir.scalar import cast, const, op, operands
from .match import Softmax

_LARGEST_SUM = 2.0**14  # f16 holds any one weight of it
_LARGEST_OFFSET = 2.0**10


def _any_above(tile: Let, value: Expr, limit: float) -> list[Let]:
    """The last of these says whether `value` passes `limit` anywhere in the tile."""
    lets: list[Let] = []
    axes = tile.axes
    while len(axes) > 1:  # a maximum is one instruction, where a comparison and an `or` are two
        lets.append(let("largest", axes[1:], Reduce("maxnum", axes[0], value), tile.layout))
        axes, value = axes[1:], lets[-1].ref
    above = Reduce("or", axes[0], value > limit) if axes else value > limit
    return [*lets, let("too_large", (), above, tile.layout)]


def failure_flag(if_skipped: Expr, failed: Expr) -> Carry:
    """Brings out of a branch whether the step was given up."""
    flag = new_tile("failed", I1, ())
    return Carry(flag, (), if_skipped, failed, replace(flag), Layout())


class Copier:
    """Copies a step under assumptions, and drops the tiles that those make trivial.

    Attributes:
        applies: Whether the softmax's reference is small enough for a steady step.
        before: The statements that compute `applies`, and the offset of the weights' exponent.
    """

    def __init__(
        self, assume: Callable[[Expr], Expr], softmax: Softmax | None, reference: Expr | None
    ) -> None:
        self.assume, self.softmax = assume, softmax
        self.tiles: dict[Tensor, Tensor] = {}
        self.values: dict[Tensor, Expr] = {}  # for tiles that are no longer needed
        self.axes: dict[Tensor, tuple[Axis, ...]] = {}
        self.operands: set[Tensor] = set()  # a contraction takes tiles, even constant ones
        self.reference = reference
        self.before: list[Let] = []
        self.applies: Expr = TRUE
        if softmax is not None and reference is not None:
            carry, form = softmax.reference, softmax.exponential
            offset = let("offset", carry.axes, reference * -form.scale + form.offset, carry.layout)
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

        return rewriter(rule)(self.assume(x))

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
        products = (contraction(each.value) for each in statements(body) if isinstance(each, Let))
        self.operands |= {x.tensor for each in products if each for x in (each.left, each.right)}
        for at, statement in enumerate(body):
            if isinstance(statement, For):
                loop, gave_up = self._loop(statement)
                result.append(loop)
                failed |= gave_up
            elif isinstance(statement, Let):
                result += self._let(statement)
            else:
                result += map_exprs([statement], self.expr)
            if self.softmax is not None and statement is self.softmax.last:
                total = replace(self.softmax.total, value=self.expr(self.softmax.total.ref))
                form = self.softmax.exponential
                limit = _LARGEST_SUM * form.factor * 2**form.offset
                result += (checks := _any_above(total, total.value, limit))
                rest, done, failed = self._unless(checks[-1].ref, body[at + 1 :], carries)
                return (*result, rest), done, failed
        return tuple(result), [replace(c, update=self.expr(c.update)) for c in carries], failed

    def step_if(
        self, condition: Expr, at: int, body: tuple[Statement, ...], carries: list[Carry]
    ) -> tuple[tuple[Statement, ...], list[Carry], Expr]:
        """As `step`, which is given up after `at` statements unless the condition holds."""
        if condition is TRUE:
            return self.step(body, carries)
        first, _, _ = self.step(body[:at], [])
        rest, done, failed = self._unless(~self.expr(condition), body[at:], carries)
        return (*first, rest), done, failed

    def _unless(
        self, failed: Expr, body: tuple[Statement, ...], carries: list[Carry]
    ) -> tuple[For, list[Carry], Expr]:
        inner = [
            replace(c, tile=replace(c.tile), init=c.tile[c.axes], result=replace(c.result))
            for c in carries
        ]
        moved = {old.tile: new.tile for old, new in zip(carries, inner, strict=True)}
        self.tiles = {old: moved.get(new, new) for old, new in self.tiles.items()}
        rest, inner, later = self.step(body, inner)
        done = [replace(a, update=b.result[b.axes]) for a, b in zip(carries, inner, strict=True)]
        goes_on = cast(~failed, INDEX)
        if later is not FALSE:
            inner.append(flag := failure_flag(TRUE, later))
            failed = flag.result[()]
        return For(Axis("in_range", 1), ZERO, goes_on, rest, tuple(inner)), done, failed

    def _let(self, old: Let) -> list[Let]:
        softmax, value = self.softmax, self.expr(old.value)
        if softmax is not None and old is softmax.raised:
            value = self.values[softmax.reference.tile]
        elif softmax is not None and old is softmax.weights:
            form = softmax.exponential
            scaled = op("fma", self.expr(softmax.score), form.scale, self.before[0].ref)
            value = op("exp2fast", scaled) * form.factor
        is_number = isinstance(value, Const) and old.tile not in self.operands
        if is_number or (isinstance(value, Load) and value.tensor.space == "tile"):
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
        span = old.span and old.span.map(self.expr)
        body, carries, failed = self.step(old.body, carries)
        following = old.following and self.expr(old.following)
        if failed is not FALSE:
            carries.append(failure_flag(FALSE, failed))
            failed = carries[-1].result[()]
        return For(old.counter, start, stop, body, tuple(carries), span, following), failed
