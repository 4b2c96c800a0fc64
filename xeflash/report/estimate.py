"""The speed that a steady loop allows a GPU, by a model with no latency and no idle engine."""

from dataclasses import dataclass

from .gpus import Gpu
from .loops import Loop


@dataclass(frozen=True)
class Estimate:
    """Rates are in flops per second, and count every product that the loop executes.

    Attributes:
        bound: With each engine issuing a register's width in a cycle, beside its matrix unit.
        from_memory: What the bandwidth would feed if no cache served any load.
    """

    gpu: Gpu
    bound: float
    limit: str
    from_memory: float | None


def estimate(loop: Loop, gpu: Gpu) -> Estimate:
    width = gpu.design.register_bytes
    issue = sum(1 if x.is_dpas else -(-x.destination_bytes // width) for x in loop.path)
    matrix = loop.dpas * (gpu.design.dpas_cycles or 0)
    bound = loop.flops / max(issue, matrix) * gpu.engines * gpu.clock_mhz * 1e6
    loaded = loop.registers_loaded * width
    fed = gpu.bandwidth * loop.flops / loaded if gpu.bandwidth and loaded else None
    return Estimate(gpu, bound, "the matrix unit" if matrix >= issue else "instruction issue", fed)
