"""MLIR's spelling of types, numbers and affine maps, and blocks of text with SSA names."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.dtypes import F64, I1, DType
from ..ir.expr import Axis, Const, Expr, Op
from ..ir.index import static


@dataclass(frozen=True)
class Type:
    """A scalar if `kind` is empty, and otherwise a tensor, a memref or a vector."""

    dtype: DType
    kind: str = ""
    shape: tuple[int | None, ...] = ()
    suffix: str = ""

    def of(self, dtype: DType) -> Type:
        return Type(dtype, self.kind, self.shape, self.suffix)

    def __str__(self) -> str:
        sizes = "".join(f"{'?' if size is None else size}x" for size in self.shape)
        return f"{self.kind}<{sizes}{self.dtype}{self.suffix}>" if self.kind else str(self.dtype)


def shaped(kind: str, dtype: DType, shape: Iterable[Expr]) -> Type:
    return Type(dtype, kind, tuple(map(static, shape)))


@dataclass(frozen=True)
class Value:
    name: str
    type: Type

    def __str__(self) -> str:
        return self.name


def commas(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def types(values: Iterable[Value]) -> str:
    return commas(value.type for value in values)


def typed(*values: Value) -> str:
    return f"{commas(values)} : {types(values)}" if values else ""


def quoted(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(plain)}"'


def symbol(name: str) -> str:
    return "@" + (name if re.fullmatch(r"[A-Za-z_][\w.$]*", name, re.ASCII) else quoted(name))


def literal(value: float, dtype: DType) -> str:
    if not dtype.is_float:
        return str(bool(value)).lower() if dtype is I1 else str(int(value))
    if not math.isfinite(value):
        bits = np.array(value).astype(dtype.numpy).view(f"u{dtype.bytes}")
        return f"0x{int(bits):0{2 * dtype.bytes}X}"
    digits = repr(float(value)) if dtype is F64 else f"{value:.9g}"
    mantissa, e, exponent = digits.partition("e")
    return f"{mantissa}{'' if '.' in mantissa else '.0'}{e}{exponent}"


def dense(data: np.ndarray, dtype: DType) -> str:
    def nested(part: np.ndarray) -> str:
        return f"[{commas(map(nested, part))}]" if part.ndim else literal(part.item(), dtype)

    if not data.size:
        return "dense<>"
    if data.size <= 64 or dtype is I1:
        return f"dense<{nested(data.astype('f8') if dtype.is_float else data)}>"
    return f'dense<"0x{data.astype(dtype.numpy).tobytes().hex().upper()}">'


def affine(x: Expr, axes: Sequence[Axis]) -> str | None:
    """`x` as an affine expression of `axes`, if it is one."""
    match x:
        case Const():
            return str(x.value)
        case Axis() if x in axes:
            return f"d{axes.index(x)}"
        case Op(name="add" | "mul" | "floordiv", children=(a, b)):
            left, right = affine(a, axes), affine(b, axes)
            if left is None or right is None:
                return None
            if x.name == "add":
                return f"{left} + {right}"
            if isinstance(b, Const) and (x.name == "mul" or b.value > 0):
                left = f"({left})" if isinstance(a, Op) else left
                return f"{left} {'*' if x.name == 'mul' else 'floordiv'} {right}"
    return None


def affine_map(axes: Sequence[Axis], results: Iterable[Expr]) -> str:
    dimensions = commas(f"d{position}" for position in range(len(axes)))
    return f"affine_map<({dimensions}) -> ({commas(affine(x, axes) for x in results)})>"


class Lines:
    """The text of one block. An outer block can grow until the inner one is added to it."""

    def __init__(self, outer: Lines | None = None) -> None:
        self.lines: list[str] = []
        self.names: dict[str, int] = outer.names if outer else {}

    def fresh(self, type_: Type, hint: str = "") -> Value:
        stem = re.sub(r"\W", "_", hint, flags=re.ASCII).lstrip("_0123456789")
        while True:
            count = self.names[stem] = self.names.get(stem, -1) + 1
            name = f"{stem}_{count}" if stem and count else stem or str(count)
            if name == stem or name not in self.names:
                self.names.setdefault(name, 0)
                return Value(f"%{name}", type_)

    def add(self, text: str, *results: Value) -> None:
        self.lines += (f"{commas(results)} = {text}" if results else text).splitlines()

    def emit(self, text: str, type_: Type, hint: str = "") -> Value:
        result = self.fresh(type_, hint)
        self.add(text, result)
        return result

    def region(self, arguments: Sequence[Value] = ()) -> str:
        label = [f"^bb0({parameters(arguments)}):"] if arguments else []
        return "\n".join(["{", *label, *(f"  {line}" for line in self.lines), "}"])


def parameters(values: Iterable[Value]) -> str:
    return commas(f"{value}: {value.type}" for value in values)


def loop_state(keyword: str, carried: Sequence[Value], inits: Sequence[Value]) -> str:
    """The `iter_args` of an `scf.for`, or the `shared_outs` of an `scf.forall`."""
    pairs = commas(f"{value} = {init}" for value, init in zip(carried, inits, strict=True))
    return f"{keyword}({pairs}) -> ({types(carried)}) " if carried else ""
