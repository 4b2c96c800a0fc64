"""The targets without block IO, `xe-hpg` and `xe-lp`, and their schedule.

A work-group holds a tile of rows, and stages the operands that its subgroups share through local
memory. The two differ in their matrix operation: DPAS on 8 lanes, or FMAs on 16.
"""

from dataclasses import dataclass

from llvmlite import ir

from ...codegen.backend import Backend
from ...codegen.machine import Machine
from ...codegen.spirv import TRIPLE
from ...ir.dtypes import HALVES, DType
from ...ir.kernel import Kernel
from ...ir.patterns import typical
from ...memory import Memory
from ...passes.tiling.nest import Nest, Schedule
from ..base import Target, even_tile, round_up
from ..widen import widen_tiles
from .common import LARGE_REGISTER_FILE, form_groups, intel_backend, plain_schedule, power_of_two
from .defer_shuffles import defer_shuffles
from .distribute import distribute_rows
from .layouts import DPAS_DEPTH, assign_layouts
from .machine import XeMachine
from .pack_rows import pack_rows
from .parking import park_operands
from .split_floats import split_floats
from .staging import stage_operands


@dataclass(frozen=True)
class StagedXe(Target):
    """
    Attributes:
        accumulators: How many values of the result each lane can hold through a loop.
    """

    name: str
    lanes: int
    accumulators: int
    workers: int
    backend: Backend
    matrix_types: tuple[DType, ...] = ()
    extensions: tuple[str, ...] = ()
    build_options: str = ""

    stage = "xegpu"

    def machine(self, module: ir.Module) -> Machine:
        return XeMachine(module, self.lanes, dpas=bool(self.matrix_types))

    def schedule(self, nest: Nest, memory: Memory, general: bool) -> Schedule:
        if not nest.contractions:
            return plain_schedule(nest, self.lanes, lean=True)
        native = len(nest.operand_types) == 1 and nest.operand_types <= set(self.matrix_types)
        most = self.accumulators // (1 if native and not general or not self.matrix_types else 2)
        width = even_tile(nest.size(nest.columns), 256 if nest.chained else 64, DPAS_DEPTH)
        depth = round_up(typical(nest.contractions[0].axis.extent), DPAS_DEPTH)
        rows = 1 << max(most * self.lanes // width, 1).bit_length() - 1
        rows = min(rows, 8 if self.matrix_types and max(width, depth) <= 128 else 4)
        subgroups = 16 if nest.size(nest.rows) > 8 * rows else 8
        rows = power_of_two(-(-nest.size(nest.rows) // subgroups), rows)
        keys = 32 if native and not general and max(width, depth) <= 128 else 16
        return Schedule(
            rows * subgroups,
            width,
            keys,
            256 if nest.chained else keys,
            keys,
            DPAS_DEPTH,
            reload=not native or depth > 256,
            subgroups=subgroups,
        )

    def lower(self, kernel: Kernel, schedule: Schedule, memory: Memory, general: bool) -> Kernel:
        if schedule.subgroups == 1:
            kernel = assign_layouts(form_groups(kernel, 8), self.lanes)
        else:
            kernel = distribute_rows(kernel, schedule.subgroups)
            kernel = kernel if self.matrix_types else widen_tiles(kernel)
            kernel, reserved = park_operands(assign_layouts(kernel, self.lanes), self.lanes)
            kernel = stage_operands(kernel, self.lanes, None if general else memory, reserved)
        if self.matrix_types:
            kernel = split_floats(kernel)
        return pack_rows(defer_shuffles(kernel, self.lanes), self.lanes)


XE_HPG = StagedXe(
    "xe-hpg",
    lanes=8,
    accumulators=128,
    workers=128,
    backend=intel_backend("subgroup_matrix_multiply_accumulate", "bfloat16_conversion"),
    matrix_types=HALVES,
    extensions=("cl_intel_subgroup_matrix_multiply_accumulate", "cl_intel_bfloat16_conversions"),
    build_options=LARGE_REGISTER_FILE,
)
XE_LP = StagedXe("xe-lp", lanes=16, accumulators=16, workers=32, backend=Backend(TRIPLE))
