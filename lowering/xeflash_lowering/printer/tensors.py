"""A block of operations on tensors. Here an expression with open axes is a tensor over them.

    exp(s[i, j] - max(j) s[i, j]) * v[j, d], summed over j

is one `linalg.generic` for each reduction, and one for each subexpression that two of those share.
A fold is an `scf.for` that carries tensors.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ..ir.dtypes import INDEX, DType
from ..ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Axis,
    Carried,
    Expr,
    Fold,
    Load,
    Op,
    Reduce,
    Result,
    Slot,
    Tensor,
)
from ..ir.index import linear, nonnegative
from ..ir.program import Window
from ..ir.rewrite import find, substitute, walk
from ..ir.scalar import const, identity, op, operands, select
from . import arithmetic, boxes
from .block import Block
from .text import Lines, Type, Value, affine, affine_map, commas, shaped, typed, types


@dataclass(frozen=True)
class Operand:
    """`value[indices]`, with indices that are affine in the open axes."""

    value: Value
    indices: tuple[Expr, ...]


@dataclass(frozen=True)
class Output:
    """A tensor to compute: `value` at `indices`, which are distinct axes or zero."""

    value: Expr
    indices: tuple[Expr, ...]
    outs: Value | None = None
    hint: str = ""

    @property
    def shape(self) -> list[Expr]:
        return [x.extent if isinstance(x, Axis) else ONE for x in self.indices]

    @property
    def axes(self) -> list[Axis]:
        return [x for x in self.indices if isinstance(x, Axis)]


class TensorBlock(Block):
    def __init__(self, outer: TensorBlock | None = None, pinned: bool = True) -> None:
        super().__init__(outer, pinned)
        self.outlined: set[Expr] = outer.outlined if outer and not pinned else set()
        self.operands: dict[Expr, Operand] = {}
        self.slots: dict[Slot, Operand] = dict(outer.slots) if outer else {}
        self.folds: dict[Fold, list[Operand]] = {}

    def define(self, tensor: Tensor, value: Value) -> None:
        self.tensors[tensor] = self.cast(value, shaped("tensor", tensor.dtype, tensor.shape))

    def empty(self, dtype: DType, shape: Sequence[Expr]) -> Value:
        type_ = shaped("tensor", dtype, shape)
        return self.emit(f"tensor.empty({self.dynamic(shape)}) : {type_}", type_, "empty")

    def slice(self, source: Value, window: Window, hint: str = "") -> Value:
        type_ = part_type(source, window)
        text = f"tensor.extract_slice {source}{self.window(window)} : {source.type} to {type_}"
        return self.emit(text, type_, hint)

    def insertion(self, part: Value, whole: Value, window: Window) -> str:
        """What follows the name of `insert_slice` and of `parallel_insert_slice`."""
        part = self.cast(part, part_type(whole, window))
        return f"{part} into {whole}{self.window(window)} : {part.type} into {whole.type}"

    def leaf(self, x: Expr) -> Value:
        if isinstance(x, Load):
            return super().leaf(x)
        tensor = self.operand(x).value
        return self.emit(f"tensor.extract {tensor}[] : {tensor.type}", Type(x.dtype))

    def operand(self, x: Expr) -> Operand:
        """`x` as a tensor."""
        home = self.home(x)
        if x not in home.operands:
            home.operands[x] = home._operand(x)
        return home.operands[x]

    def _operand(self, x: Expr) -> Operand:
        if isinstance(x, Carried):
            return self.slots[x.slot]
        if isinstance(x, Result):
            if x.fold not in self.folds:
                self.folds[x.fold] = self._fold(x.fold)
            return self.folds[x.fold][x.position]
        if isinstance(x, Load) and (view := self._view(x)):
            return view
        axes = tuple(self.open_axes(x.varies))
        return Operand(self._compute(Output(x, axes)), axes)

    def is_operand(self, x: Expr) -> bool:
        """Whether a generic takes `x` as an input, as opposed to computing it in its body."""
        if isinstance(x, Load):
            return self._is_affine(x) or self._box(x) is not None
        return isinstance(x, Result | Carried) or x in self.outlined or bool(accumulation(x))

    def _box(self, load: Load) -> boxes.Box | None:
        if find(Load, load.mask):  # a slice whose size depends on data would not read back
            return None
        return boxes.masked(load.indices, load.mask, self.open_axes(load.varies))

    def _is_affine(self, load: Load) -> bool:
        axes = self.open_axes(load.varies)
        return load.mask is TRUE and all(
            affine(index, axes) and (not isinstance(index, Axis) or index.extent is size)
            for index, size in zip(load.indices, load.tensor.shape, strict=True)
        )

    def _view(self, load: Load) -> Operand | None:
        source, hint = self.tensors[load.tensor], load.tensor.name
        plain = all(isinstance(x, Axis) or x is ZERO for x in load.indices)
        box = self._box(load)
        if self._is_affine(load) and (plain or not box):
            return Operand(source, load.indices)
        if not box:
            return None
        part = self.slice(source, box.window, hint)
        along = [a for d, a in enumerate(box.axes) if d not in box.window.dropped]
        whole = Output(load, tuple(ZERO if axis is None else axis for axis in along))
        if whole.shape != box.sizes:
            body, type_ = Lines(self), shaped("tensor", load.dtype, whole.shape)
            body.add(f"tensor.yield {typed(self.scalar(const(0, load.dtype)))}")
            region = body.region([self.fresh(Type(INDEX)) for _ in along])
            high = self.mixed(n - size for n, size in zip(whole.shape, box.sizes, strict=True))
            padding = f"low[{commas(0 for _ in along)}] high[{high}] {region}"
            part = self.emit(f"tensor.pad {part} {padding} : {part.type} to {type_}", type_, hint)
        return Operand(part, whole.indices)

    def tensor(self, output: Output) -> Value:
        x = output.value
        if isinstance(x, Load):
            if self._is_affine(x) and (x.indices, [*x.tensor.shape]) == (
                output.indices,
                output.shape,
            ):
                return self.tensors[x.tensor]
        elif isinstance(x, Result | Carried) or (x in self.outlined and self.open_axes(x.varies)):
            operand = self.operand(x)
            if operand.indices == output.indices:
                return operand.value
            return self.generic(output.axes, [output])[0]
        return self._compute(output)

    def _compute(self, output: Output) -> Value:
        x, parallel = output.value, output.axes
        parts = accumulation(x)
        if parts and x.varies >= {*parallel} and (parts[1] is x or parts[1] not in self.outlined):
            first, reduce = parts
            init = self.tensor(Output(first, output.indices, output.outs, "init"))
            reduced, body = self._reduced(reduce)
            step = Output(body, output.indices, init, output.hint)
            return self.generic(parallel, [step], reduced, reduce.kind)[0]
        if self.open_axes(x.varies):
            return self.generic(parallel, [output], inline=x)[0]
        outs = output.outs or self.empty(x.dtype, output.shape)
        text = f"linalg.fill ins({typed(self.scalar(x))}) outs({typed(outs)}) -> {outs.type}"
        return self.emit(text, outs.type, output.hint)

    def _reduced(self, reduce: Reduce) -> tuple[list[Axis], Expr]:
        """The reduction loops of one generic, and what they combine."""
        axes: list[Axis] = []
        body: Expr = reduce
        while isinstance(body, Reduce) and body.kind == reduce.kind:
            axis, body = body.axis, body.body
            if self.open_axes(axis.extent.varies):  # a generic's loops form a box
                wide = Axis(axis.name, self._largest(axis.extent))
                body = _clamped(body, axis, wide)
                axis, body = (
                    wide,
                    select(wide < axis.extent, body, identity(reduce.kind, body.dtype)),
                )
            elif not self.open_axes([axis]) or axis in axes:
                axis, body = (new := Axis(axis.name, axis.extent)), substitute(body, {axis: new})
            axes.append(axis)
        return axes, body

    def _largest(self, extent: Expr) -> Expr:
        for limit in operands(extent, "min"):
            if not self.open_axes(limit.varies):
                return limit
        while axes := self.open_axes(extent.varies):
            line = linear(extent, axes[-1])
            if line and nonnegative(line[0]):
                extent = line[0] * (axes[-1].extent - 1) + line[1]
            else:
                extent = Reduce("max", axes[-1], extent)
        return op("max", extent, ZERO)

    def generic(
        self,
        parallel: Sequence[Axis],
        outputs: Sequence[Output],
        reduced: Sequence[Axis] = (),
        kind: str | None = None,
        inline: Expr | None = None,
    ) -> list[Value]:
        """One `linalg.generic`. With a `kind`, it combines each value with what `outs` holds.

        `inline` is the outlined expression, if any, that this generic is there to compute.
        """
        axes, roots = [*parallel, *reduced], [output.value for output in outputs]
        inputs: dict[Operand, Value] = {}
        values: dict[Expr, Value] = {}
        body = Lines(self)

        def is_inline(x: Expr) -> bool:
            own = x is inline and isinstance(x, Op)
            return bool(self.open_axes(x.varies)) and (own or not self.is_operand(x))

        for x in walk(*roots, into=is_inline):
            if not self.open_axes(x.varies):
                continue
            if not is_inline(x):
                operand = self.operand(x)
                if operand not in inputs:
                    inputs[operand] = self.fresh(Type(x.dtype), "in")
                values[x] = inputs[operand]
            elif isinstance(x, Axis):
                values[x] = body.emit(f"linalg.index {axes.index(x)} : index", Type(INDEX), x.name)
            elif isinstance(x, Load):
                source = self.tensors[x.tensor]
                values[x] = self.element(body, source, x, lambda c: values.get(c) or self.scalar(c))
            else:
                assert isinstance(x, Op)
                children = [values.get(c) or self.scalar(c) for c in x.children]
                values[x] = arithmetic.operation(body, x, children)
        for axis in reduced:  # a loop takes its extent from an operand
            if not any(axis in operand.indices for operand in inputs):
                ruler = Operand(self.empty(roots[0].dtype, [axis.extent]), (axis,))
                inputs[ruler] = self.fresh(Type(roots[0].dtype), "unused")
        outs = [o.outs or self.empty(o.value.dtype, o.shape) for o in outputs]
        olds = [self.fresh(Type(x.dtype), "out") for x in roots]
        news = [values.get(x) or self.scalar(x) for x in roots]
        if kind:
            news = [arithmetic.apply(body, kind, *pair) for pair in zip(olds, news, strict=True)]
        body.add(f"linalg.yield {typed(*news)}")
        indices = [each.indices for each in inputs] + [each.indices for each in outputs]
        maps = commas(affine_map(axes, each) for each in indices)
        loops = commas(['"parallel"'] * len(parallel) + ['"reduction"'] * len(reduced))
        ins = f"ins({typed(*(operand.value for operand in inputs))}) " if inputs else ""
        results = [self.fresh(out.type, o.hint) for out, o in zip(outs, outputs, strict=True)]
        self.add(
            f"linalg.generic {{\n  indexing_maps = [{maps}],\n  iterator_types = [{loops}]\n}} "
            f"{ins}outs({typed(*outs)}) {body.region([*inputs.values(), *olds])}"
            f" -> {types(outs) if len(outs) == 1 else f'({types(outs)})'}",
            *results,
        )
        return results

    def _fold(self, fold: Fold) -> list[Operand]:
        body = TensorBlock(self, pinned=False)
        counter, start, stop, updates = fold.counter, fold.start, fold.stop, fold.updates
        if self.open_axes(start.varies | stop.varies):
            if self.open_axes(counter.extent.varies):
                counter = Axis(counter.name, self._largest(counter.extent))
                updates = tuple(_clamped(x, fold.counter, counter) for x in updates)
            runs = (start <= counter) & (counter < stop)
            updates = tuple(select(runs, u, c) for u, c in zip(updates, fold.carried, strict=True))
            start, stop = ZERO, counter.extent
        spans = [tuple(self.open_axes(carried.over)) for carried in fold.carried]
        inits, names = [], []
        for carried, init, axes in zip(fold.carried, fold.inits, spans, strict=True):
            inits.append(self.tensor(Output(init, axes, hint=carried.slot.name)))
            names.append(self.fresh(inits[-1].type, carried.slot.name))
            body.slots[carried.slot] = Operand(names[-1], axes)
            body.bound.add(carried.slot)
        body.bind(counter)
        yields = [body.tensor(Output(*pair)) for pair in zip(updates, spans, strict=True)]
        results = self.sequential(body, counter, (names, inits, yields), start, stop)
        return [Operand(*pair) for pair in zip(results, spans, strict=True)]

    def outline(self, groups: Sequence[Sequence[Expr]]) -> None:
        """Chooses the subexpressions that get a generic. Each group of roots shares one."""
        owners: dict[Expr, set[Hashable]] = {}
        factors: set[Expr] = set()
        for number, group in enumerate(groups):
            for root in group:
                owners.setdefault(root, set()).add(number)
        for x in reversed(list(walk(*owners))):
            mine = owners.setdefault(x, set())
            reduces = accumulation(x) is not None
            if (reduces or _is_worth_a_tensor(x)) and (len(mine) > 1 or x in factors):
                self.outlined.add(x)
            if isinstance(x, Reduce):
                axes = len(x.body.varies)
                factors.update(f for f in operands(x.body, "mul") if len(f.varies) < axes)
            for position, child in enumerate(x.children):
                if isinstance(x, Fold) and position == 2:
                    continue  # `needed` is a hint, and is not printed
                if mine and (reduces or isinstance(x, Fold)):
                    owners.setdefault(child, set()).add((x, position))
                elif mine:
                    owners.setdefault(child, set()).update([x] if x in self.outlined else mine)


def accumulation(x: Expr) -> tuple[Expr, Reduce] | None:
    """What a reduction starts from, and the reduction."""
    if isinstance(x, Reduce):
        return identity(x.kind, x.dtype), x
    match x:
        case Op(name=name, children=(first, Reduce(kind=kind) as reduce)) if name == kind:
            return (first, reduce) if x.varies <= reduce.varies else None
    return None


def _clamped(x: Expr, axis: Axis, wide: Axis) -> Expr:
    """`x` along a longer axis, which stays at the end of the old one once it has reached it."""
    return substitute(x, {axis: op("max", op("min", wide, axis.extent - 1), ZERO)})


def _is_worth_a_tensor(x: Expr) -> bool:
    """Conversions and index arithmetic are simply repeated wherever they are used."""
    while widened := operands(x, "cast"):
        (x,) = widened
    return isinstance(x, Op) and x.dtype.is_float


def part_type(whole: Value, window: Window) -> Type:
    return shaped(whole.type.kind, whole.type.dtype, window.shape)
