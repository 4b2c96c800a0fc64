"""The targets, by name."""

from dataclasses import replace

from ..errors import CompileError
from .base import Target
from .cpu import CPU
from .xe import XE2, XE_HPC

TARGETS: dict[str, Target] = {target.name: target for target in (XE2, XE_HPC, CPU)}


def find_target(name: str, vector_lanes: int | None = None) -> Target:
    """`vector_lanes` fits the `cpu` target to a device without AVX-512. Its code runs on any."""
    if name not in TARGETS:
        raise CompileError(f"unknown target {name!r}", note=f"choose from {', '.join(TARGETS)}")
    if name == CPU.name and vector_lanes is not None and vector_lanes < CPU.lanes:
        return replace(CPU, lanes=8, registers=16)
    return TARGETS[name]
