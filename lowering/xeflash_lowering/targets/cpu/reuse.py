"""Let private buffers that are never in use together share memory, and so cache lines."""

from dataclasses import replace

from ...codegen.memory import bytes_of
from ...errors import CompileError
from ...ir import index
from ...ir.expr import ONE, Load, Symbol, Tensor
from ...ir.kernel import For, Kernel, Statement, Write, exprs_of, rewrite_kernel, statements
from ...ir.patterns import tensors_read
from ...ir.rewrite import find
from .buffers import relocated

STACK_BYTES = 2**20  # what the artifact format promises a kernel


def reuse_buffers(kernel: Kernel) -> Kernel:
    kernel = _without_unread_stores(kernel)
    free_from: dict[Tensor, int] = {}
    homes: dict[Tensor, Tensor] = {}
    for tensor, (first, last) in sorted(_lifetimes(kernel).items(), key=lambda item: item[1]):
        alike = (x for x in free_from if (x.shape, x.dtype) == (tensor.shape, tensor.dtype))
        homes[tensor] = next((x for x in alike if free_from[x] < first), tensor)
        free_from[homes[tensor]] = last
    if (total := sum(index.fixed(bytes_of(tensor)) for tensor in free_from)) > STACK_BYTES:
        raise CompileError(
            f"{kernel.name} would need {total:,} bytes of stack, and may take {STACK_BYTES:,}",
            note="too many values are in use at once; return one, so that it is stored",
        )

    return replace(kernel, body=relocated(kernel.body, {x: home[()] for x, home in homes.items()}))


def _without_unread_stores(kernel: Kernel) -> Kernel:
    """A loop that stores a tile and also holds all its readers keeps it in registers."""
    read = set(tensors_read(*(x for each in statements(kernel.body) for x in exprs_of(each))))

    def is_unread(each: Statement) -> bool:
        private = isinstance(each, Write) and each.store.tensor.space == "private"
        return isinstance(each, Write) and private and each.store.tensor not in read

    return rewrite_kernel(kernel, lambda each: () if is_unread(each) else None)


def _lifetimes(kernel: Kernel) -> dict[Tensor, tuple[int, int]]:
    """In positions of statements. What is in use outside a loop and in it, is so throughout it.

    So is what only some of a loop's steps fill, since the others read what those left.
    """
    spans: dict[Tensor, tuple[int, int]] = {}
    loops: list[tuple[For, int, int]] = []
    for at, each in enumerate(statements(kernel.body)):
        end = at + len(list(statements([each]))) - 1
        loops += [(each, at, end)] if isinstance(each, For) else []
        used = [load.tensor for load in find(Load, *exprs_of(each))]
        for tensor in used + ([each.store.tensor] if isinstance(each, Write) else []):
            if tensor.space == "private":
                first, last = spans.get(tensor, (at, end))
                spans[tensor] = first, max(last, end)
    for tensor, (first, last) in spans.items():
        deciding: set[Symbol] = set()  # what decides whether its first use happens
        for loop, start, end in reversed(loops):
            is_inside = start < first and last <= end and loop.counter not in deciding
            if first <= end and last >= start and not is_inside:
                if start <= first and loop.counter.extent is ONE:
                    deciding |= loop.stop.varies
                first, last = min(first, start), max(last, end)
        spans[tensor] = first, last
    return spans
