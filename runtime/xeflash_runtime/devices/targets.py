"""Which target suits a device, from what its driver reports."""

from dataclasses import dataclass
from typing import NamedTuple, Self

HOST = "host"
SPIRV_TARGETS = ("xe2", "xe-hpc", "xe-hpg", "xe-lp", "cpu")
TARGETS = (*SPIRV_TARGETS, HOST)

MATRIX = "cl_intel_subgroup_matrix_multiply_accumulate"
BLOCK_IO = "cl_intel_subgroup_2d_block_io"
_INTEL_SUBGROUPS = "cl_intel_subgroups"

_ALCHEMIST = ((12, 55), (12, 56), (12, 57))
_DATA_CENTER_MAX = ((12, 60), (12, 61))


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
        if _INTEL_SUBGROUPS in traits.extensions:
            return "xe-lp", "an Intel GPU whose driver reports no IP version"
        return None, "it reports no Intel IP version, and only Intel GPUs have a target"
    needs: tuple[str, ...]
    if ip.architecture >= 20:
        target, needs, units = "xe2", (MATRIX, BLOCK_IO), "DPAS and 2D block IO"
    elif ip[:2] in _DATA_CENTER_MAX:
        target, needs, units = "xe-hpc", (MATRIX, BLOCK_IO), "DPAS and 2D block IO"
    elif ip[:2] in _ALCHEMIST:
        target, needs, units = "xe-hpg", (MATRIX,), "DPAS at subgroup size 8"
    elif MATRIX in traits.extensions:
        return "xe-lp", f"IP version {ip}, for which Intel's compiler refuses the DPAS opcode"
    else:
        return "xe-lp", f"IP version {ip}, with no matrix unit"
    if missing := [name for name in needs if name not in traits.extensions]:
        return "xe-lp", f"IP version {ip}, but the driver does not report {' or '.join(missing)}"
    return target, f"IP version {ip}, with {units}"
