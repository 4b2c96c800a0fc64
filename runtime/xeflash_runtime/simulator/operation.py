"""How an instruction is turned, once, into a function on arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xeflash_runtime.simulator.datatypes import VOID, Type
from xeflash_runtime.simulator.declarations import Declarations
from xeflash_runtime.simulator.values import Array


class Operation(NamedTuple):
    """`run` takes the batch and the values of the ids in `reads`."""

    run: Callable[..., Array | None]
    reads: Sequence[int]


@dataclass(frozen=True)
class Site:
    """One instruction, and what is known about it before the launch."""

    module: Declarations
    subgroup_size: int
    result: int
    operands: tuple[int, ...]

    @property
    def type(self) -> Type:
        return self.module.type_of[self.result] if self.result else VOID

    def type_of(self, position: int) -> Type:
        return self.module.type_of[self.operands[position]]

    def constant(self, position: int) -> int:
        if self.operands[position] not in self.module.integers:
            raise ValueError(f"operand {position} must be an integer constant")
        return self.module.integers[self.operands[position]]


Builder = Callable[[Site], Operation]


def per_lane(function: Callable[..., Array]) -> Builder:
    """An instruction whose operands are all values. A signed result is stored as unsigned."""

    def build(site: Site) -> Operation:
        dtype = site.type.dtype
        return Operation(lambda _, *values: function(*values).view(dtype), site.operands)

    return build


def no_effect(site: Site) -> Operation:
    return Operation(lambda _: None, ())
