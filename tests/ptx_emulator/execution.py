"""Steps a batch of blocks through a kernel. The threads that are furthest behind go first."""

import numpy as np

from xeflash_runtime.artifact import Error

from .arithmetic import TYPES, compute
from .memory import BUFFER_SHIFT, Global, Shared

WARP = 32
_BY_WARP = ("shfl", "vote", "ldmatrix", "mma")


class Launch:
    def __init__(self, kernel, blocks, size, arguments):
        self.kernel, self.size, self.count = kernel, size, len(blocks) * size
        self.spaces = {
            "global": Global(arguments),
            "shared": Shared(len(blocks), size, kernel.shared_bytes),
        }
        self.threads = np.arange(self.count)
        self.registers = {
            "%tid.x": (self.threads % size).astype("u8"),
            "%ctaid.x": np.repeat(np.array(blocks, "u8"), size),
        }
        for n, (name, value) in enumerate(zip(kernel.parameters, arguments, strict=True)):
            bits = value % 2**64 if isinstance(value, int) else n + 1 << BUFFER_SHIFT
            self.registers[name] = np.full(self.count, bits, "u8")
        self.active = np.ones(self.count, bool)

    def run(self):
        waiting = {0: self.active}
        with np.errstate(all="ignore"):
            while waiting:
                at, ready = self._next(waiting)
                for place, threads in [(at, waiting.pop(at) & ~ready), *self._stretch(at, ready)]:
                    if threads.any():
                        waiting[place] = waiting.get(place, False) | threads

    def _next(self, waiting):
        for at in sorted(waiting):
            if (ready := self._complete(self.kernel.code[at], waiting[at])).any():
                return at, ready
        raise Error(f"only some threads reach {self.kernel.code[min(waiting)].text}")

    def _complete(self, instruction, threads):
        width = (
            WARP if instruction.name in _BY_WARP else self.size if instruction.name == "bar" else 1
        )
        return threads.reshape(-1, width).all(1).repeat(width)

    def _stretch(self, at, threads):
        """Runs up to a label, a branch or a wait. Gives who goes on from where."""
        labels, start, everyone = set(self.kernel.labels.values()), at, threads.all()
        while True:
            instruction = self.kernel.code[at]
            late = not everyone and (self._complete(instruction, threads) != threads).any()
            if at > start and (at in labels or late):
                return [(at, threads)]
            self.active = threads
            if predicate := instruction.predicate:
                self.active = threads & (
                    self._get(predicate.lstrip("!"), "pred") != ("!" in predicate)
                )
            if instruction.name in ("bra", "ret"):
                jumps = [(self.kernel.labels[x], self.active) for x in instruction.operands]
                return [*jumps, (at + 1, threads & ~self.active)]
            try:
                getattr(self, f"_{instruction.name}", self._compute)(instruction)
            except Error as error:
                raise Error(f"{instruction.text}: {error}") from None
            at += 1

    def _get(self, operand, kind):
        dtype = TYPES[kind]
        bits = self.registers.get(operand)
        if bits is None:
            if operand[0] == "%":  # never written
                value = 2**64 - 1
            elif operand[:2] in ("0f", "0d"):
                value = int(operand[2:], 16)
            else:
                known = self.kernel.shared
                value = known[operand] if operand in known else int(operand.rstrip("U"), 0)
            bits = np.full(self.count, value % (2 if kind == "pred" else 2**64), "u8")
        return bits.astype(f"u{dtype.itemsize}", copy=False).view(dtype)

    def _set(self, register, value):
        bits = (value if value.dtype.kind in "bi" else value.view(f"u{value.itemsize}")).astype(
            "u8"
        )
        old = self.registers.get(register)
        self.registers[register] = bits if old is None else np.where(self.active, bits, old)

    def _compute(self, instruction):
        result, *sources = instruction.operands
        self._set(
            result,
            compute(instruction.name, instruction.modifiers, lambda n, x: self._get(sources[n], x)),
        )

    def _bytes(self, operands, kind):
        names = operands if isinstance(operands, list) else [operands]
        return np.stack([self._get(name, kind) for name in names], 1).view("u1")

    def _scatter(self, operands, data, kind):
        names = operands if isinstance(operands, list) else [operands]
        for name, column in zip(names, data.view(TYPES[kind]).T, strict=True):
            self._set(name, column)

    def _mov(self, instruction):
        (kind,), (result, source) = instruction.modifiers, instruction.operands
        parts = (
            f"b{int(kind[1:]) // len(x)}" if isinstance(x, list) else kind for x in (source, result)
        )
        self._scatter(result, self._bytes(source, next(parts)), next(parts))

    def _addresses(self, operand):
        base, _, offset = operand.strip("[]").partition("+")
        return (self._get(base, "s64") + int(offset or 0))[self.active]

    def _load(self, space, operand, size):
        data = np.zeros((self.count, size), "u1")
        threads = self.threads[self.active]
        data[self.active] = self.spaces[space].load(threads, self._addresses(operand), size)
        return data

    def _ld(self, instruction):
        (space, *_, kind), (result, address) = instruction.modifiers, instruction.operands
        size = TYPES[kind].itemsize * (len(result) if isinstance(result, list) else 1)
        if space == "param":
            name, _, offset = address.strip("[]").partition("+")
            data = self._bytes(name, "b64")[:, int(offset or 0) :][:, :size].copy()
        else:
            data = self._load(space, address, size)
        self._scatter(result, data, kind)

    def _st(self, instruction):
        (space, *_, kind), (address, source) = instruction.modifiers, instruction.operands
        data = self._bytes(source, kind)[self.active]
        self.spaces[space].store(self.threads[self.active], self._addresses(address), data)

    def _cp(self, instruction):
        shared, everyone = self.spaces["shared"], self.active
        if "wait_all" in instruction.modifiers:
            return shared.wait(everyone)
        destination, source, size, length = instruction.operands
        places = self._addresses(destination)
        self.active = everyone & (self._get(length, "u32") > 0)
        data = self._load("global", source, int(size))[everyone]
        return shared.store(self.threads[everyone], places, data, in_flight=True)

    def _bar(self, instruction):
        self.spaces["shared"].barrier(self.active[:: self.size])

    def _vote(self, instruction):
        result, source, _ = instruction.operands
        votes = self._get(source, "pred").reshape(-1, WARP).astype("u4")
        ballot = (votes << np.arange(WARP, dtype="u4")).sum(1, dtype="u4").repeat(WARP)
        self._set(result, {"ballot": ballot, "any": ballot != 0}[instruction.modifiers[1]])

    def _shfl(self, instruction):
        result, *sources = instruction.operands
        value, operand, bounds = (self._get(each, "u32") for each in sources[:3])
        kept = (bounds >> 8).astype("i8") | -WARP
        lanes = {"bfly": self.threads ^ operand, "idx": self.threads & kept | operand & ~kept}
        self._set(result, value[lanes[instruction.modifiers[1]]])

    def _ldmatrix(self, instruction):
        result, address = instruction.operands
        matrices = self._load("shared", address, 16).view("u2").reshape(-1, 4, 8, 8)
        if "trans" in instruction.modifiers:
            matrices = matrices.swapaxes(2, 3)
        words = np.ascontiguousarray(matrices).view("u4").reshape(-1, 4, WARP)
        for number, register in enumerate(result):
            self._set(register, words[:, number].ravel())

    def _mma(self, instruction):
        """Each register of a warp is an 8 x 8 matrix, by rows; B's are of its transpose."""
        result, a, b, c = instruction.operands
        dtype = TYPES[instruction.modifiers[-2]]
        a, b = ([self._get(x, "b32").view(dtype).reshape(-1, 8, 8) for x in r] for r in (a, b))
        left = np.block([[a[0], a[2]], [a[1], a[3]]]).astype("f8")
        product = left @ np.block(b).astype("f8").swapaxes(1, 2)
        parts = product.reshape(-1, 2, WARP, 2).transpose(1, 3, 0, 2).reshape(4, -1)
        totals = [(self._get(x, "f32") + y).astype("f4") for x, y in zip(c, parts, strict=True)]
        for register, total in zip(result, totals, strict=True):
            self._set(register, total)
