"""Do not keep a loaded operand in registers through a full step, which needs them most.

q = load                              for t:
for t:                    becomes         q = load;  full step
    full step                             q = load
    steady loop                           steady loop
"""

from dataclasses import replace

from ...ir.kernel import For, Kernel, Let, Statement, map_exprs, tiles_read, without_dead_tiles
from ...ir.rewrite import replacer


def reload_operands(kernel: Kernel) -> Kernel:
    def block(body: tuple[Statement, ...]) -> tuple[Statement, ...]:
        loaded = [x for x in body if isinstance(x, Let) and x.layout and x.layout.block]
        return tuple(loop(x, loaded) if isinstance(x, For) else x for x in body)

    def loop(outer: For, loaded: list[Let]) -> For:
        if outer.following is None:
            return replace(outer, body=block(outer.body))
        body: list[Statement] = []
        for statement in outer.body:
            for old in (each for each in loaded if each.tile in tiles_read([statement])):
                body.append(new := replace(old, tile=replace(old.tile)))
                (statement,) = map_exprs([statement], replacer({old.ref: new.ref}))
            body.append(statement)
        return replace(outer, body=tuple(body))

    return replace(kernel, body=without_dead_tiles(block(kernel.body)))
