"""What all transformations share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from ..errors import CompileError
from ..ir.program import Function
from ..printer import print_function


class Transform(ABC):
    """A frozen dataclass whose fields are its options. Calling it gives an equivalent function."""

    name: ClassVar[str]

    @abstractmethod
    def __call__(self, function: Function) -> Function: ...

    def text(self, function: Function) -> str:
        """The transformed function as MLIR."""
        return print_function(self(function))

    def at_least(self, option: str, least: int, *values: int) -> None:
        for value in values:
            if value < least:
                raise CompileError(f"{self.name}: {option} must be at least {least}, not {value}")


def optimize(function: Function, transforms: Sequence[Transform]) -> str:
    """The MLIR after all of `transforms`, in the form that the last one gives it."""
    for transform in transforms[:-1]:
        function = transform(function)
    return transforms[-1].text(function) if transforms else print_function(function)
