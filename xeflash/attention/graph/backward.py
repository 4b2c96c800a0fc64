"""The backward pass. It recomputes the scores, and stores nothing of their size.

    p  = exp(s - lse[i])                  delta[i] = sum(d) dout[i, d] * out[i, d] - dlse[i]
    ds = p * (sum(d) dout[i, d] * v[j, d] - delta[i])

That is the softmax's own rule. From `ds`, `derivatives` goes back through whatever made the score,
as far as the product of q and k:

    dq[i, c] = sum(j) dproduct * k[j, c]
    dk[j, c] = sum(i) dproduct * q[i, c]            dv[j, d] = sum(i) p * dout[i, d]

Each element of a gradient is summed by one worker, so the order of its terms never changes.
"""

import math
from typing import NamedTuple

from xeflash_lowering.ir.derivatives import gradients
from xeflash_lowering.ir.dtypes import F32
from xeflash_lowering.ir.expr import Axis, Const, Expr, Load, Reduce, Tensor
from xeflash_lowering.ir.program import Store
from xeflash_lowering.ir.rewrite import find
from xeflash_lowering.ir.scalar import cast, equal, load, op, operands, select

from ..spec import Spec
from . import walks
from .arguments import Arguments, Place, reduced, rounded
from .array_gradients import add_gradient
from .dropout import dropped, survivor_factor
from .forms import Inputs
from .forward import Softmax, sink_of
from .scores import score, visible

_COARSE_LSE = 2.0**16  # from here on, f32 is too coarse to hold the log of a row's sum as well


class _Statistics(NamedTuple):
    """For each query. A probability is `exp(s - lse - correction)`."""

    lse: Tensor
    delta: Tensor
    correction: Tensor | None


class _Point:
    """The gradients at one score. They mean nothing where it is not `visible`."""

    def __init__(self, x: Inputs, statistics: _Statistics) -> None:
        self.x, self.score, self.visible = x, score(x), visible(x)
        self.probability = _probability(x, self.score.value, statistics)
        column = Axis("d", x.spec.value_size)
        value, scale = x.of_key("v", column)
        of_probability = Reduce("add", column, x.of_query("dout", column) * value) * scale
        of_probability = dropped(x, of_probability * survivor_factor(x))
        self.of_score = self.probability * (of_probability - _of_row(x, statistics.delta))

    def of(self, *inputs: Expr) -> dict[Expr, Expr]:
        found = gradients(self.score.value, self.of_score, inputs)
        return {each: select(self.visible, gradient, 0) for each, gradient in found.items()}

    def times(self, other: Expr, axes: tuple[Axis, ...]) -> Expr:
        """The gradient of Q or of K, from an element of the other."""
        (left,) = self.of(self.score.scaled).values()
        return reduced("add", axes, rounded(left, self.x.dtype) * other) * self.score.factor


def add_backward(spec: Spec, arguments: Arguments) -> None:
    rows = [Inputs(spec, arguments, walk) for walk in walks.by_rows(spec, arguments)]
    statistics = _add_statistics(rows)
    points = [_Point(x, statistics) for x in rows]  # which declares every argument of the score
    if "sinks" in arguments:
        sink_of(rows[0])
    outputs = {
        name: arguments.output(f"d{name}", arguments[name].dtype, arguments[name].shape)
        for name in spec.gradients
    }
    if "q" in outputs:
        for point in points:
            _add_queries(point, outputs["q"], continues=point is not points[0])

    table = walks.block_table(spec, arguments) if outputs.keys() - {"q"} else None
    if outputs.keys() & {"k", "v"}:
        for number, walk in enumerate(walks.by_columns(spec, arguments, table)):
            _add_keys(_Point(Inputs(spec, arguments, walk), statistics), outputs, number > 0)
    for name in (name for name in outputs if name not in ("q", "k", "v")):
        x = Inputs(spec, arguments, walks.by_heads(spec, arguments, table))
        if name == "sinks":
            terms = _of_sink(x, statistics)
        else:
            point = _Point(x, statistics)
            loads = find(Load, point.score.value)
            terms = point.of(*(each for each in loads if each.tensor is arguments[name]))
        add_gradient(arguments, outputs[name], terms, x.walk, over_keys=name != "sinks")


