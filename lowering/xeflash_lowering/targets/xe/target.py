"""The targets with 2D block IO, `xe2` and `xe-hpc`."""

from dataclasses import dataclass, replace

from llvmlite import ir

from ...codegen.llvm.machine import Machine
from ...codegen.memory import Copy, Memory
from ...ir.expr import as_index
from ...ir.kernel import Kernel
from ...kernel_passes.gpu.defer_shuffles import defer_shuffles
from ...kernel_passes.gpu.distribute import distribute_rows
from ...kernel_passes.gpu.fresh_sums import start_afresh
from ...kernel_passes.gpu.groups import form_groups
from ...kernel_passes.gpu.layouts import assign_layouts
from ...kernel_passes.gpu.pack_rows import pack_rows
from ...kernel_passes.gpu.repack import repack_kernel
from ...kernel_passes.gpu.row_limits import limit_rows
from ...kernel_passes.gpu.split_floats import split_floats
from ...kernel_passes.steady import add_steady_branches, add_steady_loops
from ...schedule.gpu import staged_choices
from ...schedule.nest import Nest
from ...schedule.operands import Operands
from ...schedule.tiles import (
    Choices,
    Schedule,
    even_tiles,
    worth_trying,
)
from ..base import Target
from .block_io import LANES, use_blocks
from .byte_schedules import byte_schedule
from .following import follow_steps
from .idle import skip_idle_subgroups
from .lookups import look_up_ahead
from .machine import XeMachine
from .prefetching import add_prefetches
from .reloading import reload_operands
from .schedules import block_schedule
from .sharing import share_conversions
from .turned import turn_layouts
from .units import LARGE_REGISTER_FILE, byte_unit, dpas_units, intel_backend
from .unpacking import unpack_bytes
from .zeros import hide_zeros


@dataclass(frozen=True)
class Xe(Target):
    """
    Attributes:
        subgroups: The most in a work-group: a core runs half its threads at 256 registers.
    """

    name: str
    workers: int
    subgroups: int = 8

    stage = "xegpu"
    units = (*dpas_units(LANES), byte_unit(LANES))
    build_options = LARGE_REGISTER_FILE
    extensions = (
        "cl_intel_subgroup_matrix_multiply_accumulate",
        "cl_intel_subgroup_2d_block_io",
        "cl_intel_bfloat16_conversions",
    )
    backend = intel_backend(
        "subgroup_matrix_multiply_accumulate", "2d_block_io", "bfloat16_conversion"
    )

    def machine(self, module: ir.Module) -> Machine:
        return XeMachine(module, LANES, recent=True)

    def schedule(self, nest: Nest, operands: Operands) -> Schedule:
        schedule = block_schedule(nest, operands, self.units)
        return byte_schedule(nest, operands, schedule)

    def tiles_wanted(self, schedule: Schedule) -> int:
        return self.workers // schedule.subgroups

    def choices(self, nest: Nest, default: Schedule) -> Choices:
        if default.multiplies_bytes:
            return {"keys": (32, 64), "chunk": (32, 64)}
        if default.staged:
            return staged_choices(nest, default)
        return {
            "rows": worth_trying((8, 16, 32), nest.size(nest.rows)),
            "keys": worth_trying((16, 32, 64, 128), nest.size(nest.long_axis)),
            "chunk": (16, 32, 64),
            "reload": (False, True),
            "columns": even_tiles(nest.size(nest.columns), (32, 64, 128, 256), LANES),
        }

    def lower(self, kernel: Kernel, schedule: Schedule, operands: Operands) -> Kernel:
        if schedule.staged:
            kernel = distribute_rows(start_afresh(kernel, running_sums=False), schedule.subgroups)
            kernel = defer_shuffles(split_floats(assign_layouts(kernel, self.units)), LANES)
            kernel = add_steady_branches(kernel) if schedule.speculates else kernel
            kernel = use_blocks(pack_rows(limit_rows(kernel), LANES), operands)
            kernel = add_prefetches(replace(kernel, busy=as_index(schedule.subgroups)))
            kernel = skip_idle_subgroups(share_conversions(kernel, operands))
            return unpack_bytes(use_blocks(kernel, operands))
        kernel = form_groups(start_afresh(kernel, running_sums=False), self.subgroups)
        if schedule.turned:
            kernel = turn_layouts(follow_steps(kernel), byte_unit(LANES), operands)
        else:
            kernel = defer_shuffles(split_floats(assign_layouts(kernel, self.units)), LANES)
        kernel = add_steady_loops(kernel, schedule.speculates, peels=not operands.fallback)
        kernel = hide_zeros(pack_rows(limit_rows(kernel), LANES))
        return look_up_ahead(
            add_prefetches(reload_operands(unpack_bytes(use_blocks(kernel, operands))))
        )

    def repack(self, copy: Copy, memory: Memory, name: str) -> Kernel:
        return repack_kernel(copy, memory, name, LANES, unaligned=True)


XE2, XE_HPC = Xe("xe2", workers=640), Xe("xe-hpc", workers=1792)
