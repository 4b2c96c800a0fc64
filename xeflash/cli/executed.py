"""The call that `xeflash report` emulates: its arguments, and what it executed, in words."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from xeflash_runtime.artifact import Artifact, Error
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.program import Program

from ..report import Executed, execute
from ..report.executed import SAMPLE_THREADS
from ..report.timing import LOADS
from .arrays import draw, read_npz
from .options import add_size

_LEAST_SHARE = 0.01


def add_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("a call to emulate; any of these asks for one")
    inputs = group.add_mutually_exclusive_group()
    inputs.add_argument("--inputs", metavar="FILE.npz", help="holds arg0, arg1, ...")
    add_size(inputs)
    group.add_argument(
        "--strides",
        type=_strides,
        action="append",
        default=[],
        metavar="argN=STRIDE,...[+OFFSET]",
        help="in elements, with an offset from an aligned address (default: contiguous)",
    )
    group.add_argument("--call", action="store_true", help="with the default sizes")
    group.add_argument(
        "--exact", action="store_true", help="emulate every thread of a large launch"
    )


def _strides(text: str) -> tuple[str, list[int], int]:
    if not (parts := re.fullmatch(r"(\w+)=(-?\d{1,12}(?:,-?\d{1,12})*)(?:\+(\d{1,12}))?", text)):
        raise ArgumentTypeError(f"expected something like arg0=4096,64,512,1+8, not {text!r}")
    return parts[1], list(map(int, parts[2].split(","))), int(parts[3] or 0)


def arguments(artifact: Artifact, options: Namespace) -> list[HostArray] | None:
    """None if the options ask for no call."""
    if not any((options.inputs, options.size, options.strides, options.call, options.exact)):
        return None
    declared = artifact.manifest.arguments
    if options.inputs:
        values, _ = read_npz(options.inputs, declared)
    else:
        values = draw(declared, dict(options.size), seed=0)
    arrays = {argument.name: array for argument, array in zip(declared, values, strict=True)}
    for name, strides, offset in options.strides:
        if name not in arrays:
            raise Error(f"the artifact has no argument {name}; it has {', '.join(arrays)}")
        if len(strides) != arrays[name].ndim:
            raise Error(f"{name} has {arrays[name].ndim} dimensions, but {len(strides)} strides")
        arrays[name] = _laid_out(arrays[name], strides, offset)
    return list(arrays.values())


def _laid_out(array: HostArray, strides: Sequence[int], offset: int) -> HostArray:
    reaches = [max(n - 1, 0) * stride for n, stride in zip(array.shape, strides, strict=True)]
    memory = np.zeros(offset + sum(map(abs, reaches)) + 1, array.dtype)
    first = offset - sum(reach for reach in reaches if reach < 0)
    in_bytes = [stride * array.itemsize for stride in strides]
    view = np.ndarray(array.shape, array.dtype, memory, first * array.itemsize, in_bytes)
    view[...] = array
    return view


def launches(
    artifact: Artifact, arrays: Sequence[HostArray], gpu: str, options: Namespace
) -> list[Executed]:
    return execute(
        lambda device: Program(artifact, device)(*arrays),
        gpu,
        opencl_c=options.opencl_c,
        target=artifact.manifest.target,
        most_threads=None if options.exact else SAMPLE_THREADS,
    )


def facts(kernel: Executed) -> Iterator[tuple[str, str]]:
    """Labels and their texts. A loop with under 1% of the instructions is left out."""
    launched = kernel.launched
    basis = "all emulated, so the counts are exact"
    if not kernel.is_exact:
        basis = f"the counts are estimates from {launched.emulated:,} that were emulated"
    yield "launch", f"{kernel.threads:,.0f} threads in {launched.groups:,} work-groups; {basis}"
    yield "executed", f"{kernel.instructions:,.0f} instructions: {_mix(kernel.mix, 1)}"
    if kernel.dpas:
        yield "per DPAS", f"{kernel.others / kernel.dpas:.1f} other instructions"
        shares = " / ".join(f"{kernel.matrix_share(loads):.0%}" for loads in LOADS)
        yield "estimate", f"{shares} of the matrix unit's peak, with {' / '.join(LOADS)} loads"
    for part in kernel.parts:
        share = sum(part.mix.values()) / kernel.instructions
        if share >= _LEAST_SHARE:
            label = f"loop at {part.span.start}" if part.span else "in no loop"
            each = f"{part.trips:,.0f} trips" if part.span else f"{part.trips:,.0f} threads"
            ratio = f"{part.others / part.dpas:.1f} others per DPAS; " if part.dpas else ""
            yield label, f"{share:.0%}; {ratio}{each}, each {_mix(part.mix, part.trips)}"


def _mix(counts: Mapping[str, float], divisor: float) -> str:
    shown = {kind: round(count / max(divisor, 1), 1) for kind, count in counts.items()}
    return ", ".join(f"{n:,.1f}".removesuffix(".0") + f" {kind}" for kind, n in shown.items() if n)
