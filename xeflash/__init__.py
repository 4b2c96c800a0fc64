"""Fused attention for Intel GPUs and for CPUs, from MLIR linalg or from arrays."""

from xeflash_runtime.artifact import Error
from xeflash_runtime.program import Program

from .compiling import compile
from .frontend.api import attention, attention_paged, attention_varlen
from .probes.loading import load

__all__ = [
    "Error",
    "Program",
    "attention",
    "attention_paged",
    "attention_varlen",
    "compile",
    "load",
]
