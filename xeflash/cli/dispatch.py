"""Find the command, run it, and turn whatever ends it into an exit status."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from xeflash_lowering.errors import refusing_depth
from xeflash_runtime.errors import Error

from . import interrupts

COMMANDS = {
    "compile": "compile MLIR, or a variant of attention, to an artifact",
    "run": "run an MLIR program or an artifact",
    "opt": "transform MLIR, and print MLIR",
    "report": "show what Intel's compiler makes of an artifact",
    "bench": "measure attention beside other libraries",
    "tune": "search for faster schedules on a device, and store them",
    "devices": "list the devices and their targets",
    "selftest": "check that a device computes the right results",
}
_BROKEN_PIPE = 141


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interrupts.enforced():
            status = _dispatch(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except Error as error:
        located = getattr(error, "location", None) is not None
        print(error if located else f"xeflash: error: {error}", file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"xeflash: error: out of memory. {error}".strip(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(interrupts.MESSAGE, file=sys.stderr)
        return interrupts.STATUS
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    return status


def _dispatch(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="xeflash", description="A compiler for attention on Intel GPUs and on CPUs."
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if arguments and arguments[0] == name:
            module = importlib.import_module(f"{__package__}.{name}")
            command.description = module.__doc__
            module.configure(command)
            command.set_defaults(command=module.run)
    options = parser.parse_args(arguments)
    if options.version:
        from importlib.metadata import version

        print("xeflash", version("xeflash"))
        return 0
    if "command" not in options:
        parser.print_help(sys.stderr)
        return 2
    with refusing_depth():
        return options.command(options) or 0
