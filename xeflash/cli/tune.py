"""Search for faster schedules on a device, and store them for later calls."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from xeflash_runtime.devices import Device, find_device
from xeflash_runtime.errors import Error

from ..bench.workloads import DTYPES, STANDARD, parse_shape
from ..programs import tuning_store as store
from ..programs.source import Source
from .arrays import draw
from .options import add_device, add_func, add_size, duration, names
from .table import table

if TYPE_CHECKING:
    from ..tune.subjects import Subject

_WORKLOADS = {workload.name: workload for workload in STANDARD}


def configure(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("file", nargs="?", help="an MLIR file, or - for standard input")
    what(
        "--shape",
        action="append",
        help="of xeflash.attention, as for bench: heads=8,queries=512,causal; may be repeated",
    )
    what("--workload", type=names(_WORKLOADS), metavar="NAME[,...]", help=", ".join(_WORKLOADS))
    what("--list", action="store_true", help="show the stored results of all devices")
    what("--forget", type=names(), metavar="ID[,...]", help="remove results; all removes every one")
    add_device(parser)
    add_func(parser)
    add_size(parser)
    add = parser.add_argument
    add(
        "--dtype",
        type=names(DTYPES),
        metavar="TYPE[,...]",
        help=f"for attention, of {', '.join(DTYPES)} (default: f16)",
    )
    add(
        "--seconds",
        type=duration,
        default=60.0,
        help="the budget for each program, shape and dtype (default: 60)",
    )


def run(options: Namespace) -> None:
    if options.list:
        _list()
    elif options.forget:
        _forget(options.forget)
    else:
        _tune(options)


def _tune(options: Namespace) -> None:
    from ..tune.tuner import tune

    if options.file and options.dtype:
        raise Error("--dtype is for --shape and --workload; an MLIR file has its own types")
    if not options.file and (options.size or options.func):
        raise Error("--size and --func are for an MLIR file")
    device = find_device(options.device, options.target)
    if device.traits.kind == "simulator":
        raise Error(f"cannot tune on {device.spec}: its timings say nothing about a device")
    for subject in _subjects(options, device):
        print(f"{subject.name} on {device}, target {device.target}", flush=True)
        tune(subject, device, options.seconds, partial(print, flush=True))


def _subjects(options: Namespace, device: Device) -> Iterator["Subject"]:
    from ..tune.subjects import from_function, from_workload

    if options.file:
        from ..programs.compiling import compile_source

        source = Source.from_file(options.file)
        arguments = compile_source(source, options.func, device).artifact.manifest.arguments
        inputs = draw(arguments, dict(options.size), seed=0)
        yield from_function(source.name, source.function(options.func), inputs)
    workloads = [_WORKLOADS[name] for name in options.workload or ()]
    for workload in workloads + [parse_shape(text) for text in options.shape or ()]:
        for dtype in options.dtype or ["f16"]:
            yield from_workload(workload, dtype, device)


def _list() -> None:
    records, problems = store.everything()
    rows = [
        (
            _id(path),
            " ".join(filter(None, (x.device, x.driver))),
            x.target,
            x.program,
            store.describe(x.schedule),
            f"{x.speedup:.2f}x",
        )
        for path, x in records.items()
    ]
    if rows:
        print(table([("id", "device", "target", "tuned for", "schedule", "speedup"), *rows]))
    print(f"{len(rows)} stored in {store.directory()}")
    _warn(problems)


def _forget(ids: list[str]) -> None:
    records, problems = store.everything()
    if unknown := set(ids) - {"all", *map(_id, records)}:
        raise Error(f"no result has the id {min(unknown)!r}; see `xeflash tune --list`")
    paths = [path for path in records if "all" in ids or _id(path) in ids]
    for path in paths:
        store.forget(path)
    print(f"{len(paths)} forgotten")
    _warn(problems)


def _id(path: Path) -> str:
    return path.parent.name[:4] + path.stem[:6]


def _warn(problems: list[str]) -> None:
    for problem in problems:
        print(f"xeflash: warning: {problem}", file=sys.stderr)
