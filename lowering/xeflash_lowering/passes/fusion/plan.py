"""Decide which tensors reach memory, and which kernels compute the others for themselves.

Elementwise operations are inlined into their users, unless `recompute` finds that storing one
costs less. That leaves three kinds of reduction:

* Scores: a reduction that feeds another, such as Q·Kᵀ. Each user computes the tile that it needs.
  So it is with a backward pass's dO·Vᵀ, which is only ever used beside the scores.
* Any other contraction gets a kernel, which takes in the elementwise operations after it.
* Statistics, such as a row's maximum, join a kernel that already loops over the same row, or the
  only kernel that needs them. For any other kernel they are stored.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field, replace

from ...ir.expr import TRUE, Axis, Expr, Load, Op, Tensor
from ...ir.index import product, static
from ...ir.patterns import is_exp, tensors_read
from ...ir.rewrite import walk
from .graph import Definition, Graph, flatten, inliner, readers
from .pieces import depths
from .recompute import operands_to_store, tables_to_store
from .updates import Updates

WIDEST_TILE = 256  # beyond it, a consumer needs several tiles, and each would redo the scores
_MOST_NODES, _DEEPEST = 400, 48
# The reasons for never storing a tensor of scores, from the weakest to the strongest.
_NOTHING, _SMALLER, _NONLINEAR, _SOFTMAX = range(4)
_MOST_REDUCTIONS = 8  # two safe softmaxes have this many


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        flat: The definitions, with elementwise producers inlined.
        stored: Each tensor that reaches memory, and why.
        inlined: The reductions that the kernel of each stored tensor computes.
        scores: The contractions that are never stored.
        updates: With elementwise producers inlined. All else that they read is stored.
    """

    flat: Graph
    stored: dict[Tensor, str]
    inlined: dict[Tensor, set[Tensor]]
    scores: set[Tensor]
    updates: Updates = field(default_factory=dict)


def plan(graph: Graph, outputs: list[Tensor], updates: Updates) -> Plan:
    updated = {tensor: "an update starts from it" for tensor in updates if tensor in graph}
    cuts = dict(updated)
    visible = {*outputs, *updated}

    def too_large(definition: Definition) -> bool:
        sources = {load.tensor for load in definition.loads if load.tensor in graph}
        nodes = depths(definition.value)
        too_deep = nodes[definition.value] > _DEEPEST
        if len(sources) > _MOST_REDUCTIONS or len(nodes) > _MOST_NODES or too_deep:
            cuts[definition.tensor] = "it is too long to compute again in each of its users"
        return definition.tensor in cuts

    flat = flatten(graph, too_large)
    roots = [t for t, each in flat.items() if each.reduces or t in cuts or t in visible]
    scores = _choose_scores(flat, roots, visible)
    ends = _Epilogues(graph, flat, visible)
    cuts = updated | {
        ends.last(tensor): "it is a contraction, which its users would have to repeat"
        for tensor in reversed(roots)
        if flat[tensor].contracts and tensor not in scores
    }
    cuts = operands_to_store(graph, flat, cuts, visible, scores) | cuts
    cuts = tables_to_store(graph, flat, {*cuts, *visible}) | cuts
    flat = flatten(graph, lambda each: each.tensor in cuts or too_large(each))
    inline = inliner({t: each for t, each in flat.items() if not (each.reduces or t in cuts)})
    updates = {tensor: [each.map(inline) for each in updates[tensor]] for tensor in updated}
    read = tensors_read(*(x for steps in updates.values() for each in steps for x in each.exprs))
    stored = dict.fromkeys(read, "an update reads it") | cuts | dict.fromkeys(outputs, "")
    return replace(_place(flat, stored, scores), updates=updates)


def _choose_scores(flat: Graph, roots: list[Tensor], outputs: set[Tensor]) -> set[Tensor]:
    reads = readers(flat, roots)
    merits = {
        tensor: merit
        for tensor in roots
        if flat[tensor].contracts and tensor not in outputs
        if (merit := _merit(flat[tensor], reads[tensor]))
    }
    scores: set[Tensor] = set()
    consumers: set[Tensor] = set()
    for tensor in sorted(merits, key=lambda tensor: -merits[tensor]):
        users = {user.tensor for user, _ in reads[tensor]}
        # A tile holds two contractions, not three; nor does it pay to fuse both of one's operands.
        if (
            tensor in consumers
            or users & scores
            or (users & consumers and merits[tensor] < _SOFTMAX)
        ):
            continue
        scores.add(tensor)
        consumers |= users
    others = (t for t in roots if flat[t].contracts and t not in outputs and t not in consumers)
    return scores | {t for t in others if _accompanies(flat[t], reads[t], scores)}


def _accompanies(
    producer: Definition, reads: list[tuple[Definition, Load]], scores: set[Tensor]
) -> bool:
    """Whether a short contraction is only ever summed together with scores of its own shape."""
    depth = static(producer.reductions[-1].axis.extent)
    return (depth or 0) <= WIDEST_TILE and all(
        load.mask is TRUE
        and user.reduces_over(load)
        and any(other.tensor in scores and other.varies == load.varies for other in user.loads)
        for user, load in reads
    )


