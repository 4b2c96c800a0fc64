"""Turn loop nests back into structured operations, so that they can be tiled afresh.

A loop that writes disjoint tiles is a substitution:

    for c: y[16*c + k] = f(x[16*c + k])        becomes      y[i] = f(x[i]), with c = i // 16

A loop that updates its tensors element by element is a fold:

    for c: m = max(m, ...); l = l*exp(...)     becomes      l[i] = fold<c>(m = ...; l = ...).l

Any other loop is unrolled if that is small enough, and refused if not.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..errors import CompileError
from ..ir.expr import Expr, Tensor
from ..ir.index import static
from ..ir.program import (
    Compute,
    Constant,
    Function,
    Insert,
    Loop,
    Operation,
    Reshape,
    Slice,
    define,
    results_of,
)
from ..ir.uses import all_operations, destinations, reads, rewrite_bodies
from ..ir.windows import bounded_load
from .raising.loads import bound_axes, load_rewriter, loads_in
from .raising.pull import NotPointwise, Region
from .raising.ranges import even_out
from .raising.unroll import unroll

UNROLL_LIMIT = 2000  # operations


def raise_loops(function: Function) -> Function:
    if not any(isinstance(operation, Loop | Insert) for operation in function.body):
        return function
    constants = [op for op in all_operations(function.body) if isinstance(op, Constant)]
    rest = rewrite_bodies(function, lambda body: (x for x in body if not isinstance(x, Constant)))
    body = _raise([*constants, *rest.body], set(function.outputs), UNROLL_LIMIT)
    return replace(function, body=tuple(body))


def _raise(body: Sequence[Operation], live: set[Tensor], budget: int) -> list[Operation]:
    """The operations that define what is `live`. Adds to it what they read."""
    families = _families(body)
    regions: dict[Operation, Region] = {}
    raised: list[Operation] = []
    for position, operation in reversed(list(enumerate(body))):
        wanted = [tensor for tensor in results_of(operation) if tensor in live]
        if not wanted:
            continue
        made = [operation]
        if family := families.get(operation):
            if family[0] not in regions:
                regions[family[0]] = Region(family)
            try:
                made = [_define(regions[family[0]], tensor, operation) for tensor in wanted]
            except NotPointwise as reason:
                assert isinstance(family[0], Loop)
                steps = _unrolled(family[0], reason, budget)
                start = body.index(family[0])
                earlier = [*body[:start], *steps, *body[start + 1 : position + 1]]
                return _raise(earlier, live, budget - len(steps)) + raised[::-1]
        for each in made:
            live.update(reads(each), destinations(each))
            if isinstance(each, Compute):
                live.update(node.tensor for node in loads_in(*each.exprs))
        raised += reversed(made)
    return raised[::-1]


def _families(body: Sequence[Operation]) -> dict[Operation, list[Operation]]:
    """Each loop or insertion, with the elementwise operations that are raised along with it.

    Those follow a loop with several results: `acc / l` should read both from one fold.
    """
    families: dict[Operation, list[Operation]] = {}
    sources: dict[Tensor, int] = {}
    for position, operation in enumerate(body):
        origin = None
        if isinstance(operation, Loop | Insert):
            families[operation] = [operation]
            if isinstance(operation, Loop) and len(operation.results) > 1:
                origin = None if operation.parallel else position
        elif _is_elementwise(operation):
            origin = max((sources[x] for x in reads(operation) if x in sources), default=None)
            if origin is not None:
                families[operation] = families[body[origin]]
                families[operation].append(operation)
        if origin is not None:
            sources.update(dict.fromkeys(results_of(operation), origin))
    return families


def _is_elementwise(operation: Operation) -> bool:
    if isinstance(operation, Compute):
        return not bound_axes(*operation.exprs)
    return isinstance(operation, Reshape | Slice)


def _define(region: Region, tensor: Tensor, operation: Operation) -> Operation:
    in_bounds = load_rewriter(lambda node: bounded_load(node.tensor, node.indices, node.mask))

    def element(*at: Expr) -> Expr:
        return in_bounds(even_out(*region.expand([tensor[at]])))

    return define(tensor, element, operation.location)


def _unrolled(loop: Loop, reason: NotPointwise, budget: int) -> list[Operation]:
    counts = [static(counter.extent) for counter in loop.counters]
    size = sum(1 for _ in all_operations([loop]))
    if None in counts or math.prod(count or 0 for count in counts) * size > budget:
        note = (
            "a loop must write disjoint tiles, update its tensors element by element,"
            f" or have a constant trip count and unroll to at most {UNROLL_LIMIT} operations"
        )
        raise CompileError(reason.message, reason.location, note) from None
    return unroll(loop)
