"""Do not keep a loaded operand in registers through a full step, which needs them most.

q = load                              for t:
for t:                    becomes         q = load;  full step
    full step                             q = load
    steady loop                           steady loop
"""

from dataclasses import replace

from ...ir.kernel import (
    For,
    Kernel,
    Let,
    Statement,
    with_own_copies,
    without_dead_tiles,
)


def reload_operands(kernel: Kernel) -> Kernel:
    def block(body: tuple[Statement, ...]) -> tuple[Statement, ...]:
        loaded = [x for x in body if isinstance(x, Let) and x.layout and x.layout.block]
        return tuple(loop(x, loaded) if isinstance(x, For) else x for x in body)

    def loop(outer: For, loaded: list[Let]) -> For:
        if outer.following is None:
            return replace(outer, body=block(outer.body))
        body = (new for each in outer.body for new in with_own_copies(each, loaded))
        return replace(outer, body=tuple(body))

    return replace(kernel, body=without_dead_tiles(block(kernel.body)))
