"""The description of the Xe targets, and their schedule.

A subgroup holds its rows' accumulators in registers for the whole loop, and loads its operands
straight to registers, with no local memory. So the tile follows from a count of registers.
"""

from dataclasses import dataclass, replace

from llvmlite import ir

from ...codegen.backend import Backend
from ...codegen.machine import Machine
from ...codegen.spirv import TRIPLE
from ...ir import index
from ...ir.dtypes import HALVES
from ...ir.expr import ZERO, Axis, Load
from ...ir.kernel import For, Kernel, map_exprs
from ...ir.patterns import typical
from ...ir.rewrite import Substitution, axes_in, find
from ...ir.scalar import cast
from ...memory import Memory
from ...passes.tiling.nest import Nest, Schedule
from ..base import Target, even_tile, round_up
from ..steady import add_steady_loops
from .block_io import add_prefetches, usable_surface, use_blocks
from .defer_shuffles import defer_shuffles
from .layouts import assign_layouts
from .machine import LANES, SPIRV_EXTENSIONS, XeMachine
from .pack_rows import pack_rows
from .split_floats import split_floats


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
    matrix_types = HALVES
    build_options = "-cl-intel-256-GRF-per-thread"
    extensions = (
        "cl_intel_subgroup_matrix_multiply_accumulate",
        "cl_intel_subgroup_2d_block_io",
        "cl_intel_bfloat16_conversions",
    )
    backend = Backend(
        TRIPLE, options=("--spirv-ext=" + ",".join(f"+SPV_INTEL_{x}" for x in SPIRV_EXTENSIONS),)
    )

    def machine(self, module: ir.Module) -> Machine:
        return XeMachine(module)

    def schedule(self, nest: Nest, memory: Memory, general: bool) -> Schedule:
        rows, columns = nest.size(nest.rows), nest.size(nest.columns)
        if not nest.contractions:
            most = 2 if general else 4
            return Schedule(_rows(rows, most), even_tile(columns, 64, LANES), 64, 64, 64, LANES)

        narrow = len(nest.operand_types) == 1 and nest.operand_types <= set(HALVES)
        depth = round_up(typical(nest.contractions[0].axis.extent), LANES)
        if general or not narrow or not _all_in_blocks(nest, memory):
            # Addresses, or the pieces of an f32, take the registers that a larger tile would need.
            width = even_tile(columns, 128 if nest.chained else 64, LANES)
            return Schedule(_rows(rows, 8), width, 16, 16, 16, LANES, reload=True)
        if not nest.chained:
            return Schedule(_rows(rows, 32), even_tile(columns, 64, LANES), 32, 32, 32, LANES)

        width = even_tile(columns, 256, LANES)
        rows = _rows(rows, 16 if width <= 128 else 8)
        accumulators, left = rows * width // LANES, rows * depth // LANES // 2
        keys = 64 if accumulators + left + rows * 4 <= 160 else 32
        keys = min(keys, round_up(nest.size(nest.long_axis), LANES)) or LANES
        return Schedule(
            rows, width, keys, 256, keys, LANES, speculates=True, reload=accumulators + left > 144
        )

    def lower(self, kernel: Kernel, schedule: Schedule, memory: Memory, general: bool) -> Kernel:
        kernel = self._form_groups(kernel)
        kernel = defer_shuffles(assign_layouts(split_floats(kernel)))
        kernel = pack_rows(add_steady_loops(kernel, schedule.speculates, peels=not general))
        return kernel if general else add_prefetches(use_blocks(kernel, memory))

    def _form_groups(self, kernel: Kernel) -> Kernel:
        """Neighbouring tiles share a work-group, and so a cache for their common operands."""
        if not kernel.grid:
            return kernel
        *outer, tiles = kernel.grid
        count = min(self.subgroups, 1 << max(typical(tiles.extent) - 1, 0).bit_length())
        if count == 1:
            return kernel
        group, worker = (
            Axis("group", index.ceil_divide(tiles.extent, count)),
            Axis("subgroup", count),
        )
        tile = group * count + worker
        body = map_exprs(kernel.body, Substitution({tiles: tile}))
        if not index.nonnegative(tiles.extent - 1 - tile):
            body = (For(Axis("busy", 1), ZERO, cast(tile < tiles.extent, tile.dtype), body),)
        return replace(kernel, grid=(*outer, group), worker=worker, body=body)


def _rows(extent: int, most: int) -> int:
    """DPAS takes 1, 2, 4 or 8 rows."""
    return min(most, 1 << max(extent - 1, 0).bit_length())


def _all_in_blocks(nest: Nest, memory: Memory) -> bool:
    """Whether block loads can bring every tile that the contractions read."""
    tiled = {nest.rows, nest.columns, *(each.axis for each in nest.contractions)}
    for load in find(Load, *nest.contractions):
        axes = [axis for axis in axes_in(load.varies) if axis in tiled]
        if len(axes) > 1 and not usable_surface(load.tensor, load.indices, load.mask, axes, memory):
            return False
    return True


XE2, XE_HPC = Xe("xe2", workers=640), Xe("xe-hpc", workers=1792)
