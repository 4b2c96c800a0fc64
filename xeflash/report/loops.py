"""Finds a kernel's steady loop: the path through the loop where it spends its time."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .assembly import FULL_DPAS_ROWS, Instruction

_Test: TypeAlias = Callable[[Instruction], bool]


@dataclass(frozen=True)
class Loop:
    """The instructions of a usual step."""

    path: tuple[Instruction, ...]

    @property
    def mix(self) -> dict[str, int]:
        return dict(Counter(instruction.kind for instruction in self.path).most_common())

    @property
    def dpas(self) -> float:
        """In DPAS of eight rows."""
        return sum(instruction.dpas_rows for instruction in self.path) / FULL_DPAS_ROWS

    @property
    def others(self) -> int:
        return sum(not instruction.is_dpas for instruction in self.path)

    @property
    def has_exp(self) -> bool:
        return any(instruction.is_exp for instruction in self.path)

    @property
    def flops(self) -> int:
        """Those of the DPAS or, in a loop that has none, of the multiply-adds."""
        return sum(x.flops for x in self.path if x.is_dpas) or sum(x.flops for x in self.path)

    @property
    def registers_loaded(self) -> int:
        """From global memory."""
        return sum(x.registers_read for x in self.path if x.kind in ("load", "block load"))


def steady_loop(code: Sequence[Instruction]) -> Loop | None:
    """Of the innermost loops that multiply, the one with the fewest other instructions per flop.

    Loops with a softmax come first, since a product alone says too little about attention.
    """
    uses_dpas = any(instruction.is_dpas for instruction in code)

    def multiplies(instruction: Instruction) -> bool:
        return instruction.is_dpas if uses_dpas else instruction.flops > 0

    for needs in ((multiplies, lambda x: x.is_exp), (multiplies,)):
        loops = [_usual_path(code, *span, multiplies) for span in _innermost(code, needs)]
        if loops:
            return min(loops, key=lambda loop: loop.others / (loop.dpas or loop.flops))
    return None


def _innermost(code: Sequence[Instruction], needs: Sequence[_Test]) -> list[tuple[int, int]]:
    """The first and last positions of the smallest loops that hold all they need."""
    spans = [
        (first, last)
        for last, first in enumerate(instruction.jumps_to for instruction in code)
        if first is not None and first <= last
        if all(any(map(need, code[first : last + 1])) for need in needs)
    ]
    return [
        (first, last)
        for first, last in spans
        if sum(first <= start and end <= last for start, end in spans) == 1
    ]


def _usual_path(code: Sequence[Instruction], first: int, last: int, multiplies: _Test) -> Loop:
    """Takes each forward branch that skips no product, as long as an exponential remains."""
    path = dict(enumerate(code[first : last + 1], first))
    has_exp = Loop(tuple(path.values())).has_exp
    for position in range(first, last):
        end = code[position].jumps_to
        if end is not None and position < end <= last:
            rest = {at: x for at, x in path.items() if not position < at < end}
            keeps_exp = Loop(tuple(rest.values())).has_exp == has_exp
            if keeps_exp and not any(map(multiplies, code[position + 1 : end])):
                path = rest
    return Loop(tuple(path.values()))
