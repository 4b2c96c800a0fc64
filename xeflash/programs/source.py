"""A program's text, from wherever the user keeps it."""

import os
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xeflash_runtime.artifact import Error

if TYPE_CHECKING:
    from xeflash_lowering.ir.program import Function

MAX_LENGTH = 2**30


@dataclass(frozen=True)
class Source:
    text: str
    name: str

    def __post_init__(self) -> None:
        _require_length(self.name, len(self.text))

    @classmethod
    def of(cls, path_or_text: str | os.PathLike[str]) -> "Source":
        """A string is a program if it has a body or several lines, and otherwise a path."""
        looks_like_text = isinstance(path_or_text, str) and set(path_or_text) & set("\n{")
        if looks_like_text and not os.path.isfile(path_or_text):
            return cls(str(path_or_text), "<string>")
        if not isinstance(path_or_text, str | os.PathLike):
            raise Error(f"expected a path or MLIR text, got {type(path_or_text).__name__}")
        return cls.from_file(os.fspath(path_or_text))

    @classmethod
    def from_file(cls, path: str) -> "Source":
        """`-` is standard input."""
        data = bytearray()
        try:
            if path != "-":
                _require_length(path, os.path.getsize(path))
            with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
                while chunk := file.read(2**20):  # a pipe has no size, and may have no end
                    data += chunk
                    _require_length(path, len(data))
        except (OSError, ValueError) as error:
            raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        # Bytes that are not UTF-8 can only be in a comment or a string, where they do no harm.
        return cls(data.decode("utf-8", "replace"), "<stdin>" if path == "-" else path)

    def function(self, name: str | None) -> "Function":
        """The function of that name, which a program with only one can do without."""
        from xeflash_lowering.reader import read  # Slow to import.

        return read(self.text, self.name, name)


def _require_length(name: str, length: int) -> None:
    if length > MAX_LENGTH:
        raise Error(f"{name} is larger than the limit of {MAX_LENGTH / 2**30:g} GiB")
