"""Turn reshapes and slices into index arithmetic, which inlining then folds into their users.

y = collapse x<2x4x64> into <8x64>      becomes      y[n, d] = x[n // 4, n % 4, d]
"""

from collections.abc import Sequence
from dataclasses import replace

from ...ir.expr import Expr, Load
from ...ir.program import Compute, Function, Reshape, Slice, define
from ...ir.reshapes import reshaped
from ...ir.windows import position_of


def fold_views(function: Function) -> Function:
    body = (_as_compute(op) if isinstance(op, Reshape | Slice) else op for op in function.body)
    return replace(function, body=tuple(body))


def _as_compute(view: Reshape | Slice) -> Compute:
    return define(view.result, lambda *indices: element(view, indices), view.location)


def element(view: Reshape | Slice, indices: Sequence[Expr]) -> Load:
    """The element of the view's source that its result holds at `indices`."""
    if isinstance(view, Reshape):
        return Load(view.source, reshaped(indices, view.result.shape, view.source.shape))
    return Load(view.source, position_of(view.window, indices))
