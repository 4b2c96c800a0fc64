"""The description of a CPU, and its schedule."""

import math
from dataclasses import dataclass, replace

from llvmlite import ir

from ...codegen.llvm.backend import Backend
from ...codegen.llvm.machine import Machine
from ...codegen.llvm.spirv import TRIPLE
from ...ir.dtypes import BF16, HALVES, I8
from ...ir.kernel import Kernel, Write, accumulates, statements
from ...ir.matrix_unit import MatrixUnit
from ...kernel_passes.approximate import approximate
from ...kernel_passes.steady import add_steady_loops
from ...passes.tiling.join_rows import join_rows
from ...schedule.nest import Nest
from ...schedule.operands import Operands
from ...schedule.tiles import Choices, Schedule, even_tile, even_tiles, round_up, worth_trying
from ...schedule.units import native_unit
from ..base import Target
from .blocking import block_registers
from .contiguity import assume_contiguous
from .edges import stored_counts
from .errands import add_errands
from .interleave import Heads, interleave
from .machine import SpirvCpuMachine
from .producers import produce_words
from .products import ProductLoops
from .reuse import reuse_buffers
from .streaming import StreamingLoops
from .words import pack_operands

_SPIRV = Backend(TRIPLE)
_STEP, _RUN = 256, 2048  # elements, of which a few tiles fit the first-level cache
_STRETCH = 64  # steps, each of which adds to a sum once


@dataclass(frozen=True, kw_only=True)
class VectorSchedule(Schedule):
    """
    Attributes:
        streams: The kernel has no contraction, and does little with each element.
        rows_along_lanes: Otherwise the columns take the lanes.
        peels: A loop that has only masks to lose gets a steady form without them.
        packs: Operands go to a dot product where the CPU has one for their type.
        lookahead: A vector load asks for what it will load so many steps on.
        interleaves: A worker may take several heads through each step. See `interleave`.
    """

    streams: bool = False
    rows_along_lanes: bool = False
    peels: bool = True
    packs: bool = True
    lookahead: int = 1
    interleaves: bool = False


