"""Runs SPIR-V kernels in NumPy, and raises where a GPU's behaviour would be undefined."""

from xeflash_runtime.simulator.errors import UndefinedBehaviour
from xeflash_runtime.simulator.module import Module
from xeflash_runtime.simulator.regions import Buffer

__all__ = ["Buffer", "Module", "UndefinedBehaviour"]
