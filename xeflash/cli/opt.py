"""Apply transformations to an MLIR program, and print the result as MLIR."""

from argparse import ArgumentParser, Namespace

from xeflash_lowering.transforms import TRANSFORMS, optimize, parse_passes

from ..programs.source import Source
from .options import add_func
from .output import write


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="an MLIR file, or - for standard input")
    parser.add_argument(
        "-p",
        "--passes",
        action="append",
        default=[],
        metavar="PASS[,PASS...]",
        help=f"each is NAME or NAME{{option=value flag}}; the names: {', '.join(TRANSFORMS)}",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="instead of standard output")
    add_func(parser)


def run(options: Namespace) -> None:
    transforms = [transform for text in options.passes for transform in parse_passes(text)]
    function = Source.from_file(options.file).function(options.func)
    write(options.output, optimize(function, transforms))
