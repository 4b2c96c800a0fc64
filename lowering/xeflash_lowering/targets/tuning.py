"""Which fields of a default schedule a search may change, and to what.

A legal schedule computes the same result as the default. It may be slower, or need more registers
or local memory than a device has: only building and timing it tells.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from ..ir.expr import Axis, Load
from ..ir.index import upper_bound
from ..ir.rewrite import find
from ..passes.tiling.join_rows import as_scheduled
from ..schedule.nest import Nest
from ..schedule.tiles import Schedule
from .base import Target

Settings: TypeAlias = Mapping[str, int]
_MOST_PARTS = 4096


def signature(nest: Nest) -> str:
    """Names a kernel by its sizes and types. Users' files hold these, so the form must stay."""
    compute = nest.compute
    depths = "x".join(str(nest.size(each.axis)) for each in nest.products)
    others = math.prod(
        _planned(x, nest) for x in compute.axes if x not in (nest.rows, nest.columns)
    )
    read = {load.tensor for load in find(Load, *compute.exprs)}
    return (
        f"{others} of {nest.size(nest.rows)}x{nest.size(nest.columns)} over {depths}, "
        f"{' '.join(sorted(str(tensor.dtype) for tensor in read))} to "
        f"{' '.join(str(store.tensor.dtype) for store in compute.stores)}{', masked' * nest.banded}"
    )


def _planned(axis: Axis, nest: Nest) -> int:
    """A split sum counts with all the parts that it may have."""
    most = upper_bound(axis.extent, _MOST_PARTS) if axis in nest.compute.untiled else None
    return most or nest.size(axis)


def choices(target: Target, nest: Nest, default: Schedule) -> dict[str, list[int]]:
    """The legal values of each field that has several. Any combination of them is legal."""
    if not nest.products:
        return {}
    found = target.choices(as_scheduled(nest, default), default)
    if not nest.chained:
        del found["keys"]
    elif nest.size(nest.products[0].axis) <= default.depth:
        del found["chunk"]
    if default.speculates:
        found["speculates"] = (False, True)
    merged = {name: sorted({getattr(default, name), *values}) for name, values in found.items()}
    return {name: values for name, values in merged.items() if len(values) > 1}


def is_legal(target: Target, nest: Nest, default: Schedule, settings: Settings) -> bool:
    legal = choices(target, nest, default)
    return all(
        value in legal.get(name, [vars(default).get(name)]) for name, value in settings.items()
    )


def tuned_schedule(
    target: Target, nest: Nest, default: Schedule, tuned: Mapping[str, Settings]
) -> Schedule:
    """`tuned` is by `signature`. Settings that are not legal, or no longer, are ignored whole."""
    settings = tuned.get(signature(nest)) if tuned else None
    if settings is None or not is_legal(target, nest, default, settings):
        return default
    typed = {name: type(getattr(default, name))(value) for name, value in settings.items()}
    return replace(default, **typed)