def _add_statistics(rows: list[Inputs]) -> _Statistics:
    x, arguments = rows[0], rows[0].arguments
    axes = tuple(Axis(f"r{n}", size) for n, (_, size) in enumerate(x.row))
    column, shape = Axis("d", x.spec.value_size), [axis.extent for axis in axes]
    dout, out = (
        cast(arguments.declare(name, *shape, column.extent)[(*axes, column)], F32)
        for name in ("dout", "forward_out")
    )
    delta: Expr = Reduce("add", column, dout * out)
    if "dlse" in x:
        delta -= arguments.declare("dlse", *shape)[axes]
    given = arguments.declare("lse", *shape)[axes]
    lse = select(equal(given, -math.inf), math.inf, given)  # so a row that sees nothing gets zeros
    indices = _queries_last(x, [(axis, axis.extent) for axis in axes])
    names = ("lse", "delta", "correction")
    tensors = [Tensor(name, F32, tuple(size for _, size in indices)) for name in names]
    at = tuple(index for index, _ in indices)
    arguments.add(axes, Store(tensors[0], at, lse), Store(tensors[1], at, delta))
    if "bias" not in x and not x.spec.score_mod:
        return _Statistics(tensors[0], tensors[1], None)
    for each in rows:
        _add_correction(each, tensors[0], tensors[2], continues=each is not x)
    return _Statistics(*tensors)


def _add_correction(x: Inputs, lse: Tensor, correction: Tensor, continues: bool) -> None:
    """Sums again the rows whose LSE has lost its sum, as under a bias of -1e9 on every key."""
    shift, sink = _of_row(x, lse), sink_of(x)
    is_coarse = (op("abs", shift) >= _COARSE_LSE) & (shift < math.inf)
    sink = None if sink is None else sink - shift
    again = Softmax(x, score(x).value - shift, visible(x) & is_coarse, sink)
    value = select(is_coarse & (again.lse > -math.inf), again.lse, 0)
    at = tuple(index for index, _ in _queries_last(x, x.row))
    store = Store(correction, at, value, x.is_query, onto=correction if continues else None)
    x.arguments.add(x.walk.row_axes, store)


def _add_queries(point: _Point, dq: Tensor, continues: bool) -> None:
    x, depth = point.x, Axis("c", point.x.spec.head_size)
    key, scale = x.of_key("k", depth)
    value = point.times(rounded(key * scale, x.dtype), x.walk.key.axes)
    at = (*(index for index, _ in x.row), depth)
    store = Store(dq, at, cast(value, dq.dtype), x.is_query, onto=dq if continues else None)
    x.arguments.add((*x.walk.row_axes, depth), store)


def _add_keys(point: _Point, outputs: dict[str, Tensor], continues: bool) -> None:
    """dK and dV share a kernel, and its scores, if they have the same shape."""
    x, spec = point.x, point.x.spec
    summed = (*x.walk.member.axes, *x.walk.query.axes)
    columns = {size: Axis("c", size) for size in (spec.head_size, spec.value_size)}
    kernels: dict[Axis, list[Store]] = {}
    for name in sorted(outputs.keys() & {"k", "v"}):
        column = columns[spec.head_size if name == "k" else spec.value_size]
        if name == "k":
            value = point.times(x.of_query("q", column), summed)
        else:
            kept = rounded(dropped(x, select(point.visible, point.probability, 0)), x.dtype)
            value = reduced("add", summed, kept * x.of_query("dout", column)) * survivor_factor(x)
        tensor, at = outputs[name], (*(index for index, _ in x.column), column)
        onto = tensor if continues else None
        store = Store(tensor, at, cast(value, tensor.dtype), x.has_column, onto=onto)
        kernels.setdefault(column, []).append(store)
    for column, stores in kernels.items():
        x.arguments.add((*x.walk.column_axes, column), *stores)


def _of_sink(x: Inputs, statistics: _Statistics) -> dict[Expr, Expr]:
    """A sink is a score whose value is zero."""
    sink = x.for_head("sinks")
    gradient = -_probability(x, cast(sink, F32), statistics) * _of_row(x, statistics.delta)
    return {sink: select(x.is_query, gradient, 0)}


def _probability(x: Inputs, logit: Expr, statistics: _Statistics) -> Expr:
    lse = _of_row(x, statistics.lse)
    match operands(logit, "mul"):
        # Any other factor must round as it did in the forward pass, for a large score to cancel.
        case (product, Const(value=factor)) if math.frexp(factor)[0] == 0.5:
            logit = op("fma", product, factor, -lse)
        case _:
            logit -= lse
    if statistics.correction is not None:
        logit -= _of_row(x, statistics.correction)
    return op("exp2fast", logit * math.log2(math.e))


def _of_row(x: Inputs, statistic: Tensor) -> Expr:
    return load(statistic, (index for index, _ in _queries_last(x, x.row)), x.is_query)


def _queries_last(x: Inputs, row: list[Place]) -> list[Place]:
    """Ragged rows are (token, head). Reversed, a head's queries have adjacent statistics."""
    return row[::-1] if "spans" in x else row
