"""The targets, by name."""

from dataclasses import replace

from ..errors import CompileError
from .base import Target
from .cpu import CPU
from .cpu.host import Host
from .cpu.processor import Processor
from .nvidia import SM80
from .xe import XE2, XE_HPC, XE_HPG, XE_LP

TARGETS: dict[str, Target] = {
    target.name: target for target in (XE2, XE_HPC, XE_HPG, XE_LP, SM80, CPU)
}


def find_target(name: str, processor: Processor | None = None) -> Target:
    """`processor` fits a CPU target to a device. Without it, `host` is this machine."""
    if name == Host.name:
        return Host.of(processor or Processor.here())
    if name not in TARGETS:
        names = ", ".join([*TARGETS, Host.name])
        raise CompileError(f"unknown target {name!r}", note=f"choose from {names}")
    if name == CPU.name and processor is not None:  # the code still runs on any CPU device
        lanes, registers = (16, 32) if processor.lanes >= 16 else (8, 16)
        return replace(CPU, lanes=lanes, registers=registers, workers=processor.workers)
    return TARGETS[name]
