"""A progress bar on standard error, drawn only for a terminal."""

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterator

_WIDTH = 24


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int, str], None]]:
    """Gives a function of the steps done, all the steps, and the name of the next one."""
    start = time.monotonic()

    def draw(line: str) -> None:
        if sys.stderr.isatty():
            room = shutil.get_terminal_size().columns - 1
            print(f"\r{line[:room]}\x1b[K", end="", file=sys.stderr, flush=True)

    def update(done: int, total: int, label: str) -> None:
        bar = ("#" * (_WIDTH * done // total)).ljust(_WIDTH, ".")
        draw(f"[{bar}] {done}/{total}  {time.monotonic() - start:.0f} s  {label}")

    try:
        yield update
    finally:
        draw("")
