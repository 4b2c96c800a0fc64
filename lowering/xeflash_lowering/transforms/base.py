"""What all transformations share."""

from abc import ABC, abstractmethod
from typing import ClassVar

from ..errors import CompileError
from ..ir.program import Function


class Transform(ABC):
    """A frozen dataclass whose fields are its options. Calling it gives an equivalent function."""

    name: ClassVar[str]

    @abstractmethod
    def __call__(self, function: Function) -> Function: ...

    def at_least(self, option: str, least: int, *values: int) -> None:
        for value in values:
            if value < least:
                raise CompileError(f"{self.name}: {option} must be at least {least}, not {value}")
