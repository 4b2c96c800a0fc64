"""Compile to a binary and its .json manifest, or print one stage of the way there."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from xeflash_lowering.codegen.llvm.backend import warm_up
from xeflash_lowering.ir.program import Function
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.schedule.units import Units
from xeflash_lowering.targets.registry import find_target
from xeflash_runtime.devices import TARGETS, find_device
from xeflash_runtime.devices.targets import HOST, PTX_TARGET
from xeflash_runtime.errors import Error

from ..programs.compiling import target_of
from ..programs.source import Source
from ..programs.surroundings import fit_for_compiling
from .attention import Variant, add_options
from .explain import explain
from .options import add_func
from .output import write
from .stages import STAGES, printer_for


def configure(parser: ArgumentParser) -> None:
    program = parser.add_mutually_exclusive_group(required=True)
    program.add_argument("file", nargs="?", help="an MLIR file, or - for standard input")
    program.add_argument("--attention", action="store_true", help="a variant of the Python API")
    parser.add_argument("--target", default="xe2", help=f"{', '.join(TARGETS)} (default: xe2)")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="where the binary goes (default: the input's name with .spv, in this folder), "
        "or the stage (default: standard output)",
    )
    parser.add_argument("--emit", metavar="STAGE", help=f"print a stage: {', '.join(STAGES)}")
    parser.add_argument(
        "--explain", action="store_true", help="list the kernels, and why each is one"
    )
    add_func(parser)
    add_options(parser)


@fit_for_compiling()
def run(options: Namespace) -> None:
    # As in Python, the environment sets the host's features and its number of threads.
    target = target_of(find_device(HOST)) if options.target == HOST else find_target(options.target)
    stage = options.emit and printer_for(options.emit, target)
    saves = not stage and (options.output or not options.explain)
    if saves:
        warm_up(for_host=options.target == HOST)
    compilation = Compilation(_function(options, target.units), target)
    if stage:
        text = stage(compilation)
        if isinstance(text, bytes) and options.output in (None, "-") and sys.stdout.isatty():
            raise Error(f"{options.emit} is binary: name a file with -o, or pipe it to spirv-dis")
        write(options.output, text)
    elif saves:
        destination = _destination(options)
        compilation.artifact_with_source.save(destination)
        if options.attention:
            names = (f"arg{n} is {x.name}" for n, x in enumerate(compilation.read.arguments))
            print(f"{destination}: {', '.join(names)}")
    if options.explain:
        print(explain(compilation), file=sys.stderr if stage else sys.stdout)


def _function(options: Namespace, units: Units) -> Function:
    variant = Variant.from_options(options)
    if options.attention:
        return variant.function(options.target, units)
    if variant != Variant():
        raise Error("the options that describe attention need --attention, and no file")

    return Source.from_file(options.file).function(options.func)


def _destination(options: Namespace) -> Path:
    if options.output == "-" or (options.output is None and options.file == "-"):
        raise Error("an artifact is two files: name its binary, as in -o attn.spv")
    suffix = {HOST: ".o", PTX_TARGET: ".ptx"}.get(options.target, ".spv")
    path = Path(options.output or Path(options.file or "attention").stem + suffix)
    if options.file and path.resolve() == Path(options.file).resolve():
        raise Error(f"{path} is the input: name another file with -o")
    return path
