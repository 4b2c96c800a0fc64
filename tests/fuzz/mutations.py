"""Small random damage to each kind of file that xeflash reads."""

import copy
import os
import re
import struct

from xeflash_runtime.simulator.decoder import decode

# The default suits CI. See docs/testing.md for a longer run.
SEEDS = range(int(os.environ.get("XEFLASH_FUZZ_SEEDS", "1")))

_ODD_JSON = [None, True, 1.5, float("nan"), "", "é\n", "\ud800", "{}", [], {}, [[]], "workspace"]
_ODD_JSON += [0, 1, -1, 3, 2**31, 2**40, 2**63, -(2**64), 10**400]
_ODD_JSON += [["//", 1, 0], ["*", *[10**400] * 12], ["-", 0, "arg0.size0"], [1] * 70]
_ODD_WORDS = [0, 1, 2, 3, 7, 64, 2**16, 2**24, 2**31 - 1, 2**31, 2**32 - 1]


def of_mlir(text, random):
    tokens = re.findall(r"\s+|[%#!@^]?[A-Za-z_][\w.]*|%?\d+|.", text)
    for _ in range(random.choice([1, 1, 2])):
        at = random.choice([n for n, token in enumerate(tokens) if token.strip()])
        alike = [x for x in tokens if x[:1] == tokens[at][:1] or (x + tokens[at]).isdigit()]
        odd = ["", "", "0", "-1", "?", '"', "9" * 30, "é", tokens[at] * 2, random.choice(tokens)]
        odd += [str(2**31), str(2**62), "9" * 5000, "1e999", "\0"]
        tokens[at] = random.choice(alike if random.random() < 0.6 else odd)
    if random.random() < 0.1:
        lines = "".join(tokens).splitlines(keepends=True)
        line = lines.pop(random.randrange(len(lines)))
        tokens = lines
        tokens.insert(random.randrange(len(lines) + 1), line * random.randrange(3))
    return "".join(tokens)


def _places(value):
    """Each container in a JSON document, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def of_json(document, random):
    document = copy.deepcopy(document)
    for _ in range(random.choice([1, 1, 2])):
        # By field first, or nearly every change would hit a kernel's parameters.
        fields = {}
        for parent, key in _places(document):
            fields.setdefault(key, []).append((parent, key))
        (parent, key), (other, its_key) = random.choices(random.choice([*fields.values()]), k=2)
        kind = random.random()
        if kind < 0.1:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(other[its_key] if kind < 0.3 else random.choice(_ODD_JSON))
    return document


def of_bytes(data, random):
    start = random.randrange(len(data))
    stop = random.choice([start, start + 1, start + 1, start + 4, start + 40, len(data)])
    return data[:start] + random.randbytes(random.choice([0, 1, 1, 4])) + data[stop:]


def of_spirv(binary, random):
    if random.random() < 0.05:
        return of_bytes(binary, random)
    words = list(struct.unpack(f"<{len(binary) // 4}I", binary))
    # By opcode first, or nearly every change would hit arithmetic.
    opcodes = {}
    for instruction in decode(binary):
        opcodes.setdefault(instruction.name, []).append(instruction.offset // 4)
    start, other = (random.choice(random.choice([*opcodes.values()])) for _ in range(2))
    length, kind = words[start] >> 16, random.random()
    at = start + random.randrange(length)
    if kind < 0.1:
        del words[start : start + length]
    elif kind < 0.25:
        words[start] = length << 16 | words[other] & 0xFFFF
    elif kind < 0.35 and at > start:
        words[start] -= 1 << 16
        del words[at]
    else:
        nearby = [words[at] + 1, words[at] - 1, words[at - 1], random.choice(words)]
        words[at] = random.choice(nearby if kind < 0.75 else _ODD_WORDS) % 2**32
    return struct.pack(f"<{len(words)}I", *words)
