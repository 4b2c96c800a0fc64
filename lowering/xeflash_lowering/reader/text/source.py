"""Positions in a file."""

import re
from bisect import bisect_right

from ...errors import Location


class Source:
    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")), file
        self._lines = [0, *(match.end() for match in re.finditer("\n", self.text))]
        self._splits = [match.start() for match in re.finditer(r"// -----(?=\s)", self.text)]
        self._last = (0, "")

    def location(self, position: int) -> Location:
        position = min(position, len(self.text))
        line = bisect_right(self._lines, position)
        start = self._lines[line - 1]
        if self._last[0] != line:  # a whole program may stand on one line: share it
            end = self._lines[line] if line < len(self._lines) else None
            self._last = line, self.text[start:end].rstrip("\n")
        return Location(self.file, line, position - start + 1, self._last[1])

    def part(self, position: int) -> int:
        """How many `// -----` splits come before `position`."""
        return bisect_right(self._splits, position)
