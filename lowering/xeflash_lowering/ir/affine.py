"""When does an affine condition hold in a loop's tile: somewhere, or everywhere?"""

from collections.abc import Collection, Iterable

from . import index
from .expr import Axis, Expr
from .scalar import op, select


def corner(condition: Expr, box: Iterable[Axis], highest: bool) -> Expr | None:
    """The margin of an inequality at its best (`highest`) or worst point of the box."""
    slack = index.margin(condition)
    for axis in box:
        parts = None if slack is None else index.linear(slack, axis)
        slope = None if parts is None else index.static(parts[0])
        if parts is None or slope is None:
            return None
        slack = parts[1] + (slope * (axis.extent - 1) if (slope > 0) == highest else 0)
    return slack


def is_affine(condition: Expr, box: Collection[Axis], counter: Axis) -> bool:
    return corner(condition, (*box, counter), highest=True) is not None


def steps_where(
    conditions: Iterable[Expr],
    box: Collection[Axis],
    counter: Axis,
    start: Expr,
    stop: Expr,
    everywhere: bool,
) -> tuple[Expr, Expr]:
    """Narrows the counter's range to where each condition holds somewhere, or `everywhere`."""
    for condition in conditions:
        slack = corner(condition, box, highest=not everywhere)
        parts = None if slack is None else index.linear(slack, counter)
        assert parts is not None
        slope, rest = index.fixed(parts[0]), parts[1]
        if slope > 0:
            start = op("max", start, index.ceil_divide(-rest, slope))
        elif slope < 0:
            stop = op("min", stop, rest // -slope + 1)
        else:
            stop = select(rest >= 0, stop, 0)
    return start, stop
