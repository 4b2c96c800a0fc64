"""What a module declares: types, constants, variables, functions and kernels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from xeflash_runtime.simulator import datatypes, opcodes
from xeflash_runtime.simulator.datatypes import Storage, Type
from xeflash_runtime.simulator.decoder import (
    Instruction,
    integer_constants,
    literal_integer,
    literal_string,
)
from xeflash_runtime.simulator.errors import Unsupported, blaming
from xeflash_runtime.simulator.memory import base_address
from xeflash_runtime.simulator.values import POISON, Array, word

_PHYSICAL_64, _OPENCL = 2, 2
_LOCAL_SIZE, _SUBGROUP_SIZE = 17, 35
_ADDRESS_CASTS = (
    "ConvertPtrToU",
    "ConvertUToPtr",
    "PtrCastToGeneric",
    "GenericCastToPtr",
    "Bitcast",
)


class Decoration(IntEnum):
    PACKED = 10
    BUILT_IN = 11
    SATURATED_CONVERSION = 28
    ROUNDING_MODE = 39
    LINKAGE = 41
    ALIGNMENT = 44


@dataclass
class Kernel:
    function: int
    local_size: tuple[int, ...] | None = None
    subgroup_size: int = 1


@dataclass(frozen=True)
class Variable:
    name: str
    storage: Storage
    size: int
    alignment: int
    initializer: int | None
    built_in: int | None


@dataclass
class Definition:
    """A function's parameters, and its blocks by label. An imported function has no blocks."""

    parameters: list[int] = field(default_factory=list)
    blocks: dict[int, list[Instruction]] = field(default_factory=dict)


class Declarations:
    """Tables by id. A variable's id is also the number of its region of memory."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self.types: dict[int, Type] = {}
        self.type_of: dict[int, Type] = {}
        self.integers = integer_constants(instructions)
        self.constants: dict[int, Array] = {}
        self.variables: dict[int, Variable] = {}
        self.functions: dict[int, Definition] = {}
        self.kernels: dict[str, Kernel] = {}
        self.names: dict[int, str] = {}
        self.decorations: dict[int, dict[int, tuple[int, ...]]] = defaultdict(dict)
        self.id_bound = 1 + max((each.result for each in instructions), default=0)
        self._function: Definition | None = None
        self._block: list[Instruction] | None = None
        for instruction in instructions:
            with blaming(instruction):
                self._read(instruction)

    def _read(self, instruction: Instruction) -> None:
        name, result_type, result, operands, _ = instruction
        if result_type:
            self.type_of[result] = self.types[result_type]
        if name == "OpVariable":
            self._read_variable(result, operands)
        if name == "OpFunction":
            self._function = self.functions[result] = Definition()
        elif name == "OpFunctionEnd":
            self._function = self._block = None
        elif name == "OpUndef" or name.startswith(("OpConstant", "OpSpecConstant")):
            self.constants[result] = self._constant(name, self.type_of[result], operands)
        elif self._function is None:
            self._read_global(name, result, operands)
        elif name == "OpFunctionParameter":
            self._function.parameters.append(result)
        elif name == "OpLabel":
            self._block = self._function.blocks[result] = []
        elif self._block is not None:
            self._block.append(instruction)

    def _read_global(self, name: str, result: int, operands: tuple[int, ...]) -> None:
        if name.startswith("OpType"):
            self.types[result] = self._type(name, result, operands)
        elif name == "OpName":
            self.names[operands[0]] = literal_string(operands[1:])
        elif name == "OpExtInstImport":
            self.names[result] = literal_string(operands)
        elif name == "OpDecorate":
            self.decorations[operands[0]][operands[1]] = operands[2:]
        elif name == "OpMemoryModel" and operands != (_PHYSICAL_64, _OPENCL):
            raise Unsupported("memory models other than Physical64 OpenCL")
        elif name == "OpEntryPoint":
            self.kernels[literal_string(operands[2:])] = Kernel(operands[1])
        elif name == "OpExecutionMode":
            function, mode, *arguments = operands
            for kernel in self.kernels.values():
                if (kernel.function, mode) == (function, _LOCAL_SIZE):
                    kernel.local_size = tuple(arguments)
                elif (kernel.function, mode) == (function, _SUBGROUP_SIZE):
                    kernel.subgroup_size = max(arguments[0], 1)

    def _type(self, name: str, result: int, operands: tuple[int, ...]) -> Type:
        match name, *operands:
            case "OpTypeVoid" | "OpTypeFunction", *_:
                return datatypes.VOID
            case ("OpTypeBool",):
                return datatypes.scalar(np.dtype(bool))
            case "OpTypeInt", (8 | 16 | 32 | 64) as bits, _:
                return datatypes.scalar(word(bits // 8))
            case "OpTypeFloat", (16 | 32 | 64) as bits:
                return datatypes.scalar(np.dtype(f"f{bits // 8}"))
            case "OpTypeVector", int(element), (2 | 3 | 4 | 8 | 16) as length:
                return datatypes.vector(self.types[element], length)
            case "OpTypeArray", int(element), int(length):
                return datatypes.array(self.types[element], self.integers[length])
            case "OpTypeStruct", *_:
                packed = Decoration.PACKED in self.decorations[result]
                return datatypes.struct([self.types[member] for member in operands], packed)
            case "OpTypePointer", int(storage), int(pointee):
                return datatypes.pointer(Storage(storage), self.types[pointee])
        raise Unsupported(f"this type, with operands {operands}")

    def _constant(self, name: str, kind: Type, operands: tuple[int, ...]) -> Array:
        match name:
            case "OpUndef":
                return kind.filled(POISON)
            case "OpConstantNull" | "OpConstantFalse":
                return kind.filled(0)
            case "OpConstantTrue":
                return kind.filled(1)
            case "OpConstant":
                bits = np.array([[literal_integer(operands)]], "u8")
                return bits.astype(word(kind.size)).view(kind.dtype)
            case "OpConstantComposite":
                return datatypes.assemble(kind, [self.constants[member] for member in operands])
        if opcodes.NAMES.get(operands[0]) not in _ADDRESS_CASTS:
            raise Unsupported("constant expressions other than casts of an address")
        return self.constants[operands[1]].astype(kind.dtype)

    def _read_variable(self, result: int, operands: tuple[int, ...]) -> None:
        decorations, contents = self.decorations[result], self.type_of[result].pointee
        self.variables[result] = Variable(
            name=f"variable {self.names.get(result) or f'%{result}'}",
            storage=Storage(operands[0]),
            size=contents.size,
            alignment=decorations.get(Decoration.ALIGNMENT, [contents.alignment])[0],
            initializer=operands[1] if operands[1:] else None,
            built_in=decorations.get(Decoration.BUILT_IN, [None])[0],
        )
        self.constants[result] = base_address(result)
