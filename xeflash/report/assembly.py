"""Reads the disassembly of a kernel for an Intel GPU."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from xeflash_runtime.errors import Error

_INSTRUCTION = re.compile(
    r"(\((?P<guard>.*?)\))?\s+(?P<opcode>[a-z][\w.]*)"
    r"(\s+\((?P<lanes>\d+)\|M(?P<first>\d+)\))?(?P<rest>.*)"
)
# Before Xe-HPG, local memory is surface 0xFE in the last byte of a message's descriptor.
_LOCAL_MESSAGE = re.compile(r"send\.slm|send\.dc\d.*0x[0-9A-F]{6}FE\s+(\{|//)")
_CONDITION = re.compile(r"\s*\((\w\w)\)f(\d\.\d)")
_BRANCHES = ("goto", "jmpi", "while")
_TYPE_BYTES = {"b": 1, "w": 2, "hf": 2, "bf": 2, "q": 8, "df": 8}
_DPAS_ROW_BYTES = 32
FULL_DPAS_ROWS = 8
# The field that holds a message's response length cannot hold 32.
_CLIPPED_LENGTH = 31


@dataclass(frozen=True)
class Instruction:
    """`(W&~f0.1) math.exp (16|M16) (lt)f1.0 r4.0<1>:f r5.0<1;1,0>:f {I@1} // ...` in its parts.

    Attributes:
        guard: `W&~f0.1`. W ignores the thread's mask of channels, and the flag is a predicate.
        opcode: `math.exp`, which is the `operation` and its `function`.
        lanes, first_channel: 16 and 16.
        rest: The `condition`, the `operands`, the `options` and the disassembler's comment.
        targets: The positions of the labels that a branch names.
    """

    guard: str
    opcode: str
    lanes: int
    first_channel: int
    rest: str
    targets: tuple[int, ...] = ()

    def __str__(self) -> str:
        guard, channels = (
            f"({self.guard})" * bool(self.guard),
            f"{self.lanes}|M{self.first_channel}",
        )
        return " ".join(
            f"{guard} {self.opcode} ({channels}) {self.rest.partition('//')[0]}".split()
        )

    @property
    def operation(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def function(self) -> str:
        return self.opcode.partition(".")[2]

    @cached_property
    def predicate(self) -> str | None:
        """The flag in the guard, such as `0.1`."""
        found = re.search(r"f(\d\.\d)", self.guard)
        return found[1] if found else None

    @cached_property
    def condition(self) -> tuple[str, str] | None:
        """What is tested, and the flag that gets the outcome: `("lt", "1.0")`."""
        found = _CONDITION.match(self.rest)
        return (found[1], found[2]) if found else None

    @cached_property
    def operands(self) -> list[str]:
        text = _CONDITION.sub("", re.split(r"\{|//", self.rest)[0])
        return text.replace(", ", ",").split()

    @cached_property
    def options(self) -> list[str]:
        found = re.search(r"\{(.*)\}", self.rest.partition("//")[0])
        return found[1].split(",") if found else []

    @property
    def jumps_to(self) -> int | None:
        if not self.targets or self.operation not in _BRANCHES:
            return None
        # A backward `goto` names the loop's exit first, and its head last.
        return self.targets[-1 if self.opcode == "goto.b" else 0]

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
        return self.lanes * _bytes_of("".join(self.types[:1]))

    @property
    def flops(self) -> int:
        """Those of multiply-adds only."""
        if self.is_dpas:
            depth = _DPAS_ROW_BYTES // _bytes_of(self.types[-1])
            return 2 * self.dpas_rows * self.lanes * depth
        return 2 * self.lanes if self.opcode == "mad" and self.types[0].endswith("f") else 0

    @property
    def registers_read(self) -> int:
        """How many registers a message fills. Xe3P's `sendg` does not say."""
        length = re.search(r"rd:(\d+)", self.rest) if self.operation == "send" else None
        count = int(length[1]) if length else 0
        return count + (count == _CLIPPED_LENGTH)

    @cached_property
    def kind(self) -> str:
        """The opcode without its variant or, for a message, what it does."""
        if not self.opcode.startswith("send"):
            return self.opcode if self.opcode.startswith("math") else self.operation
        comment = self.rest.partition("//")[2].lower()
        loads = self.operands[0] != "null"
        if re.search(r"\bss\[|scratch", comment):
            return "fill" if loads else "spill"
        if re.search("barrier|fence", comment):
            return "barrier"
        if _LOCAL_MESSAGE.match(self.opcode + self.rest):
            return "local load" if loads else "local store"
        if loads:
            return "block load" if "block2d" in comment else "load"
        return "prefetch" if "load" in comment else "store"


def _bytes_of(type_name: str) -> int:
    return _TYPE_BYTES.get(type_name.removeprefix("u"), 4)


def parse(assembly: str) -> list[Instruction]:
    code: list[Instruction] = []
    positions = {}
    for line in assembly.splitlines():
        if line.rstrip().endswith(":"):
            positions[line.rstrip()[:-1]] = len(code)
        elif match := _INSTRUCTION.match(line):
            channels = int(match["lanes"] or 1), int(match["first"] or 0)
            code.append(
                Instruction(match["guard"] or "", match["opcode"], *channels, match["rest"])
            )
        elif line.partition("//")[0].strip():
            raise Error(f"cannot read this line of ocloc's disassembly: {line.strip()}")

    def resolved(instruction: Instruction) -> Instruction:
        targets = tuple(positions[word] for word in instruction.rest.split() if word in positions)
        return replace(instruction, targets=targets) if targets else instruction

    return list(map(resolved, code))
