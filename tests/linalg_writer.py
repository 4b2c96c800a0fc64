"""Writes linalg programs as text, each operation a `linalg.generic` in einsum notation.

w = Writer()
a, b = w.argument(8, "n"), w.argument("n", 4)      # a size that is a name is dynamic
text = w.finish(w.each(lambda x: x.math("tanh"), w.contract("ik,kj->ij", a, b)))
"""

import itertools
import math
import string
from dataclasses import dataclass

import numpy as np

from xeflash_lowering.ir.dtypes import DType


def _is_float(dtype):
    return not dtype.startswith("i")


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: str

    @property
    def type(self):
        sizes = ["?" if isinstance(size, str) else str(size) for size in self.shape]
        return f"tensor<{'x'.join([*sizes, self.dtype])}>"

    @property
    def letters(self):
        return string.ascii_lowercase[: len(self.shape)]


class Scalar:
    def __init__(self, writer, name, dtype):
        self.writer, self.name, self.dtype = writer, name, dtype

    def _operand(self, x):
        return x if isinstance(x, Scalar) else self.writer.constant(x, self.dtype)

    def _new(self, text, dtype=None):
        return Scalar(self.writer, self.writer.emit(text), dtype or self.dtype)

    def arith(self, name, other):
        return self._new(f"arith.{name} {self.name}, {self._operand(other).name} : {self.dtype}")

    def math(self, name):
        return self._new(f"math.{name} {self.name} : {self.dtype}")

    def _either(self, on_floats, on_integers):
        return on_floats if _is_float(self.dtype) else on_integers

    def __add__(self, other):
        return self.arith(self._either("addf", "addi"), other)

    def __sub__(self, other):
        return self.arith(self._either("subf", "subi"), other)

    def __mul__(self, other):
        return self.arith(self._either("mulf", "muli"), other)

    def __truediv__(self, other):
        return self.arith(self._either("divf", "divsi"), other)

    def __and__(self, other):
        return self.arith("andi", other)

    def max(self, other):
        return self.arith(self._either("maximumf", "maxsi"), other)

    def compare(self, test, other):
        name = self._either("cmpf o", "cmpi " if test == "eq" else "cmpi s") + test
        return self._new(
            f"arith.{name}, {self.name}, {self._operand(other).name} : {self.dtype}", "i1"
        )

    def __le__(self, other):
        return self.compare("le", other)

    def __lt__(self, other):
        return self.compare("lt", other)

    def where(self, condition, otherwise):
        operands = f"{condition.name}, {self.name}, {self._operand(otherwise).name}"
        return self._new(f"arith.select {operands} : {self.dtype}")

    def to(self, dtype):
        if dtype == self.dtype:
            return self
        if {dtype, self.dtype} == {"f16", "bf16"}:
            return self.to("f32").to(dtype)
        if self.dtype == "index" and _is_float(dtype):
            return self.to("i64").to(dtype)
        wider, boolean = DType(dtype).bits > DType(self.dtype).bits, self.dtype == "i1"
        if "index" in (dtype, self.dtype):
            name = "index_cast"
        elif _is_float(self.dtype):
            name = "fptosi" if not _is_float(dtype) else "extf" if wider else "truncf"
        elif _is_float(dtype):
            name = "uitofp" if boolean else "sitofp"
        else:
            name = "extui" if boolean else "extsi" if wider else "trunci"
        return self._new(f"arith.{name} {self.name} : {self.dtype} to {dtype}", dtype)


