"""The targets without block IO, `xe-hpg` and `xe-lp`, and their schedule.

A work-group holds a tile of rows, and stages the operands that its subgroups share through local
memory. The two differ in their matrix operation: DPAS, or FMAs.
"""

from dataclasses import dataclass, replace

from llvmlite import ir

from ...codegen.llvm.backend import Backend
from ...codegen.llvm.machine import Machine
from ...codegen.llvm.spirv import TRIPLE
from ...codegen.memory import Copy, Memory
from ...ir.kernel import Kernel
from ...ir.matrix_unit import MatrixUnit
from ...kernel_passes.gpu.defer_shuffles import defer_shuffles
from ...kernel_passes.gpu.distribute import distribute_rows
from ...kernel_passes.gpu.fresh_sums import start_afresh
from ...kernel_passes.gpu.groups import form_groups
from ...kernel_passes.gpu.layouts import assign_layouts
from ...kernel_passes.gpu.pack_rows import pack_rows
from ...kernel_passes.gpu.parking import park_operands
from ...kernel_passes.gpu.repack import repack_kernel
from ...kernel_passes.gpu.row_limits import limit_rows
from ...kernel_passes.gpu.runs import pair_accesses
from ...kernel_passes.gpu.split_floats import split_floats
from ...kernel_passes.gpu.staging import LocalMemory, stage_operands
from ...kernel_passes.steady import add_steady_branches
from ...kernel_passes.widen import widen_tiles
from ...passes.tiling.join_rows import join_rows
from ...schedule.gpu import plain_schedule, staged_choices
from ...schedule.nest import Nest
from ...schedule.operands import Operands
from ...schedule.registers import footprint
from ...schedule.tiles import Choices, Schedule, even_tile, power_of_two, power_of_two_within
from ...schedule.units import native_unit, piecewise_stretch
from ..base import Target
from .machine import XeMachine
from .units import LARGE_REGISTER_FILE, dpas_units, fma_units, intel_backend

_LOCAL_BYTES = 64 * 1024
_SUBGROUPS = 16
_MOST_JOINED_ROWS = 4  # in a subgroup: each takes registers for an address of its own
_DEEPEST = 256
_MULTIPLE = 16


