"""A program's text, from wherever the user keeps it."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from xeflash_runtime.artifact import Error


@dataclass(frozen=True)
class Source:
    text: str
    name: str

    @classmethod
    def of(cls, path_or_text: str | os.PathLike[str]) -> "Source":
        """A string is a program if it has a body or several lines, and otherwise a path."""
        looks_like_text = isinstance(path_or_text, str) and set(path_or_text) & set("\n{")
        if looks_like_text and not os.path.isfile(path_or_text):
            return cls(str(path_or_text).removeprefix("\ufeff"), "<string>")
        if not isinstance(path_or_text, str | os.PathLike):
            raise Error(f"expected a path or MLIR text, got {type(path_or_text).__name__}")
        return cls.from_file(os.fspath(path_or_text))

    @classmethod
    def from_file(cls, path: str) -> "Source":
        """`-` is standard input."""
        try:
            data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        except (OSError, ValueError) as error:
            raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        # Bytes that are not UTF-8 can only be in a comment or a string, where they do no harm.
        return cls(data.decode("utf-8-sig", "replace"), "<stdin>" if path == "-" else path)