class Writer:
    def __init__(self):
        self.arguments, self.lines, self.sizes = [], [], {}
        self.numbers = itertools.count()

    def emit(self, text):
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"{name} = {text}")
        return name

    def constant(self, number, dtype="f32"):
        if not _is_float(dtype):
            text = str(int(number))
        elif math.isfinite(number):
            text = f"{number:.17e}"
        else:
            bits = np.array(number, DType(dtype).numpy).view(f"u{DType(dtype).bytes}")
            text = f"0x{int(bits):X}"
        return Scalar(self, self.emit(f"arith.constant {text} : {dtype}"), dtype)

    def index(self, dimension):
        return Scalar(self, self.emit(f"linalg.index {dimension} : index"), "index")

    def argument(self, *shape, dtype="f32"):
        value = Value(f"%arg{len(self.arguments)}", shape, dtype)
        self.arguments.append(value)
        for at, size in enumerate(shape):
            if isinstance(size, str) and size not in self.sizes:
                position = self.constant(at, "index").name
                self.sizes[size] = self.emit(f"tensor.dim {value.name}, {position} : {value.type}")
        return value

    def raw(self, text, shape, dtype="f32"):
        """Any operation. In `text`, {type} stands for the type of its result."""
        kind = Value("", tuple(shape), dtype).type
        return Value(self.emit(text.replace("{type}", kind)), tuple(shape), dtype)

    def full(self, shape, number, dtype="f32"):
        sizes = ", ".join(self.sizes[size] for size in shape if isinstance(size, str))
        empty = self.raw(f"tensor.empty({sizes}) : {{type}}", shape, dtype)
        start = f"ins({self.constant(number, dtype).name} : {dtype})"
        return self.raw(
            f"linalg.fill {start} outs({empty.name} : {{type}}) -> {{type}}", shape, dtype
        )

    def generic(self, spec, body, *inputs, start=0, dtype=None):
        """With a reduction, `body` takes the accumulator last. `start` is a number or a tensor."""
        sources, result = spec.split("->")
        maps = [*sources.split(","), result]
        loops = list(dict.fromkeys(result + sources.replace(",", "")))
        sizes = dict(zip("".join(maps), (n for x in inputs for n in x.shape), strict=False))
        if not isinstance(start, Value):
            start = self.full([sizes[x] for x in result], start, dtype or inputs[0].dtype)
        outer, self.lines = self.lines, []
        scalars = [Scalar(self, f"%v{next(self.numbers)}", x.dtype) for x in (*inputs, start)]
        value = body(*(scalars if len(loops) > len(result) else scalars[:-1])).to(start.dtype)
        inner, self.lines = "\n    ".join(self.lines), outer
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(m)})>" for m in maps)
        kinds = ", ".join('"parallel"' if x in result else '"reduction"' for x in loops)
        return self.raw(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}\n"
            f"    ins({', '.join(x.name for x in inputs)} : {', '.join(x.type for x in inputs)})"
            f" outs({start.name} : {{type}}) {{\n"
            f"  ^bb0({', '.join(f'{x.name}: {x.dtype}' for x in scalars)}):\n"
            f"    {inner}\n    linalg.yield {value.name} : {value.dtype}\n  }} -> {{type}}",
            start.shape,
            start.dtype,
        )

    def each(self, body, *inputs, dtype=None):
        letters = inputs[0].letters
        spec = f"{','.join([letters] * len(inputs))}->{letters}"
        return self.generic(spec, body, *inputs, dtype=dtype)

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.each(lambda x: x, x, dtype=dtype)

    def contract(self, spec, a, b, start=0, dtype=None):
        def step(x, y, total):
            return total + x.to(total.dtype) * y.to(total.dtype)

        return self.generic(spec, step, a, b, start=start, dtype=dtype)

    def reduce(self, kind, x, axis=-1):
        spec = f"{x.letters}->{x.letters.replace(x.letters[axis], '')}"
        if kind == "max":
            return self.generic(spec, Scalar.max, x, start=-math.inf)
        return self.generic(spec, Scalar.__add__, x)

    def by_row(self, body, x, *statistics, axis=-1):
        rows = [x.letters.replace(x.letters[axis], "")] * len(statistics)
        return self.generic(f"{','.join([x.letters, *rows])}->{x.letters}", body, x, *statistics)

    def softmax(self, x, axis=-1, form="decomposed"):
        """`form` is "named", "decomposed", or "safe", which gives zeros for a row of -inf."""
        if form == "named":
            out = self.full(x.shape, 0, x.dtype)
            operands = f"ins({x.name} : {{type}}) outs({out.name} : {{type}}) -> {{type}}"
            along = axis % len(x.shape)
            return self.raw(f"linalg.softmax dimension({along}) {operands}", x.shape, x.dtype)
        largest = self.reduce("max", x, axis)
        weights = self.by_row(lambda s, m: (s - m).math("exp"), x, largest, axis=axis)
        p = self.by_row(Scalar.__truediv__, weights, self.reduce("add", weights, axis), axis=axis)
        if form == "decomposed":
            return p
        hidden = self.generic(
            f"{x.letters}->{x.letters.replace(x.letters[axis], '')}",
            lambda s, so_far: so_far & s.compare("eq", -math.inf),
            x,
            start=1,
            dtype="i1",
        )
        return self.by_row(
            lambda p, none: self.constant(0, p.dtype).where(none, p), p, hidden, axis=axis
        )

    def reshape(self, x, *shape):
        def groups(rank):
            return f"[{list(range(rank))}]"

        flat = self.raw(
            f"tensor.collapse_shape {x.name} {groups(len(x.shape))} : {x.type} into {{type}}",
            [math.prod(shape)],
            x.dtype,
        )
        expand = f"tensor.expand_shape {flat.name} {groups(len(shape))} output_shape {list(shape)}"
        return self.raw(f"{expand} : {flat.type} into {{type}}", shape, x.dtype)

    def finish(self, *results):
        arguments = ", ".join(f"{x.name}: {x.type}" for x in self.arguments)
        names, types = ", ".join(x.name for x in results), ", ".join(x.type for x in results)
        body = "\n  ".join([*self.lines, f"return {names} : {types}"])
        return f"func.func @main({arguments}) -> ({types}) {{\n  {body}\n}}\n"


def attention(
    queries, keys, size, value_size=None, batch=(), dtype="f32", window=None, form="decomposed"
):
    """Key j is visible to query i if `window[0] <= j - i <= window[1]`. None is no limit."""
    w, b = Writer(), "abc"[: len(batch)]
    shapes = (queries, size), (keys, size), (keys, value_size or size)
    q, k, v = (w.argument(*batch, *shape, dtype=dtype) for shape in shapes)
    wide = "f64" if dtype == "f64" else "f32"

    def score(s):
        s *= 0.125
        i, j = w.index(len(b)), w.index(len(b) + 1)
        low, high = window or (None, None)
        s = s if low is None else s.where(i + low <= j, -math.inf)
        return s if high is None else s.where(j <= i + high, -math.inf)

    scores = w.each(score, w.contract(f"{b}ik,{b}jk->{b}ij", q, k, dtype=wide))
    out = w.contract(f"{b}ij,{b}jd->{b}id", w.softmax(scores, form=form), v)
    return w.finish(w.cast(out, dtype))
