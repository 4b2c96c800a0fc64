"""From PTX text to lists of instructions."""

import re
from typing import NamedTuple


class Instruction(NamedTuple):
    """`add.rn.f32` is the name "add" with two modifiers. An operand in braces is a list."""

    text: str
    predicate: str | None
    name: str
    modifiers: list[str]
    operands: list


class Kernel(NamedTuple):
    parameters: list[str]
    shared: dict[str, int]  # where each array starts
    shared_bytes: int
    labels: dict[str, int]
    code: list[Instruction]


def parse(text):
    pieces = re.split(r"\.entry (\w+)\(", re.sub(r"//.*", "", text))
    return {name: _kernel(body) for name, body in zip(pieces[1::2], pieces[2::2], strict=True)}


def _kernel(text):
    head, body = text.split("{", 1)
    shared, size, labels, code = {}, 0, {}, []
    for statement in body[: body.rindex("}")].split(";"):
        statement = statement.strip().lstrip("{} \n\t")
        while label := re.match(r"([$\w]+):\s*", statement):
            labels[label[1]], statement = len(code), statement[label.end() :].lstrip("{} \n\t")
        if array := re.match(r"\.shared .* (\S+)\[(\d+)\]", statement):
            shared[array[1]], size = size, size + -(-int(array[2]) // 64) * 64
        elif statement and not statement.startswith("."):
            code.append(_instruction(statement))
    return Kernel(re.findall(r"\w+_param_\d+", head), shared, size, labels, code)


def _instruction(text):
    predicate, opcode, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", text, re.DOTALL).groups()
    operands = [
        re.findall(r"[^\s,{}]+", each) if each[0] == "{" else each
        for each in re.findall(r"\{[^}]*\}|[^\s,]+", rest)
    ]
    name, *modifiers = opcode.split(".")
    return Instruction(" ".join(text.split()), predicate, name, modifiers, operands)
