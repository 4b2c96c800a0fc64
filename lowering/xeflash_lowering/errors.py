"""Errors that point into the user's source."""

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


class CompileError(Error):
    """Says where, what, and what to do."""

    def __init__(self, message: str, location: Location | None = None, note: str = "") -> None:
        self.message, self.location, self.note = message, location, note
        lines = [f"{location}: error: {message}" if location else message]
        if location and location.text:
            start = max(0, location.column - 61)  # an exported line can hold megabytes of weights
            lines.append("    " + location.text[start : start + 120].expandtabs(1))
            lines.append("    " + " " * (location.column - 1 - start) + "^")
        if note:
            lines.append(f"note: {note}")
        super().__init__("\n".join(lines))
