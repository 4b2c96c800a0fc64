"""Compile for a device, through the disk cache. The compiler is imported only on a miss."""

import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache as once
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from xeflash_runtime import cache
from xeflash_runtime.artifact import Artifact
from xeflash_runtime.devices import Device, find_device
from xeflash_runtime.devices.targets import HOST
from xeflash_runtime.program import Program

from .source import Source
from .surroundings import collect_young_objects, fit_for_compiling
from .tuning_store import schedules_for

if TYPE_CHECKING:
    from xeflash_lowering.ir.program import Function
    from xeflash_lowering.targets.base import Target
    from xeflash_lowering.targets.tuning import Settings

_log = logging.getLogger("xeflash")


def compile(
    path_or_text: str | os.PathLike[str],
    func: str | None = None,
    device: str | Device = "auto",
    target: str | None = None,
) -> Program:
    """An MLIR function, ready to be called with arrays.

    Args:
        func: Which function, where the program has several.
        device: `auto`, or one of those that `xeflash devices` lists.
        target: Overrides the target that follows from the device.
    """
    return compile_source(Source.of(path_or_text), func, resolve(device, target))


def resolve(device: str | Device, target: str | None = None) -> Device:
    return device if isinstance(device, Device) else find_device(device, target)


def compile_source(source: Source, func: str | None, device: Device) -> Program:
    read = partial(source.function, func)
    return Program(cached_artifact(read, (source.text, repr(func)), device), device)


def cached_artifact(
    function: Callable[[], "Function"], identity: tuple[str, ...], device: Device
) -> Artifact:
    """`identity` must tell apart all the functions that a caller can give."""
    assert device.target is not None
    tuned = schedules_for(device)
    fit = _hardware(device), device.may_need_source, tuned
    key = cache.key(_compiler_version(), device.target, repr(fit), *identity)
    if (stored := cache.get(key)) is not None:
        return Artifact.from_bytes(stored)
    with fit_for_compiling():
        # Threads that need the same kernel wait here for the first of them.
        if (stored := cache.get(key)) is not None:
            return Artifact.from_bytes(stored)
        started = time.perf_counter()
        from xeflash_lowering.codegen.llvm.backend import warm_up

        warm_up(for_host=device.target == HOST)
        read = function()
        artifact = _compile(read, device, tuned)
        cache.put(key, artifact.to_bytes())
    seconds = time.perf_counter() - started
    arguments = ", ".join(map(repr, read.arguments))
    _log.info("compiled %s(%s) for %s in %.2f s", read.name, arguments, device, seconds)
    return artifact


def target_of(device: Device) -> "Target":
    from xeflash_lowering.targets.cpu.processor import Processor
    from xeflash_lowering.targets.registry import find_target

    assert device.target is not None
    return find_target(device.target, Processor(*_hardware(device)))


def _hardware(device: Device) -> tuple[int, int, str, tuple[str, ...]]:
    features = tuple(sorted(device.features))
    return device.compute_units or 1, device.vector_lanes or 16, device.cpu_name, features


def artifact_for(function: "Function", device: Device, tuned: Mapping[str, "Settings"]) -> Artifact:
    from xeflash_lowering.errors import refusing_depth
    from xeflash_lowering.pipeline import Compilation

    def meanwhile() -> None:
        if device.target == HOST:  # Its thread pool may have to be built too.
            device.open()
        collect_young_objects()

    compilation = Compilation(function, target_of(device), tuned, meanwhile=meanwhile)
    with refusing_depth(function.location):
        return compilation.artifact_with_source if device.may_need_source else compilation.artifact


def _compile(function: "Function", device: Device, tuned: Mapping[str, "Settings"]) -> Artifact:
    try:
        return artifact_for(function, device, tuned)
    except Exception as error:  # Another release, or a similar program, may have been tuned.
        if not tuned:
            raise
        failure = error
    artifact = artifact_for(function, device, {})
    warnings.warn(f"a tuned schedule is ignored, as it does not compile: {failure}", stacklevel=1)
    return artifact


@once
def _compiler_version() -> str:
    """Changes with any file that the generated code depends on, released or not."""
    stamps = []
    for package in ("xeflash", "xeflash_lowering", "xeflash_runtime", "llvmlite"):
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        stamps += sorted(_stamps(os.path.dirname(spec.origin)))
    return cache.key("\n".join(stamps))


def _stamps(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            status = entry.stat()
            yield f"{entry.path} {status.st_size} {status.st_mtime_ns}"
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _stamps(entry.path)
