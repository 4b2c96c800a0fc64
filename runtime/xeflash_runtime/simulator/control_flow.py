"""Orders blocks so that lanes which part ways meet again as early as they can.

Of the blocks that lanes wait at, the one with the lowest place runs next. A place is a tuple: the
headers of the loops around the block, then the block, each by its number in reverse postorder.

    entry (0,)   header (1, 1)   then (1, 2)   latch (1, 3)   next trip (1, LAST)   exit (4,)

So a join waits for both arms, a loop's next trip for all of this one, and its exit for the last.
"""

import sys
from collections.abc import Mapping, Sequence

from xeflash_runtime.simulator.errors import Unsupported

Place = tuple[int, ...]
LAST = sys.maxsize


def _reverse_postorder(entry: int, successors: Mapping[int, Sequence[int]]) -> list[int]:
    finished, seen = [], {entry}
    path = [(entry, iter(successors[entry]))]
    while path:
        block, targets = path[-1]
        target = next((each for each in targets if each not in seen), None)
        if target is None:
            finished.append(block)
            path.pop()
        else:
            seen.add(target)
            path.append((target, iter(successors[target])))
    return finished[::-1]


def place_blocks(entry: int, successors: Mapping[int, Sequence[int]]) -> dict[int, Place]:
    """The place of each block that can be reached."""
    order = _reverse_postorder(entry, successors)
    number = {block: position for position, block in enumerate(order)}
    predecessors: list[list[int]] = [[] for _ in order]
    for block in order:
        for target in successors[block]:
            predecessors[number[target]].append(number[block])
    loops: list[list[int]] = [[] for _ in order]
    for header, sources in enumerate(predecessors):
        unvisited = [latch for latch in sources if latch >= header]
        body = {header} if unvisited else set()
        while unvisited:
            member = unvisited.pop()
            if member < header:
                raise Unsupported("a loop with more than one entry")
            if member not in body:
                body.add(member)
                unvisited += predecessors[member]
        for member in body:
            loops[member].append(header)
    return {block: (*loops[position], position) for block, position in number.items()}


def waiting_place(source: Place, target: Place) -> Place:
    """Where lanes that branch from `source` to `target` wait their turn."""
    return target if target > source else (*target[:-1], LAST)


def leaves_loop(definition: Place, use: Place) -> bool:
    loops = definition[:-1]
    return use[:-1][: len(loops)] != loops
