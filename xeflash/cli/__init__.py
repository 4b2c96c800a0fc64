"""The `xeflash` command. See docs/cli.md.

Each command is a module with `configure(parser)` and `run(options)`, imported only when named.
"""

from .dispatch import main

__all__ = ["main"]
