"""An update is two steps: a copy of the tensor that it starts from, and the stores onto that copy.

    y = x, with y[at[u]] = new[u]      becomes      y[i] = x[i],   and then   y[at[u]] = new[u]

The copy is an ordinary definition, which may take in the operations that make `x`. Updates that
follow each other share one copy. Where `x` is a buffer, `protect_buffers` drops the copy.
"""

from collections import Counter
from dataclasses import replace

from ...ir.expr import Tensor
from ...ir.program import Compute, Function, Operation, define_copy
from ...ir.uses import reads

Updates = dict[Tensor, list[Compute]]  # what is stored onto each tensor once it is defined


def split_updates(function: Function) -> tuple[Function, Updates]:
    """The function with a copy in the place of each update, and the stores that it lacks."""
    uses = Counter([*function.outputs, *(tensor for op in function.body for tensor in reads(op))])
    updates: Updates = {}
    origins: dict[Tensor, Tensor] = {}
    body: list[Operation] = []
    for operation in function.body:
        if isinstance(operation, Compute) and operation.updated:
            (origin,), result, steps = operation.updated, operation.stores[0].tensor, [operation]
            if origin in updates and uses[origin] == 1:
                origin, steps = origins[origin], [*updates.pop(origin), operation]
            origins[result], updates[result] = origin, [_onto(result, step) for step in steps]
            operation = define_copy(result, origin, operation.location)
        body.append(operation)
    return replace(function, body=tuple(body)), updates


def _onto(tensor: Tensor, update: Compute) -> Compute:
    stores = tuple(replace(store, tensor=tensor, onto=tensor) for store in update.stores)
    return replace(update, stores=stores, reason="it writes only the elements that change")
