"""Give every output a buffer that a kernel can write."""

from dataclasses import replace

from ...ir.expr import Load, Reduce, Tensor
from ...ir.patterns import tensors_read
from ...ir.program import Compute, Function, define_copy, results_of
from ...ir.rewrite import find


def own_outputs(function: Function) -> Function:
    """Copy each output that is an argument, a constant, or another output too."""
    unclaimed = {t for op in function.body if isinstance(op, Compute) for t in results_of(op)}
    copies: list[Compute] = []

    def own(tensor: Tensor) -> Tensor:
        if tensor in unclaimed:
            unclaimed.remove(tensor)
            return tensor
        copies.append(_copy(tensor))
        return copies[-1].stores[0].tensor

    results = tuple(map(own, function.results))
    buffers = tuple((old, new if new is old else own(new)) for old, new in function.buffers)
    function = replace(function, body=(*function.body, *copies), buffers=buffers)
    return function.with_results(results)


def protect_buffers(function: Function) -> Function:
    """After fusion: write a memref in place, unless its old contents are still to be read."""
    kernels = [op for op in function.body if isinstance(op, Compute)]
    copies: list[Compute] = []

    def protect(old: Tensor, new: Tensor) -> Tensor:
        first = next(n for n, kernel in enumerate(kernels) if new in results_of(kernel))
        is_updated = any(new in kernel.updated for kernel in kernels)
        in_place = is_updated and _only_copies(kernels[first], old)
        writer, *later = kernels[first + 1 if in_place else first :]
        read_later = tensors_read(*(x for kernel in later for x in kernel.exprs))
        if _reads_elsewhere(writer, old) or old in read_later:
            copies.append(replace(_copy(new), reason="the buffer that it updates was still in use"))
            return copies[-1].stores[0].tensor
        if in_place:
            (store,) = writer.stores
            kernels[first : first + 2] = [replace(writer, stores=(replace(store, onto=old),))]
        return new

    buffers = tuple(
        (old, new if new is old else protect(old, new)) for old, new in function.buffers
    )
    constants = (op for op in function.body if not isinstance(op, Compute))
    return replace(function, body=(*constants, *kernels, *copies), buffers=buffers)


def _only_copies(kernel: Compute, source: Tensor) -> bool:
    return all(store.value is source[store.indices] for store in kernel.stores)


def _reads_elsewhere(writer: Compute, old: Tensor) -> bool:
    """A worker may read the very element that it then writes, if no other worker does."""
    store, *others = writer.stores
    shared = bool(others or (store.onto and find(Reduce, *writer.exprs)))
    loads = (load for load in find(Load, *writer.exprs) if load.tensor is old)
    return any(shared or load.indices != store.indices for load in loads)


def _copy(tensor: Tensor) -> Compute:
    return define_copy(replace(tensor), tensor)
