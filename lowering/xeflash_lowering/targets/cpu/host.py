"""The `host` target: the CPU's schedule as machine code, for a processor's own instructions.

A kernel is `void kernel(const int64_t *parameters, int32_t group)`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from llvmlite import ir

from ...codegen.llvm.backend import Backend
from ...codegen.llvm.builder import (
    BOOL,
    FLOAT,
    INT8,
    INT16,
    INT32,
    INT64,
    VOID,
    Builder,
    Type,
    Value,
    is_vector,
    scalar_type,
    suffix,
)
from ...codegen.llvm.expressions import Expressions
from ...codegen.llvm.machine import Access, Machine
from ...ir.expr import Load, Op
from ...ir.kernel import Kernel, Let, Write
from ...ir.matrix_unit import MatrixUnit
from ...schedule.nest import Nest
from ...schedule.operands import Operands
from ...schedule.tiles import Choices, Schedule
from .amx import StripSchedule, lower_strips, strip_choices, strip_schedule
from .amx.instructions import TileUnit
from .halves import convert_halves
from .machine import VectorMachine
from .processor import Processor
from .target import Cpu
from .units import AMX, AMX_BYTES, DOT_BYTES, DOT_PAIRS
from .word_builder import Bfloat, WordBuilder, round_both

_POINTER = ir.PointerType()
_INTRINSICS = {"abs": "fabs", "exp2fast": "exp2"}
_INTRINSICS |= {
    name: name
    for name in ("maxnum", "minnum", "copysign", "sqrt", "floor", "ceil", "trunc", "roundeven")
}
_AVX512 = {"avx512f", "avx512dq", "avx512bw", "avx512vl"}
_AMX = {*_AVX512, "avx512bf16", "amx-tile", "amx-bf16"}
_FIRST_LEVEL, _SECOND_LEVEL = 3, 2
_ROUND_DOWN_QUIETLY, _CURRENT_ROUNDING = 0b1001, 4


@dataclass(frozen=True)
class Host(Cpu):
    name = stage = "host"
    f64_extensions = ()

    @classmethod
    def of(cls, processor: Processor) -> Self:
        import llvmlite.binding as llvm  # slow to import, and other targets do without it

        triple = processor.triple or llvm.get_process_triple()
        x86, features = triple.startswith("x86_64"), set(processor.features)
        lanes = 16 if features >= _AVX512 else 8 if "avx" in features else 4
        # The baseline and a list, since a processor's name implies features that may be disabled.
        flags = ",".join(f"+{feature}" for feature in processor.features)
        return cls(
            lanes=lanes,
            registers=16 if x86 and lanes < 16 else 32,
            scales=lanes == 16,
            workers=processor.workers,
            units=_units(features),
            extensions=processor.features,
            backend=Backend(triple, "x86-64" if x86 else "", flags, processor.name, optimise=True),
        )

    def _schedule(self, nest: Nest, operands: Operands) -> Schedule:
        return strip_schedule(nest, self.units) or super()._schedule(nest, operands)

    def choices(self, nest: Nest, default: Schedule) -> Choices:
        if isinstance(default, StripSchedule):
            return strip_choices(nest, default)
        return super().choices(nest, default)

    def _blocked(self, kernel: Kernel, schedule: Schedule, operands: Operands) -> Kernel:
        if isinstance(schedule, StripSchedule):
            return lower_strips(
                kernel,
                schedule.multiple,
                self._loops(),
                self.units,
                self.workers,
                operands.fallback,
            )
        return super()._blocked(kernel, schedule, operands)

    def lower(self, kernel: Kernel, schedule: Schedule, operands: Operands) -> Kernel:
        kernel = super().lower(kernel, schedule, operands)
        lacks = "sse2" in self.extensions and "f16c" not in self.extensions
        return convert_halves(kernel) if lacks else kernel

    def machine(self, module: ir.Module) -> Machine:
        return HostMachine(module, self)


def _units(features: set[str]) -> tuple[MatrixUnit, ...]:
    needs = {
        DOT_PAIRS: {*_AVX512, "avx512bf16"},
        DOT_BYTES: {"avx512vnni"} if features >= _AVX512 else {"avxvnni"},
        AMX: _AMX,
        AMX_BYTES: {*_AMX, "avx512vnni", "amx-int8"},
    }
    return tuple(unit for unit, needed in needs.items() if features >= needed)


class HostMachine(VectorMachine):
    masks_are_slow = True
    fused = "fmuladd"  # on a processor without FMA, "fma" would be a call

    def __init__(self, module: ir.Module, target: Host) -> None:
        self.module, self.target, self.lanes = module, target, target.lanes
        module.triple = target.backend.triple
        self.tile_unit: TileUnit | None = None
        self.flushes = False  # whether the kernel has multiplied with subnormal numbers as zero

    def start(
        self, name: str, parameters: Sequence[Type | None], group_size: int
    ) -> Sequence[Value]:
        self.function = ir.Function(self.module, ir.FunctionType(VOID, [_POINTER, INT32]), name)
        self.function.attributes.add("nounwind")
        builder = self.builder = Builder(self.function.append_basic_block("entry"))
        return [
            builder.load(builder.offset(self.function.args[0], number, INT64), typ=each or _POINTER)
            for number, each in enumerate(parameters)
        ]

    def finish(self) -> None:
        if self.tile_unit is not None:
            self.tile_unit.finish()
        super().finish()

    def in_tile_register(
        self, statement: Let | Write, register: int, address: Callable[[Load], Value]
    ) -> None:
        self.tile_unit = self.tile_unit or TileUnit(self.builder)
        self.tile_unit.emit(statement, register, address)

    def group(self) -> Value:
        return self.function.args[1]

    def opaque(self, value: Value) -> Value:
        """LLVM will not step an address by additions if it sees a division in where it starts.

        And where it sees a long sum there, it spends most of its time on ways to regroup that.
        """
        return self._hidden(value, "r")

    def free_registers(self) -> None:
        """LLVM may otherwise keep constants in them throughout, and spill the sums instead."""
        if "sse2" in self.target.extensions:
            every = ",".join(f"~{{xmm{n}}}" for n in range(self.target.registers))
            self.builder.asm(ir.FunctionType(VOID, []), "", every, [], side_effect=True)

    def _hidden(self, value: Value, register: str) -> Value:
        """The same value, through an empty piece of assembly that LLVM cannot see into."""
        type_ = ir.FunctionType(value.type, [value.type])
        empty = ir.InlineAsm(type_, "", f"={register},0")
        return self.builder.call(empty, [value], attrs=("readnone", "nounwind"))

    def library(self, name: str, *operands: Value) -> Value:
        builder = self.builder
        if name in _INTRINSICS:
            return builder.intrinsic(_INTRINSICS[name], *operands)
        if name in ("fraction", "scale2"):
            wide = [builder.splat(operand, self.lanes) for operand in operands]
            tail = (wide[0], INT16(-1), INT32(_CURRENT_ROUNDING))
            instruction = "reduce" if name == "fraction" else "scalef"
            wide += [INT32(_ROUND_DOWN_QUIETLY)] if name == "fraction" else []
            result = builder.invoke_named(
                f"llvm.x86.avx512.mask.{instruction}.ps.512", wide[0].type, *wide, *tail
            )
            return result if is_vector(operands[0]) else builder.component(result, 0)
        element = scalar_type(operands[0])
        function = name + ("f" if element == FLOAT else "")  # from the C library, a lane at a time
        lanes = zip(*map(builder.components, operands), strict=True)
        return builder.vector([builder.invoke_named(function, element, *each) for each in lanes])

    def word(self, scalars: Expressions, x: Op) -> Value:
        return WordBuilder(scalars, permutes_bytes="avx512vbmi" in self.target.extensions).word(x)

    def dot_bytes(self, unsigned: Value, signed: Value, total: Value) -> Value:
        builder, parts = self.builder, ir.VectorType(INT8, 4 * self.lanes)
        operands = (builder.bitcast(each, parts) for each in (unsigned, signed))
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}"  # which is AVX-VNNI's too
        return builder.invoke_named(name, total.type, total, *operands)

    def to_bf16(self, value: Value) -> Value:
        if not (self.flushes and is_vector(value)):
            return super().to_bf16(value)
        both = round_both(self.builder, value, value)
        return self.builder.shuffle(both, both, range(self.lanes))

    def dot_pairs(self, left: Value, right: Value, total: Value) -> Value:
        self.flushes = True
        builder, halves = self.builder, ir.VectorType(Bfloat(), 2 * self.lanes)
        operands = (builder.bitcast(each, halves) for each in (left, right))
        return builder.invoke_named(
            "llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, *operands
        )

    def prefetch(self, pointer: Value) -> None:
        # Tile registers work out of the first-level cache, which has no room for more.
        level = _SECOND_LEVEL if self.tile_unit else _FIRST_LEVEL
        read, data = INT32(0), INT32(1)
        self.builder.invoke_named("llvm.prefetch.p0", VOID, pointer, read, INT32(level), data)

    def load(self, access: Access) -> Value:
        if not access.varying:
            return super().load(access)
        vector = ir.VectorType(access.element, self.lanes)
        if access.offsets is None and access.mask is None:
            return self.builder.load(access.pointer, typ=vector, align=access.align)
        name, operands = self._masked("load", "gather", access, vector)
        return self.builder.invoke_named(name, vector, *operands, vector([0] * self.lanes))

    def store(self, access: Access, value: Value) -> None:
        if not access.varying:
            super().store(access, value)
        elif access.offsets is None and access.mask is None:
            self.builder.store(value, access.pointer, align=access.align)
        else:
            name, operands = self._masked("store", "scatter", access, value.type)
            self.builder.invoke_named(name, VOID, value, *operands)

    def _masked(
        self, plain: str, scattered: str, access: Access, vector: Type
    ) -> tuple[str, list[Value]]:
        mask = access.mask or ir.VectorType(BOOL, self.lanes)([1] * self.lanes)
        if access.offsets is None:
            if self.lanes == 8 and access.element in (ir.DoubleType(), INT64):
                mask = self._opaque(mask)
            return f"llvm.masked.{plain}.{suffix(vector)}.p0", [access.pointer, mask]
        pointers = self.builder.offset(access.pointer, access.offsets, access.element)
        pointers.type = ir.VectorType(_POINTER, self.lanes)
        return f"llvm.masked.{scattered}.{suffix(vector)}.v{self.lanes}p0", [pointers, mask]

    def _opaque(self, mask: Value) -> Value:
        """With AVX, LLVM 22 splits a masked load that fills two registers. If it then finds one
        half's mask to be all false, it crashes, or loads that half whole.
        """
        builder, words = self.builder, ir.VectorType(INT32, self.lanes)
        signs = self._hidden(builder.sext(mask, words), "x")
        return builder.icmp_signed("<", signs, words(None))
