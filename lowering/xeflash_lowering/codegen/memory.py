"""Where each global tensor lies: in which buffer of the call, and with what offset and strides.

Arguments may be any view, so their offsets and strides are values that a launch passes in.
Results and constants are contiguous. Temporaries share one workspace, and reuse each other's bytes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from xeflash_runtime.artifact import ALIGNMENT, WORKSPACE, Formula

from ..ir import index
from ..ir.dtypes import I1, I64, INDEX
from ..ir.expr import ONE, TRUE, ZERO, Expr, Load, Op, Size, Tensor, as_index
from ..ir.interning import remembered
from ..ir.kernel import Kernel, Write, statements, tensors_of
from ..ir.patterns import typical
from ..ir.program import Check, Constant, Function
from ..ir.rewrite import replace as replace_in
from ..ir.rewrite import walk
from ..ir.scalar import cast, equal, op, select
from .formulas import Formulas


@dataclass(frozen=True)
class Placement:
    """`offset` and `strides` count elements. `misalignment` is in bytes, modulo 64."""

    buffer: str
    offset: Expr
    strides: tuple[Expr, ...]
    misalignment: Expr = ZERO


@dataclass(frozen=True)
class Copy:
    """A tensor that is `source` itself where that suits, and else a copy in the workspace.

    Attributes:
        needed: 1 where the call makes the copy, and else 0.
        extents: How much is copied. A dimension that the source broadcasts stays broadcast, and
            the last is the pitch, in whole cache lines.
        order: The dimensions as they lie in the copy, outermost first.
    """

    tensor: Tensor
    source: Tensor
    suits: Expr
    needed: Expr
    extents: tuple[Expr, ...]
    order: tuple[int, ...]


class Memory:
    """
    Attributes:
        quantities: The name of each value that a launch knows and a kernel may use.
        workspace: How many bytes the temporaries take, once `allocate` has placed them.
    """

    def __init__(self, function: Function) -> None:
        self.quantities: dict[Expr, str] = {}
        self.workspace: Expr = ZERO
        self.checks = list(function.checks)
        self.constants = [op for op in function.body if isinstance(op, Constant)]
        self._derived: dict[Expr, Expr] = {}  # the quantities that follow from others
        self.formula = Formulas(self.quantities, self._derived)
        self._placements: dict[Tensor, Placement] = {}
        self._copies: dict[Tensor, Copy] = {}
        self._copy_in: dict[str, Copy] = {}  # by its buffer
        self._usual: dict[Expr, Expr] = {}
        for number, argument in enumerate(function.arguments):
            self._place_argument(argument, f"arg{number}")
        for argument, size in function.size_arguments:
            self._bind_value(f"{self[argument].buffer}.value", size)
        for old, new in function.buffers:
            self._placements[new] = self._placements[old]
        named = [(result, f"out{number}") for number, result in enumerate(function.results)]
        named += [(each.result, f"const{number}") for number, each in enumerate(self.constants)]
        for tensor, name in named:
            self._placements[tensor] = Placement(name, ZERO, contiguous(tensor))

    def __getitem__(self, tensor: Tensor) -> Placement:
        """Any other tensor is a temporary, whose offset is not known until `allocate`."""
        return self._placements.get(tensor) or Placement(WORKSPACE, ZERO, contiguous(tensor))

    def buffer(self, name: str) -> Formula:
        """What a launch passes for one of a kernel's buffers."""
        if (copy := self._copy_in.get(name)) is None:
            return name
        return "select", self.formula(copy.suits), self[copy.source].buffer, WORKSPACE

    def may_be_workspace(self, name: str) -> bool:
        return name == WORKSPACE or name in self._copy_in

    def usually(self, condition: Expr) -> bool:
        """Whether it holds for aligned, contiguous arguments of typical sizes."""
        return bool(typical(cast(replace_in(condition, self._usual), INDEX)))

    def at_launch(self, value: Expr) -> Expr:
        """The same index, which follows from the call, worked out once and not by every worker."""
        known = (quantity for quantity, x in self._derived.items() if x is value)
        return next(known, None) or self._derive(f"derived{len(self.quantities)}", value)

    def reordered(self, tensor: Tensor) -> tuple[Tensor, list[int]]:
        """A view whose last dimension is the one promised to be contiguous, and its dimensions."""
        order = sorted(range(len(tensor.shape)), key=lambda n: n == tensor.contiguous)
        view = Tensor(tensor.name, tensor.dtype, tuple(tensor.shape[n] for n in order))
        strides = tuple(self[tensor].strides[n] for n in order)
        self._placements[view] = replace(self[tensor], strides=strides)
        return view, order

    def copy(self, source: Tensor, suits: Expr, rows: int | None) -> Copy:
        """`suits` must imply a contiguous last dimension. A copy keeps `rows` next to that."""
        name, own, last = f"copy{len(self._copies)}", self[source], len(source.shape) - 1
        rows = last - 1 if rows is None else rows
        order = tuple(sorted(range(last + 1), key=lambda n: (n == last, n == rows)))
        line = ALIGNMENT // source.dtype.bytes
        moves = [TRUE if n in (rows, last) else ~equal(x, 0) for n, x in enumerate(own.strides)]
        extents = [
            select(a, size, op("min", size, 1)) for a, size in zip(moves, source.shape, strict=True)
        ]
        extents[last] = op("max", index.ceil_divide(source.shape[last], line), 1) * line

        def stride(n: int) -> Expr:
            packed = index.product(extents[inner] for inner in order[order.index(n) + 1 :])
            chosen = select(suits, own.strides[n], select(moves[n], packed, 0))
            return self._derive(f"{name}.stride{n}", chosen)

        tensor = Tensor(source.name, source.dtype, source.shape)
        misalignment = self._derive(f"{name}.misalignment", select(suits, own.misalignment, 0))
        strides = (*map(stride, range(last)), ONE)
        self._placements[tensor] = Placement(name, ZERO, strides, misalignment)
        needed = self._derive(f"{name}.needed", select(suits, ZERO, ONE))
        copy = Copy(tensor, source, suits, needed, tuple(extents), order)
        self._copies[tensor] = self._copy_in[name] = copy
        return copy

    def translator(self, tensors: Mapping[Tensor, Tensor]) -> Callable[[Expr], Expr]:
        """Rewrites what a launch knows of some tensors as the same of those that they map to."""
        others: dict[Expr, Expr] = {}
        for old, new in tensors.items():
            pairs = zip(self._facts(old), self._facts(new), strict=True)
            others.update((a, b) for a, b in pairs if a in self.quantities)

        def translate(x: Expr) -> Expr:
            for node in walk(x, into=lambda node: node not in self.quantities):
                if node in self._derived and node not in others:
                    others[node] = translate(self._derived[node])
            return replace_in(x, others)

        return translate

    def _facts(self, tensor: Tensor) -> list[Expr]:
        at, copy = self[tensor], self._copies.get(tensor)
        return [at.offset, at.misalignment, *at.strides, *([copy.needed] if copy else [])]

    def allocate(
        self, launches: Sequence[Sequence[tuple[Kernel, Mapping[Tensor, Tensor]]]]
    ) -> None:
        """Gives each temporary and each copy its offset in the workspace.

        Each variant comes with the tensors that take the place of its kernel's own, if any do.
        """
        first: dict[Tensor, int] = {}
        last: dict[Tensor, int] = {}
        shared: set[Tensor] = set()  # code that serves several launches can hold no offset
        for number, variants in enumerate(launches):
            for kernel, others in variants:
                shared.update(others)
                writes = (x.store.tensor for x in statements(kernel.body) if isinstance(x, Write))
                for tensor in (others.get(each, each) for each in writes):
                    placed = tensor in self._placements and tensor not in self._copies
                    if tensor.space == "global" and not placed:
                        first.setdefault(tensor, number)
                for tensor in others.values() if others else tensors_of(kernel):
                    last[tensor] = number
                    if tensor in self._copies:
                        last[self._copies[tensor].source] = number

        slots: list[list[Tensor]] = []  # the tensors that take turns in each piece of the workspace
        for tensor, number in first.items():
            free = [slot for slot in slots if last[slot[-1]] < number]
            if not free:
                slots.append([tensor])
                continue
            wanted = typical(_lines(tensor))
            min(free, key=lambda slot: abs(typical(_lines(slot[0])) - wanted)).append(tensor)

        offsets: dict[Tensor, Expr] = {}
        for slot in slots:
            size: Expr = ZERO
            for tensor in slot:
                offsets[tensor] = self.workspace // tensor.dtype.bytes
                size = op("max", size, self._lines_taken(tensor, exactly=not shared))
            self.workspace += size * ALIGNMENT
        for tensor in first:  # in this order, a copy's source is placed before the copy
            offset = offsets[tensor]
            if copy := self._copies.get(tensor):
                offset = select(copy.suits, self[copy.source].offset, offset)
            name = f"{self[tensor].buffer}.offset{len(self.quantities)}"
            offset = self._derive(name, offset, even_if_constant=tensor in shared)
            self._placements[tensor] = replace(self[tensor], offset=offset)

    def _lines_taken(self, tensor: Tensor, exactly: bool) -> Expr:
        """The cache lines of the workspace that a temporary or a copy takes.

        Unless `exactly`, a copy has room whether or not the call makes it. In a program of many
        layers, each offset would otherwise list the conditions of all the copies before it.
        """
        if (copy := self._copies.get(tensor)) is None:
            return _lines(tensor)
        if not exactly:
            most = index.product((*tensor.shape[:-1], copy.extents[-1]))
            return most * tensor.dtype.bytes // ALIGNMENT
        return select(copy.suits, 0, index.product(copy.extents) * tensor.dtype.bytes // ALIGNMENT)

    def _quantity(self, name: str, usual: Expr) -> Expr:
        value = cast(Load(Tensor(name, I64, (), "tile"), ()), INDEX)
        self.quantities[value], self._usual[value] = name, usual
        return value

    def _derive(self, name: str, value: Expr, even_if_constant: bool = False) -> Expr:
        """Has the launch work out `value`, so that no kernel has to."""
        if not (value.children or even_if_constant):
            return value
        quantity = self._quantity(name, ZERO)
        self._derived[quantity] = value
        return quantity

    def _bind_value(self, name: str, size: Expr) -> None:
        """The value of a scalar argument gives a size, or must agree with those already known."""
        value = self._quantity(name, size)
        self.checks.insert(0, Check(value >= 0, f"{name} is a size, so it must not be negative"))
        if isinstance(size, Size) and size not in self.quantities:
            self.quantities[size] = name
        else:
            self.checks.append(Check(equal(value, size), f"{name} must be {size}"))

    def _place_argument(self, tensor: Tensor, name: str) -> None:
        for dimension, size in enumerate(tensor.shape):
            if isinstance(size, Size) and size not in self.quantities:
                self.quantities[size] = f"{name}.size{dimension}"
                if size.limit is not None:
                    message = f"{name}.size{dimension} must be below {size.limit}"
                    # Spelt out, since the simplifier takes the limit for granted.
                    self.checks.append(Check(Op("lt", (size, as_index(size.limit)), I1), message))
        strides = tuple(
            step if size is ONE else self._quantity(f"{name}.stride{dimension}", step)
            for dimension, (size, step) in enumerate(
                zip(tensor.shape, contiguous(tensor), strict=True)
            )
        )
        if (unit := tensor.contiguous) is not None:
            message = f"{name} must be contiguous along dimension {unit}"
            self.checks.append(Check(equal(strides[unit], 1), message))
            strides = (*strides[:unit], ONE, *strides[unit + 1 :])
        offset, misalignment = (
            self._quantity(f"{name}.{x}", ZERO) for x in ("offset", "misalignment")
        )
        self._placements[tensor] = Placement(name, offset, strides, misalignment)


@remembered
def contiguous(tensor: Tensor) -> tuple[Expr, ...]:
    return tuple(index.product(tensor.shape[n + 1 :]) for n in range(len(tensor.shape)))


def bytes_of(tensor: Tensor) -> Expr:
    return index.product(tensor.shape) * tensor.dtype.bytes


def _lines(tensor: Tensor) -> Expr:
    return index.ceil_divide(bytes_of(tensor), ALIGNMENT)
