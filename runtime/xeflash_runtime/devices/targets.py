"""Which target suits a device, from what its driver reports."""

from dataclasses import dataclass
from typing import NamedTuple, Self

HOST = "host"
SPIRV_TARGETS = ("xe2", "xe-hpc", "xe-hpg", "xe-lp", "cpu")
TARGETS = (*SPIRV_TARGETS, HOST)

MATRIX = "cl_intel_subgroup_matrix_multiply_accumulate"
BLOCK_IO = "cl_intel_subgroup_2d_block_io"


class IpVersion(NamedTuple):
    """The version of an Intel GPU's design, as `ocloc ids` prints it."""

    architecture: int
    release: int
    revision: int

    @classmethod
    def unpack(cls, value: int) -> Self:
        """Intel's GPU driver uses these bit fields, and not those of `cl_version`."""
        return cls(value >> 22, value >> 14 & 0xFF, value & 0x3F)

    def __str__(self) -> str:
        return ".".join(map(str, self))


@dataclass(frozen=True)
class Traits:
    """`kind` is "gpu", "cpu" or "simulator". `extensions` is None where nobody can say."""

    kind: str
    extensions: frozenset[str] | None
    takes_spirv: bool = True
    ip_version: IpVersion | None = None


def choose_target(traits: Traits) -> tuple[str | None, str]:
    """The target, or None, and the reason."""
    if not traits.takes_spirv:
        return None, "its driver takes no SPIR-V"
    if traits.kind == "cpu":
        return "cpu", "a CPU"
    if traits.extensions is None:
        return None, "no OpenCL driver reports its extensions; install one, or name a target"
    ip = traits.ip_version
    if ip is None:
        return None, "it reports no Intel IP version, and only Intel GPUs have a target"
    if ip.architecture >= 20:
        target = "xe2"
    elif ip[:2] in ((12, 60), (12, 61)):
        target = "xe-hpc"
    else:
        family = "xe-hpg" if MATRIX in traits.extensions else "xe-lp"
        return None, f"IP version {ip} needs the target {family}, which does not exist yet"
    if missing := [name for name in (MATRIX, BLOCK_IO) if name not in traits.extensions]:
        return None, f"IP version {ip}, but the driver does not report {' or '.join(missing)}"
    return target, f"IP version {ip}, with DPAS and 2D block IO"
