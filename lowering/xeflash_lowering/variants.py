"""One launch on its way from a fused operation to the kernels that a call chooses among."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from .codegen.memory import Copy, Memory
from .ir.dtypes import INDEX
from .ir.expr import TRUE, Axis, Expr, Load, Tensor
from .ir.kernel import Kernel, Layout, Statement, Write, map_exprs, rewrite_kernel, when
from .ir.program import Compute, Store
from .ir.rewrite import rewriter
from .ir.scalar import cast
from .passes.masks.bounds import bound_loops
from .passes.softmax.online import online_softmax
from .passes.tiling.chained_sums import fold_chained_sums
from .passes.tiling.crosswise import CrosswiseSum, add_crosswise_sum, find_crosswise_sum
from .passes.tiling.join_rows import as_scheduled
from .passes.tiling.reorder import read_in_order
from .passes.tiling.stretches import sum_in_stretches
from .passes.tiling.tile import tile
from .passes.tiling.vectorize import vectorize
from .repeats import Outline, Repeat
from .schedule.nest import Nest, describe
from .schedule.operands import Need, Operands
from .schedule.tiles import Schedule
from .targets.base import Target
from .targets.tuning import Settings, tuned_schedule


@dataclass(frozen=True)
class Variant:
    """One kernel, under one schedule. The `fallback` runs where the first variant's guard fails.

    Attributes:
        crosswise: Another kernel's sum, which this one takes on.
        only_if: The calls that it is for.
    """

    name: str
    nest: Nest
    target: Target
    memory: Memory
    tuned: Mapping[str, Settings] = field(default_factory=dict)
    fallback: bool = False
    crosswise: CrosswiseSum | None = None
    only_if: Expr = TRUE

    @cached_property
    def operands(self) -> Operands:
        return Operands(self.nest, self.memory, self.fallback)

    @cached_property
    def schedule(self) -> Schedule:
        default = self.target.schedule(self.nest, self.operands)
        if self.crosswise is not None:
            return self.target.crosswise_schedule(self.nest, default) or default
        return tuned_schedule(self.target, self.nest, default, self.tuned)

    @cached_property
    def _joined(self) -> Nest:
        return as_scheduled(self.nest, self.schedule)

    @cached_property
    def online(self) -> Compute:
        compute = online_softmax(self._joined.compute, self.schedule.keys)
        return fold_chained_sums(compute, self.schedule.keys) if self.nest.products else compute

    @cached_property
    def tiled(self) -> Compute:
        bounded = bound_loops(tile(self.online, self._joined, self.schedule), self.schedule)
        return sum_in_stretches(bounded, self.schedule.stretch, self.schedule.one_loop)

    @cached_property
    def vector(self) -> Kernel:
        kernel = vectorize(self.tiled, self.name, self.schedule.reload)
        return add_crosswise_sum(kernel, self.nest, self.crosswise) if self.crosswise else kernel

    @cached_property
    def lowered(self) -> Kernel:
        kernel = self.target.lower(self.vector, self.schedule, self.operands)
        return replace(kernel, guard=self.operands.guard & self.only_if)

    @cached_property
    def launch(self) -> tuple["Variant", ...]:
        """This variant, and the fallback if its guard can fail."""
        if self.lowered.guard is self.only_if:
            return (self,)
        return self, replace(self, name=f"{self.name}_general", tuned={}, fallback=True)


def share_terms(variants: Sequence[Variant]) -> list[tuple[Variant, ...]]:
    """The choices of each launch, where a kernel may take on the sum of its neighbour."""
    launches: list[tuple[Variant, ...]] = []
    waiting = list(variants)
    while waiting:
        first = waiting.pop(0)
        shared = waiting and (_sharing(waiting[0], first) or _sharing(first, waiting[0]))
        if shared:
            waiting.pop(0)
        launches += shared or [(first,)]
    return launches


def _sharing(host: Variant, other: Variant) -> list[tuple[Variant, ...]]:
    """The two launches. They keep the separate kernels for calls in which sharing does not pay."""
    schedule = host.target.crosswise_schedule(host.nest, host.schedule)
    if schedule is None:
        return []
    found = find_crosswise_sum(host.nest, schedule, other.nest.compute, host.target.workers)
    if found is None:
        return []
    both = replace(host, name=f"{host.name}_shared", crosswise=found, only_if=found.pays)
    finish = replace(
        other, name=f"{other.name}_finish", nest=describe(found.finish), only_if=found.pays
    )
    return [(both,), (finish,)] if found.pays is TRUE else [(both, host), (finish, other)]


class Repacker:
    """Settles what kernels leave to each call: which arrays are copied, and how others are stored.

    A launch that repacks an array goes before the first kernel that reads it. A launch like an
    earlier one repeats that one's kernels, and those that repack for it.
    """

    def __init__(self, target: Target, memory: Memory) -> None:
        self.target, self.memory = target, memory
        self.launches: list[tuple[Compute, tuple[Kernel | Repeat, ...]]] = []
        self._copies: dict[Need, Copy] = {}
        self._copiers: dict[Tensor, Kernel | Repeat] = {}  # what makes each copy
        self._originals: dict[Hashable, tuple[Outline, dict[Kernel, Variant]]] = {}

    def add(self, *choices: Variant) -> None:
        """One launch, which runs the first of `choices` that is for the call."""
        kernels = tuple(kernel for first in choices for kernel in self._kernels(first))
        self.launches.append((choices[-1].nest.compute, kernels))

    def _kernels(self, first: Variant) -> tuple[Kernel | Repeat, ...]:
        compute = first.nest.compute
        if first.crosswise is not None:
            compute = replace(compute, stores=(*compute.stores, first.crosswise.store))
        outline = Outline(compute, self.memory)
        kernels: tuple[Kernel | Repeat, ...]
        if (key := (outline.key, first.only_if)) in self._originals:
            original, variants = self._originals[key]
            tensors = dict(zip(original.tensors, outline.tensors, strict=True))
            kernels = tuple(self._repeat(*each, tensors) for each in variants.items())
        else:
            variants = {self._reading_copies(variant): variant for variant in first.launch}
            self._originals[key], kernels = (outline, variants), tuple(variants)
        return kernels

    def _repeat(self, kernel: Kernel, variant: Variant, tensors: dict[Tensor, Tensor]) -> Repeat:
        translate, copies = self.memory.translator(tensors), {}
        for source, need in variant.operands.repacked.items():
            original = self._copy(need)
            same = replace(need, tensor=tensors[source], layout=translate(need.layout))
            copies[original.tensor] = self._copy(same, like=original).tensor
        return Repeat(kernel, tensors | copies)

    def _reading_copies(self, variant: Variant) -> Kernel:
        kernel = rewrite_kernel(variant.lowered, self._both_ways)
        needs = variant.operands.repacked
        copies = {tensor: self._copy(need).tensor for tensor, need in needs.items()}
        return _reading(kernel, copies) if copies else kernel

    def _both_ways(self, write: Statement) -> list[Statement] | None:
        if not isinstance(write, Write) or write.layout is None or write.layout.only_if is TRUE:
            return None
        suits = self.memory.at_launch(cast(write.layout.only_if, INDEX)) > 0
        plain = replace(write, layout=Layout(write.layout.lanes))
        return [when("in_blocks", suits, [write]), when("by_element", ~suits, [plain])]

    def _copy(self, need: Need, like: Copy | None = None) -> Copy:
        need = replace(need, sizes=TRUE)
        if need not in self._copies:
            name = f"repack{len(self._copies)}"
            copy = self._copies[need] = self.memory.copy(need.tensor, need.layout, need.rows)
            copier: Kernel | Repeat
            if like is None or like.source.contiguous is not None:  # that is read through a view
                copier = self._copiers[copy.tensor] = self._copier(copy, name)
            else:
                tensors = {like.source: copy.source, like.tensor: copy.tensor}
                copier = self._copiers[copy.tensor] = _again(self._copiers[like.tensor], tensors)
            self.launches.append((_copying(copy), (copier,)))
        return self._copies[need]

    def _copier(self, copy: Copy, name: str) -> Kernel:
        kernel = self.target.repack(copy, self.memory, name)
        if kernel is None:
            nest = describe(read_in_order(_copying(copy), self.memory))
            kernel = Variant(name, nest, self.target, self.memory, fallback=True).lowered
        return replace(kernel, grid=(Axis("needed", copy.needed), *kernel.grid))


def _again(earlier: Kernel | Repeat, tensors: dict[Tensor, Tensor]) -> Repeat:
    if isinstance(earlier, Kernel):
        return Repeat(earlier, tensors)
    return Repeat(earlier.original, {old: tensors[new] for old, new in earlier.tensors.items()})


def _copying(copy: Copy) -> Compute:
    extents = (*copy.extents[:-1], copy.source.shape[-1])
    axes = tuple(Axis(f"d{n}", extent) for n, extent in enumerate(extents))
    store = Store(copy.tensor, axes, copy.source[axes])
    tiled = {*copy.order[-2:], copy.source.contiguous}
    return Compute(axes, (store,), untiled=tuple(a for n, a in enumerate(axes) if n not in tiled))


def _reading(kernel: Kernel, copies: Mapping[Tensor, Tensor]) -> Kernel:
    def rule(node: Expr) -> Load | None:
        if isinstance(node, Load) and node.tensor in copies:
            return Load(copies[node.tensor], node.indices, node.mask)
        return None

    return replace(kernel, body=map_exprs(kernel.body, rewriter(rule)))
