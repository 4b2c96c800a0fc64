"""What the CPU targets need to know of a device."""

import os
from dataclasses import dataclass
from typing import Self

WORKERS_OF_A_THREAD = 4  # several, so that uneven pieces of work even out


@dataclass(frozen=True)
class Processor:
    """
    Attributes:
        lanes: f32 values in a vector register, as an OpenCL driver reports it.
        name, features: As LLVM knows them; for the `host` target.
        triple: Left empty, that of this process.
    """

    threads: int
    lanes: int = 16
    name: str = ""
    features: tuple[str, ...] = ()
    triple: str = ""

    @classmethod
    def here(cls) -> Self:
        import llvmlite.binding as llvm  # slow to import, and other targets do without it

        features = tuple(sorted(name for name, on in llvm.get_host_cpu_features().items() if on))
        return cls(os.cpu_count() or 1, name=llvm.get_host_cpu_name(), features=features)

    @property
    def workers(self) -> int:
        return WORKERS_OF_A_THREAD * self.threads
