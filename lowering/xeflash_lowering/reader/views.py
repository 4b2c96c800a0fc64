"""Memrefs. A buffer's contents are an SSA tensor, and a memref is a chain of views onto one."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir.dtypes import DType
from ..ir.expr import Expr
from ..ir.program import Window
from .text.syntax import Value


@dataclass(frozen=True, eq=False)
class View:
    """A whole buffer if it has no `parent`; otherwise a `window` of it, or a reshape.

    Attributes:
        origin: The value that the view was made for.
    """

    origin: Value
    dtype: DType
    shape: tuple[Expr, ...]
    parent: View | None = None
    window: Window | None = None