def _merit(producer: Definition, reads: list[tuple[Definition, Load]]) -> int:
    """How much is gained by never storing `producer`."""
    reducing = [(user, load) for user, load in reads if user.reduces_over(load)]
    if not reducing or any(load.mask is not TRUE for _, load in reads):
        return _NOTHING
    depth = static(producer.reductions[-1].axis.extent)
    contractions = [(user, load) for user, load in reducing if user.contracts]
    if any(user.takes_maximum for user, _ in reducing):
        return _SOFTMAX if contractions or (depth or 0) <= WIDEST_TILE else _NOTHING
    if len(contractions) != 1 or len(reducing) != len(reads):
        return _NOTHING
    ((user, load),) = contractions
    widths = [static(axis.extent) for axis in user.lacking(load)]
    if len(widths) > 1 or any(width is None or width > WIDEST_TILE for width in widths):
        return _NOTHING
    linear = ("add", "sub", "mul", "neg", "cast")
    operations = (node for node in walk(user.value) if isinstance(node, Op))
    if any(node.name not in linear and load in walk(node) for node in operations):
        return _NONLINEAR
    length = static(user.reductions[-1].axis.extent)
    return _SMALLER if depth is not None and (length is None or depth < length) else _NOTHING


class _Epilogues:
    """Finds how far the elementwise operations after a contraction can join its kernel.

    Two matrix products never share one, since the first's tile would fill the registers while
    the second ran. Ask for the last contraction first: it gets the operations that they share.
    """

    def __init__(self, graph: Graph, flat: Graph, outputs: set[Tensor]) -> None:
        self.flat, self.outputs = flat, outputs
        self.tensors = list(graph)
        self.taken: set[Tensor] = set()
        order = {tensor: position for position, tensor in enumerate(graph)}
        self.users = {
            tensor: {order[user.tensor] for user, _ in reads}
            for tensor, reads in readers(graph, self.tensors).items()
        }

    def last(self, start: Tensor) -> Tensor:
        """The last tensor that every use of `start` passes through, element for element."""
        best, tensor = start, start
        pending: list[int] = []
        passed: list[Tensor] = []
        is_matrix = len(self.flat[start].axes) > 1
        while tensor not in self.outputs:
            for position in self.users[tensor] - set(pending):
                heapq.heappush(pending, position)
            if not pending:
                break
            tensor = self.tensors[heapq.heappop(pending)]
            if self.flat[tensor].reduces or (is_matrix and tensor in self.taken):
                break
            passed.append(tensor)
            # A value that the program narrows is stored narrow, for the next contraction's sake.
            worthwhile = tensor.dtype.bits <= best.dtype.bits or tensor in self.outputs
            if not pending and worthwhile and self._one_to_one(self.flat[tensor], start):
                best = tensor
                self.taken.update(passed)
        return best

    @staticmethod
    def _one_to_one(user: Definition, source: Tensor) -> bool:
        loads = [load for load in user.loads if load.tensor is source]
        return (
            len(loads) == 1
            and loads[0].mask is TRUE
            and not user.lacking(loads[0])
            and product(user.tensor.shape) is product(source.shape)
        )


def _place(flat: Graph, stored: dict[Tensor, str], scores: set[Tensor]) -> Plan:
    """From the outputs back, find the kernels that compute each reduction."""
    reads = readers(flat, [t for t, each in flat.items() if each.reduces or t in stored])
    hosts: dict[Tensor, set[Tensor]] = defaultdict(set)
    inlined: dict[Tensor, set[Tensor]] = defaultdict(set)
    row_loops: dict[Tensor, set[Expr]] = defaultdict(set)  # extents that statistics can share
    looped: dict[Tensor, set[Axis]] = defaultdict(set)

    def joins(statistic: Definition, kernel: Tensor, alone: bool) -> bool:
        uses = [
            (user, load) for user, load in reads[statistic.tensor] if kernel in hosts[user.tensor]
        ]
        if any(load.mask is not TRUE for _, load in uses):
            return False
        once_a_row = not any(user.reduces_over(load) for user, load in uses)
        if once_a_row and any(r.axis.extent in row_loops[kernel] for r in statistic.reductions):
            return True
        # The kernel loops over such an axis itself, which it can afford for only one.
        repeats = {axis for user, load in uses for axis in user.lacking(load)}
        contracts = any(flat[each].contracts for each in (kernel, *inlined[kernel]))
        affordable = once_a_row and not contracts and len(repeats | looped[kernel]) == 1
        if alone and affordable:
            looped[kernel] |= repeats
        return alone and (affordable or not repeats)

    for tensor, definition in reversed(flat.items()):
        needing = set[Tensor]().union(*(hosts[user.tensor] for user, _ in reads[tensor]))
        if not needing and tensor not in stored:
            continue
        if definition.is_statistic:
            alone = len(needing) == 1 and tensor not in stored
            hosts[tensor] = {kernel for kernel in needing if joins(definition, kernel, alone)}
            if hosts[tensor] != needing:
                stored.setdefault(tensor, "it is a statistic that another kernel needs")
        elif tensor not in stored:
            hosts[tensor] = needing
        for kernel in hosts[tensor]:
            inlined[kernel].add(tensor)
        if tensor in stored:
            hosts[tensor].add(tensor)
        if (
            definition.is_statistic
            or any(load.tensor in scores for load in definition.loads)
            or any(map(is_exp, walk(*definition.reductions)))
        ):
            for kernel in hosts[tensor]:
                row_loops[kernel].update(each.axis.extent for each in definition.reductions)
    return Plan(
        flat, {tensor: stored[tensor] for tensor in flat if tensor in stored}, inlined, scores
    )
