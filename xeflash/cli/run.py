"""Run an MLIR program or an artifact once, on given or random inputs."""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

from xeflash_runtime.artifact import Array, Error
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.program import Program, load

from ..check.accuracy import Agreement, compare
from ..check.outputs import outputs_of
from ..programs.compiling import compile_source, resolve
from ..programs.source import Source
from .arrays import as_npz, draw, read_npz
from .options import add_device, add_func, add_size, natural
from .output import write


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="an MLIR file, an artifact, or - for MLIR on standard input")
    add_device(parser)
    add_func(parser)
    inputs = parser.add_mutually_exclusive_group()
    inputs.add_argument(
        "--inputs", metavar="FILE.npz", help="holds arg0, ..., and any out0, ... to compare with"
    )
    add_size(inputs)
    parser.add_argument("--seed", type=natural, default=0, help="of the random inputs (default: 0)")
    parser.add_argument("-o", "--output", metavar="FILE.npz", help="gets out0, out1, ...")
    parser.add_argument("--check", action="store_true", help="compare with the NumPy interpreter")
    parser.add_argument(
        "--reference", metavar="FILE.mlir", help="check against this program, as an artifact must"
    )


def run(options: Namespace) -> None:
    program, source = _program(options)
    reference = Source.from_file(options.reference) if options.reference else source
    if options.check and reference is None:
        raise Error("an artifact holds no MLIR to check against: name it with --reference")
    manifest = program.artifact.manifest
    recorded: dict[str, HostArray] = {}
    if options.inputs:
        inputs, recorded = read_npz(options.inputs, manifest.arguments)
    else:
        inputs = draw(manifest.arguments, dict(options.size), options.seed)

    outputs, timing = _call(program, inputs)
    written = [argument for argument in manifest.arguments if argument.access != "read"]
    lines = [f"{program.device}, target {manifest.target}: {timing}"]
    lines += map(_describe, manifest.arguments, inputs)
    declared = [*manifest.results, *written]
    described = list(map(_describe, declared, outputs))
    matches = _compare(recorded, declared, outputs, options.inputs)
    agreements: list[Agreement] = []
    if reference and (options.check or options.reference):
        agreements = _check(reference, options.func, inputs, outputs)
        described = [f"{x}: {y}" for x, y in zip(described, agreements, strict=True)]
    log = sys.stderr if options.output == "-" else sys.stdout
    compared = [f"  {name} against {options.inputs}: {match}" for name, match in matches.items()]
    print(*lines, *described, *compared, sep="\n", file=log)
    if differing := [name for name, match in matches.items() if not match.holds]:
        raise Error(f"the result differs from {', '.join(differing)} in {options.inputs}")
    if not all(agreement.holds for agreement in agreements):
        raise Error("the result differs from the interpreter's by more than the tolerance")
    if agreements:
        print("check passed: the result matches the interpreter's", file=log)
    if options.output:
        write(options.output, as_npz(outputs))


def _program(options: Namespace) -> tuple[Program, Source | None]:
    if _is_artifact(Path(options.file)):
        return load(options.file, options.device, options.target), None
    source = Source.from_file(options.file)
    return compile_source(source, options.func, resolve(options.device, options.target)), source


def _is_artifact(path: Path) -> bool:
    if path.suffix in (".spv", ".ptx", ".json"):
        return True
    return bool(path.name) and path.suffix != ".mlir" and path.with_suffix(".json").is_file()


def _call(program: Program, inputs: Sequence[HostArray]) -> tuple[list[HostArray], str]:
    launches = len(program.plan(*inputs))
    start = time.perf_counter()
    outputs = outputs_of(program, inputs)
    milliseconds = (time.perf_counter() - start) * 1e3
    timing = f"{launches} launch{'' if launches == 1 else 'es'}"
    if program.device.traits.kind != "simulator":
        timing += f", {milliseconds:.2f} ms for the first call"
    return outputs, timing


def _describe(declared: Array, array: HostArray) -> str:
    return f"  {declared.name:5} {'x'.join([*map(str, array.shape), declared.dtype])}"


def _compare(
    recorded: Mapping[str, HostArray],
    declared: Sequence[Array],
    outputs: Sequence[HostArray],
    path: str,
) -> dict[str, Agreement]:
    """A recorded result has rounding errors of its own, so it gets twice the tolerance."""
    matches = {}
    for name, expected in recorded.items():
        number = int(name.removeprefix("out"))
        if number >= len(outputs):
            raise Error(f"{path} holds {name}, but the program has {len(outputs)} outputs")
        if expected.shape != outputs[number].shape or expected.dtype.kind not in "biuf":
            held = f"{expected.dtype} of shape {expected.shape}"
            raise Error(f"{name} in {path} is {held}; the result has shape {outputs[number].shape}")
        match = compare(outputs[number], expected, declared[number].dtype)
        matches[name] = Agreement(match.error, 2 * match.tolerance)
    return matches


def _check(
    source: Source, func: str | None, inputs: Sequence[HostArray], outputs: Sequence[HostArray]
) -> list[Agreement]:
    from ..check.interpreted import check

    return check(source.function(func), inputs, outputs)