@dataclass(frozen=True)
class StagedXe(Target):
    """
    Attributes:
        rows: The most that a subgroup holds.
        columns: The most that it holds of a chained product's result.
        accumulators: How many values of the result each lane can hold through a loop.
    """

    name: str
    lanes: int
    rows: int
    accumulators: int
    workers: int
    backend: Backend
    columns: int = 256
    units: tuple[MatrixUnit, ...] = ()
    extensions: tuple[str, ...] = ()
    build_options: str = ""

    stage = "xegpu"

    @property
    def _has_dpas(self) -> bool:
        return self.units[0].instruction == "dpas"

    def machine(self, module: ir.Module) -> Machine:
        return XeMachine(module, self.lanes, recent=self._has_dpas)

    def schedule(self, nest: Nest, operands: Operands) -> Schedule:
        if not nest.products:
            return plain_schedule(nest, self.lanes, lean=True)
        # The rows of one head would leave most of a work-group idle.
        if nest.size(nest.rows) <= _SUBGROUPS and (joined := join_rows(nest)) is not None:
            schedule = self._staged(joined, operands, min(self.rows, _MOST_JOINED_ROWS))
            return replace(schedule, joins_rows=True, surveys=False)
        return self._staged(nest, operands, self.rows)

    def _staged(self, nest: Nest, operands: Operands, most_rows: int) -> Schedule:
        native = self._has_dpas and native_unit(self.units, nest.operand_types) is not None
        lean = operands.fallback or not native  # addresses, or pieces, need the registers
        wide = max(x.operand_bytes for x in nest.inner_products or nest.products) > 2
        in_pieces = self._has_dpas and not native
        stretch = piecewise_stretch(nest) if wide or in_pieces else None
        # Pieces take four times the local memory, so a step stages only part of a deep product.
        widest = 128 if in_pieces else self.columns
        most_columns = widest // len(nest.outer_products) if nest.chained else 64
        width = even_tile(nest.size(nest.columns), most_columns, _MULTIPLE)
        row = footprint(nest, rows=1, columns=width, keys=1, multiple=_MULTIPLE)
        parked = 0 if in_pieces else row.invariants * (1 if native or wide else 2)
        halvings = (lean and self._has_dpas) + (stretch is not None)
        most = min(
            (self.accumulators >> halvings) * self.lanes * 4 // row.accumulators,
            _LOCAL_BYTES // 2 // _SUBGROUPS // max(parked, 1),
            most_rows,
        )
        most = power_of_two_within(most)
        subgroups = _SUBGROUPS if nest.size(nest.rows) > _SUBGROUPS // 2 * most else _SUBGROUPS // 2
        if most == 1 and not self._has_dpas and _wants_more_workers(nest):
            subgroups = 2 * _SUBGROUPS
        rows = power_of_two(-(-nest.size(nest.rows) // subgroups), most)
        keys = 32 if not lean and row.streamed <= 384 else 16
        return Schedule(
            rows=rows * subgroups,
            columns=width,
            keys=keys,
            depth=_DEEPEST if nest.chained and not in_pieces else keys,
            chunk=keys,
            multiple=_MULTIPLE,
            stretch=stretch,
            one_loop=True,
            # With both forms of so wide a step, Intel's compiler spills.
            speculates=not lean and width <= 224,
            surveys=True,
            separates=nest.size(nest.columns) * len(nest.outer_products) > 128,
            staged=True,
            subgroups=subgroups,
        )

    def choices(self, nest: Nest, default: Schedule) -> Choices:
        return staged_choices(nest, default)

    def lower(self, kernel: Kernel, schedule: Schedule, operands: Operands) -> Kernel:
        lanes, depth = self.lanes, self.units[0].k
        kernel = start_afresh(kernel, running_sums=not self._has_dpas)
        kernel = kernel if self._has_dpas else widen_tiles(kernel)
        if schedule.staged:
            kernel = replace(kernel, neighbours=self.units[0].neighbours)
            kernel = assign_layouts(distribute_rows(kernel, schedule.subgroups), self.units)
            kernel, reserved = park_operands(kernel, lanes, depth)
            kernel = defer_shuffles(kernel, lanes)
            kernel = add_steady_branches(kernel) if schedule.speculates else kernel
            kernel = split_floats(kernel) if self._has_dpas else kernel
            local = LocalMemory(_LOCAL_BYTES - reserved)
            kernel = pair_accesses(stage_operands(kernel, lanes, local, operands), operands)
        else:
            kernel = defer_shuffles(assign_layouts(form_groups(kernel, 8), self.units), lanes)
            kernel = split_floats(kernel) if self._has_dpas else kernel
        return pack_rows(limit_rows(kernel), lanes)

    def repack(self, copy: Copy, memory: Memory, name: str) -> Kernel:
        return repack_kernel(copy, memory, name, self.lanes, unaligned=True)


def _wants_more_workers(nest: Nest) -> bool:
    """Each then needs fewer registers for staging, but one that has no row computes too."""
    widest = max((load.dtype.bytes for load in nest.streamed), default=4)
    is_bulky = widest > 2 or nest.size(nest.products[0].axis) > 128
    return is_bulky or nest.size(nest.rows) > 4 * _SUBGROUPS


XE_HPG = StagedXe(
    "xe-hpg",
    lanes=8,
    rows=8,
    accumulators=128,
    workers=128,
    backend=intel_backend("subgroup_matrix_multiply_accumulate", "bfloat16_conversion"),
    units=dpas_units(8),
    extensions=("cl_intel_subgroup_matrix_multiply_accumulate", "cl_intel_bfloat16_conversions"),
    build_options=LARGE_REGISTER_FILE,
)
XE_LP = StagedXe(
    "xe-lp",
    lanes=16,  # Xe2 has no narrower subgroup
    rows=4,
    columns=128,
    accumulators=8,
    workers=32,
    backend=Backend(TRIPLE),
    units=fma_units(16),
)
