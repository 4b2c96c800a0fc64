"""Lists the instructions of a SPIR-V binary.

The shapes of a module's 2D block loads, as (element size, width, height, count):

    instructions = decode(binary)
    known = integer_constants(instructions)
    loads = [each for each in instructions if each.name == "OpSubgroup2DBlockLoadINTEL"]
    shapes = {tuple(known[operand] for operand in load.operands[:4]) for load in loads}
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from xeflash_runtime.artifact import Error
from xeflash_runtime.simulator import opcodes

MAGIC = 0x07230203
_HEADER_WORDS = 5
_ID_LIMIT = 0x3FFFFF


class Instruction(NamedTuple):
    """`operands` are the words after the result's type and id, each 0 where there is none.

    An opcode that the simulator does not know is named by its number, and keeps all its words.
    """

    name: str
    type: int
    result: int
    operands: tuple[int, ...]
    offset: int

    def __str__(self) -> str:
        result = f"%{self.result} = " if self.result else ""
        return f"{result}{self.name} at byte {self.offset:#x}"


def decode(binary: bytes) -> list[Instruction]:
    words = struct.unpack_from(f"<{len(binary) // 4}I", binary)
    if len(binary) % 4 or len(words) < _HEADER_WORDS or words[0] != MAGIC:
        raise Error("not a little-endian SPIR-V module")
    instructions, defined = [], set()
    start = _HEADER_WORDS
    while start < len(words):
        length, opcode = divmod(words[start], 1 << 16)
        ids = 2 if opcode in opcodes.WITH_TYPED_RESULT else opcode in opcodes.WITH_UNTYPED_RESULT
        if length <= ids or start + length > len(words):
            raise Error(f"malformed SPIR-V: the instruction at byte {4 * start:#x} is cut short")
        body = words[start + 1 : start + length]
        result_type, result = (0, 0, *body[:ids])[-2:]
        if ids and (result in defined or not 0 < result < min(words[3], _ID_LIMIT)):
            raise Error(f"malformed SPIR-V: id {result} is defined twice or is out of bounds")
        defined.add(result)
        name = f"Op{opcodes.NAMES.get(opcode, opcode)}"
        instructions.append(Instruction(name, result_type, result, body[ids:], 4 * start))
        start += length
    return instructions


def literal_integer(words: Sequence[int]) -> int:
    return sum(word << 32 * position for position, word in enumerate(words))


def literal_string(words: Sequence[int]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


def integer_constants(instructions: Sequence[Instruction]) -> dict[int, int]:
    """The unsigned value of each scalar integer constant, by id."""
    integers = {each.result for each in instructions if each.name == "OpTypeInt"}
    return {
        each.result: literal_integer(each.operands)
        for each in instructions
        if each.name in ("OpConstant", "OpConstantNull") and each.type in integers
    }
