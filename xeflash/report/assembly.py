"""Reads the disassembly of a kernel for an Intel GPU."""

import re
from dataclasses import dataclass, replace

_INSTRUCTION = re.compile(
    r"(\(.*?\))?\s+(?P<opcode>[a-z][\w.]*)(\s+\((?P<lanes>\d+)\|)?(?P<rest>.*)"
)
# Before Xe-HPG, local memory is surface 0xFE in the last byte of a message's descriptor.
_LOCAL_MESSAGE = re.compile(r"send\.slm|send\.dc\d.*0x[0-9A-F]{6}FE\s+(\{|//)")
_BRANCHES = ("goto", "jmpi", "while")
_TYPE_BYTES = {"b": 1, "w": 2, "hf": 2, "bf": 2, "q": 8, "df": 8}
# The field that holds a message's response length cannot hold 32.
_CLIPPED_LENGTH = 31


@dataclass(frozen=True)
class Instruction:
    """`rest` has the operands and the disassembler's comment. `jumps_to` is a position."""

    opcode: str
    lanes: int
    rest: str
    jumps_to: int | None = None

    @property
    def is_dpas(self) -> bool:
        return self.opcode.startswith("dpas")

    @property
    def is_exp(self) -> bool:
        return self.opcode.startswith("math.exp")

    @property
    def dpas_rows(self) -> int:
        return int(self.opcode.rpartition("x")[2]) if self.is_dpas else 0

    @property
    def types(self) -> list[str]:
        """Of the operands, the destination first."""
        return re.findall(r":([a-z]\w*)", self.rest.partition("//")[0])

    @property
    def destination_bytes(self) -> int:
        return self.lanes * _TYPE_BYTES.get("".join(self.types[:1]).removeprefix("u"), 4)

    @property
    def flops(self) -> int:
        """Those of multiply-adds only."""
        if self.is_dpas:
            return 2 * self.dpas_rows * self.lanes * (8 if "tf32" in self.types else 16)
        return 2 * self.lanes if self.opcode == "mad" and self.types[0].endswith("f") else 0

    @property
    def registers_read(self) -> int:
        """How many registers a message fills."""
        length = re.search(r"rd:(\d+)", self.rest) if self.opcode.startswith("send") else None
        count = int(length[1]) if length else 0
        return count + (count == _CLIPPED_LENGTH)

    @property
    def kind(self) -> str:
        """The opcode without its variant or, for a message, what it does."""
        if not self.opcode.startswith("send"):
            return self.opcode if self.opcode.startswith("math") else self.opcode.partition(".")[0]
        comment = self.rest.partition("//")[2].lower()
        loads = self.registers_read > 0
        if re.search(r"\bss\[|scratch", comment):
            return "fill" if loads else "spill"
        if re.search("barrier|fence", comment):
            return "barrier"
        if _LOCAL_MESSAGE.match(self.opcode + self.rest):
            return "local load" if loads else "local store"
        if loads:
            return "block load" if "block2d" in comment else "load"
        return "prefetch" if "load" in comment else "store"


def parse(assembly: str) -> list[Instruction]:
    code: list[Instruction] = []
    positions = {}
    for line in assembly.splitlines():
        if line.rstrip().endswith(":"):
            positions[line.rstrip()[:-1]] = len(code)
        elif match := _INSTRUCTION.match(line):
            code.append(Instruction(match["opcode"], int(match["lanes"] or 1), match["rest"]))

    def resolved(instruction: Instruction) -> Instruction:
        labels = (positions[word] for word in instruction.rest.split() if word in positions)
        return replace(instruction, jumps_to=next(labels, None))

    return [resolved(x) if x.opcode.startswith(_BRANCHES) else x for x in code]
