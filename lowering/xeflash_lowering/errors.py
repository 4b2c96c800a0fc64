"""Errors that point into the user's source."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xeflash_runtime.artifact import Error


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    column: int
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def printable(text: str) -> str:
    """A user's text, with a space for each character that could steer a terminal."""
    return "".join(each if each.isprintable() else " " for each in text)


class CompileError(Error):
    """Says where, what, and what to do."""

    def __init__(self, message: str, location: Location | None = None, note: str = "") -> None:
        self.message, self.location, self.note = message, location, note
        lines = [f"{location}: error: {message}" if location else message]
        if location and location.text:
            start = max(0, location.column - 61)  # an exported line can hold megabytes of weights
            lines.append("    " + location.text[start : start + 120])
            lines.append("    " + " " * (location.column - 1 - start) + "^")
        if note:
            lines.append(f"note: {note}")
        super().__init__("\n".join(map(printable, "\n".join(lines).split("\n"))))


@contextmanager
def refusing_depth(location: Location | None = None) -> Iterator[None]:
    """Passes recurse over expressions, and a chain inside one loop cannot be cut into kernels."""
    try:
        yield
    except RecursionError:
        message = "a chain of scalar operations is too long to compile"
        note = "keep each chain in a loop, a reduction or a traced function below 80 operations"
        raise CompileError(message, location, note) from None