@dataclass(frozen=True)
class Cpu(Target):
    """
    Attributes:
        lanes: f32 values in a vector register.
        registers: How many of those there are.
        scales: See `approximate`.
    """

    lanes: int = 16
    registers: int = 32
    scales: bool = False
    workers: int = 16
    units: tuple[MatrixUnit, ...] = ()
    extensions: tuple[str, ...] = ()
    backend: Backend = _SPIRV

    name = stage = "cpu"

    def machine(self, module: ir.Module) -> Machine:
        return SpirvCpuMachine(module, self.lanes)

    def _loops(self) -> ProductLoops:
        return ProductLoops(
            self.lanes, self.registers * 3 // 4, free_prefetch=self.name != Cpu.name
        )

    def schedule(self, nest: Nest, operands: Operands) -> Schedule:
        if (joined := join_rows(nest)) is None:
            return self._schedule(nest, operands)
        return replace(self._schedule(joined, operands), joins_rows=True, peels_rows=0)

    def _schedule(self, nest: Nest, operands: Operands) -> Schedule:
        schedule = self._vector_schedule(nest, operands)
        if I8 not in nest.operand_types or native_unit(self.units, [I8]) is None:
            return schedule
        # Each step of a softmax in bytes needs its own maximum, so none can speculate.
        return replace(schedule, multiplies_bytes=True, speculates=False, peels=True, packs=True)

    def _vector_schedule(self, nest: Nest, operands: Operands) -> VectorSchedule:
        if not nest.products:
            return self._plain_schedule(nest)
        if nest.rows is None and not nest.chained and nest.reduces_rows:
            # A matrix times a vector is a sum along each of the matrix's rows.
            turned = replace(nest, rows=nest.columns, columns=None)
            return replace(self._plain_schedule(turned), transposed=True)
        if nest.size(nest.rows) <= self.lanes // 2:
            return self._few_rows_schedule(nest, operands)
        if nest.chained or nest.size(nest.columns) < self.lanes:
            rows = self._rows(nest.size(nest.rows))
            in_sixes = self._loops().narrow or rows == 3 * self.lanes  # the keys in a block
            return VectorSchedule(
                rows=rows,
                peels_rows=self._peeled(nest.size(nest.rows)),
                columns=even_tile(nest.size(nest.columns), 256, 1),
                # Short steps lie within a page of a cache, and leave less to the masked step.
                keys=64 if nest.gathers else 96 if in_sixes else 64 if nest.banded else 128,
                depth=256,
                chunk=96,
                multiple=1,
                stretch=_STRETCH,
                speculates=not operands.fallback,
                trims=True,
                rows_along_lanes=True,
                peels=False,
                lookahead=0,
            )
        return self._matmul_schedule(nest)

    def _few_rows_schedule(self, nest: Nest, operands: Operands) -> VectorSchedule:
        unit = native_unit(self.units, nest.operand_types)
        rows = max(nest.size(nest.rows), 1)
        # Very few rows wait for memory, and gain more from short steps than from pairs of bf16.
        if nest.chained and rows <= 4 and all(x.dtype is BF16 for x in nest.streamed):
            unit = None
        multiple = self.lanes * (unit.packing if unit else 1)
        if not nest.chained and nest.reduces_rows:  # each column is a long dot product
            step = even_tile(nest.size(nest.long_axis), 2 * _STEP, multiple)
            return VectorSchedule(
                rows=rows, columns=self.lanes, keys=step, depth=step, chunk=step, multiple=multiple
            )
        # Short steps read keys and values in turn, as two streams that never pause. But a step
        # must take whole cache lines of an operand that lies along the keys.
        along = any(nest.long_axis in load.indices[-1].varies for load in nest.streamed)
        keys = _STEP if along else max(16, multiple)
        return VectorSchedule(
            rows=rows,
            columns=even_tile(nest.size(nest.columns), 256, self.lanes),
            keys=keys,
            depth=256,
            chunk=128,
            multiple=multiple,
            stretch=_STRETCH,
            packs=unit is not None,
            interleaves=nest.chained and not operands.fallback,
        )

    def _matmul_schedule(self, nest: Nest) -> VectorSchedule:
        """The result of a lone matmul is contiguous along its columns, so those take the lanes."""
        rows, wide = (
            nest.size(nest.rows),
            even_tile(nest.size(nest.columns), self._loops().stretch, self.lanes),
        )
        # A taller tile uses each packed operand for longer, but leaves fewer to share out.
        many = math.prod(map(nest.size, nest.compute.axes)) >= 384 * wide * self.workers
        return VectorSchedule(
            rows=wide,
            columns=even_tile(rows, 384 if many else 192, 6 if rows > 192 else 1),
            keys=96,
            depth=128,
            chunk=128,
            multiple=1,
            stretch=_STRETCH,
            trims=True,
            transposed=True,
            rows_along_lanes=True,
            # Pairs are read where they lie only in steps that are whole.
            peels=any(unit.operands in nest.operand_types for unit in self.units),
            lookahead=0,
        )

    def _plain_schedule(self, nest: Nest) -> VectorSchedule:
        """Memory is read fastest in long runs, one after another, so long rows go one at a time."""
        rows, columns, lanes = nest.size(nest.rows), nest.size(nest.columns), self.lanes
        share = math.prod(map(nest.size, nest.compute.axes)) // self.workers
        width = even_tile(columns, _STEP if nest.turns else min(max(share, _STEP), _RUN), lanes)
        length = nest.size(nest.long_axis) if nest.reduces_rows else width
        step = even_tile(length, _STEP, lanes) if nest.reduces_rows else 128
        height = 16 if nest.turns else min(max(_RUN // max(length, 1), 1), 16)
        return VectorSchedule(
            rows=even_tile(rows, height, 1),
            columns=width,
            keys=step,
            depth=step,
            chunk=step,
            multiple=lanes,
            streams=True,
        )

    def _rows(self, extent: int) -> int:
        """A whole stretch of lanes, or as little as half where that saves enough padding."""
        most = self._loops().stretch
        if self._loops().narrow and extent >= 32 * most:
            return 2 * most  # Two stretches share the fetching and converting of keys and values.
        tiles = (
            even_tile(extent, each, self.lanes) for each in (most, most - self.lanes, most // 2)
        )
        return min(tiles, key=lambda tile: round_up(extent, tile) * (1 + 0.3 * self.lanes / tile))

    def _peeled(self, extent: int) -> int:
        """The rows in a tile, if a few past the last whole one would waste much of the time."""
        tile = self._loops().stretch
        wasteful = round_up(extent, self._rows(extent)) > 1.04 * extent and extent > 128
        return tile if wasteful and 0 < extent % tile <= self.lanes // 2 else 0

    def choices(self, nest: Nest, default: Schedule) -> Choices:
        assert isinstance(default, VectorSchedule)
        (rows, columns), lanes = nest.tile_extents(default), self.lanes
        steps = worth_trying((32, 48, 64, 96, 128, 192, 256), nest.size(nest.long_axis))
        found: Choices = {"keys": [x for x in steps if x <= default.depth], "chunk": (64, 96, 128)}
        if not default.rows_along_lanes:
            return found | {"columns": even_tiles(columns, (64, 128, 256), lanes)}
        return found | {
            "rows": even_tiles(rows, [lanes * vectors for vectors in (1, 2, 3, 4, 6, 8)], lanes),
            "columns": even_tiles(columns, (64, 96, 128, 192, 256), 1),
        }

    def crosswise_schedule(self, nest: Nest, default: Schedule) -> Schedule | None:
        """A tile's rows are the terms of each addition to memory, so there must be many."""
        if not (isinstance(default, VectorSchedule) and default.rows_along_lanes and nest.chained):
            return None
        rows = even_tile(nest.size(nest.rows), 64, self._loops().stretch)
        rows = default.rows if default.rows == 48 else rows  # which pads less
        keys = 48 if nest.banded else 96  # whole blocks of six
        return replace(default, rows=rows, keys=keys, joins_rows=False)

    def lower(self, kernel: Kernel, schedule: Schedule, operands: Operands) -> Kernel:
        assume_contiguous(kernel, operands)
        writes = [each for each in statements(kernel.body) if isinstance(each, Write)]
        results = {write.store.tensor for write in writes}
        results -= {x.store.tensor for x in writes if accumulates(x)}  # another kernel rounds those
        coarse = schedule.multiplies_bytes or all(tensor.dtype in HALVES for tensor in results)
        kernel = reuse_buffers(self._blocked(kernel, schedule, operands))
        return approximate(kernel, 3 if coarse else 5, self.scales)

    def _blocked(self, kernel: Kernel, schedule: Schedule, operands: Operands) -> Kernel:
        assert isinstance(schedule, VectorSchedule)
        kernel = add_steady_loops(kernel, schedule.speculates, schedule.peels)
        heads = Heads.of(kernel, operands.memory) if schedule.interleaves else None
        loops = replace(self._loops(), lookahead=schedule.lookahead)
        for axis, count in stored_counts(kernel).items() if schedule.transposed else ():
            loops.trim(axis, count)  # so the operand that is broadcast needs no masked copy
        if schedule.streams:
            loops = StreamingLoops(loops.width, loops.accumulators)
        if schedule.rows_along_lanes and not schedule.transposed and loops.free_prefetch:
            kernel = add_errands(kernel)
        if schedule.packs:
            kernel = pack_operands(kernel, self.units, loops.words, not schedule.rows_along_lanes)
        if schedule.rows_along_lanes:
            kernel = produce_words(kernel, loops.words)
        kernel = block_registers(kernel, loops, schedule.rows_along_lanes)
        return interleave(kernel, heads, operands.memory, self.workers) if heads else kernel


CPU = Cpu()
