"""The target `sm80`, and its schedule.

It is the schedule of `xe-hpg`: a work-group holds a tile of rows, and stages the operands that its
workers share through local memory. A worker is four lanes, since those hold a row of `mma.sync`'s
result between them. So a warp is eight workers, and only their right operands are in common.
"""

from dataclasses import dataclass, replace

from llvmlite import ir

from ...codegen.llvm.backend import Backend
from ...codegen.llvm.fragments import DEALT, LANES, WORKERS
from ...codegen.llvm.machine import Machine
from ...codegen.memory import Copy, Memory
from ...ir.dtypes import HALVES
from ...ir.kernel import Kernel
from ...ir.matrix_unit import MatrixUnit
from ...kernel_passes.gpu.defer_shuffles import defer_shuffles
from ...kernel_passes.gpu.distribute import distribute_rows
from ...kernel_passes.gpu.fresh_sums import start_afresh
from ...kernel_passes.gpu.groups import form_groups
from ...kernel_passes.gpu.layouts import assign_layouts
from ...kernel_passes.gpu.repack import repack_kernel
from ...kernel_passes.gpu.row_limits import limit_rows
from ...kernel_passes.gpu.runs import RUN_BYTES, pair_accesses
from ...kernel_passes.gpu.split_floats import split_floats
from ...kernel_passes.gpu.staging import LocalMemory, stage_operands
from ...kernel_passes.steady import add_steady_branches
from ...schedule.gpu import plain_schedule, staged_choices
from ...schedule.nest import Nest
from ...schedule.operands import Operands
from ...schedule.registers import footprint
from ...schedule.tiles import Choices, Schedule, even_tile, power_of_two
from ...schedule.units import native_unit, piecewise_stretch
from ..base import Target
from .library import expand_functions
from .machine import TRIPLE, WARP, PtxMachine
from .operands import spread_right_operands

# m16n8k16, as one of a warp's eight workers sees it.
_UNITS = tuple(
    MatrixUnit(
        instruction="mma",
        operands=dtype,
        m=2,
        n=8,
        k=16,
        lanes=LANES,
        neighbours=DEALT,
        truncates=True,
    )
    for dtype in HALVES
)
_LOCAL_BYTES = 48 * 1024  # OpenCL offers no more
_TILES = 208  # of 255 registers: with fewer to spare, operands cannot be read ahead
_WARPS = 4
_DEEPEST = 256


@dataclass(frozen=True)
class Nvidia(Target):
    name: str
    backend: Backend
    workers: int

    stage = "warp"
    units = _UNITS

    def machine(self, module: ir.Module) -> Machine:
        return PtxMachine(module)

    def schedule(self, nest: Nest, operands: Operands) -> Schedule:
        if not nest.products:
            return plain_schedule(nest, WARP, lean=True)
        unit, native = self.units[0], native_unit(self.units, nest.operand_types)
        lean = operands.fallback or not native  # addresses, or pieces, need the registers
        most_columns = 256 // len(nest.outer_products) if nest.chained else 64
        width = even_tile(nest.size(nest.columns), most_columns, unit.k)
        row = footprint(nest, rows=1, columns=width, keys=1, multiple=unit.k)
        # With twice the rows of one instruction, each operand that is read serves two.
        crowded = lean or row.accumulators > 512 or row.invariants > 256
        warps = power_of_two(-(-nest.size(nest.rows) // (WORKERS * unit.m)), _WARPS)
        rows = power_of_two(-(-nest.size(nest.rows) // (WORKERS * warps)), unit.m * (2 - crowded))

        def fits(keys: int) -> bool:
            staged = 2 * keys * (row.streamed + 2 * RUN_BYTES)  # two steps' worth
            held = footprint(
                nest, rows=rows, columns=width, keys=keys, multiple=unit.k
            ).in_registers
            # A lone warp waits for memory, so many must fit a core.
            room = _LOCAL_BYTES // (2 if warps == 1 else 1)
            return staged <= room and (held <= _TILES * 4 * LANES or not nest.chained)

        keys = 16 if lean else next(filter(fits, (64, 32)), 16)
        return Schedule(
            rows=rows * WORKERS * warps,
            columns=width,
            keys=keys,
            depth=_DEEPEST if nest.chained else keys,
            chunk=keys,
            multiple=unit.k,
            stretch=None if native else piecewise_stretch(nest),
            speculates=not lean,
            surveys=True,
            reload=not native and nest.size(nest.products[0].axis) > 64,
            staged=True,
            subgroups=WORKERS * warps,
        )

    def choices(self, nest: Nest, default: Schedule) -> Choices:
        return staged_choices(nest, default)

    def lower(self, kernel: Kernel, schedule: Schedule, operands: Operands) -> Kernel:
        if not schedule.staged:
            kernel = assign_layouts(form_groups(kernel, _WARPS), self.units)
            return expand_functions(defer_shuffles(kernel, WARP))
        kernel = start_afresh(kernel, running_sums=False)
        kernel = replace(distribute_rows(kernel, schedule.subgroups), lanes=LANES, neighbours=DEALT)
        kernel = defer_shuffles(assign_layouts(kernel, self.units), LANES)
        kernel = add_steady_branches(kernel) if schedule.speculates else kernel
        local = LocalMemory(_LOCAL_BYTES, direct=True)
        kernel = stage_operands(kernel, LANES, local, operands)
        kernel = spread_right_operands(split_floats(kernel))
        return expand_functions(limit_rows(pair_accesses(kernel, operands)))

    def repack(self, copy: Copy, memory: Memory, name: str) -> Kernel:
        return repack_kernel(copy, memory, name, WARP, unaligned=False)


# Strength reduction would trade a few multiplications for registers, which are scarcer.
_BACKEND = Backend(TRIPLE, "sm_80", "+ptx70", options=("--disable-lsr",), optimise=True)
SM80 = Nvidia("sm80", _BACKEND, workers=792)
