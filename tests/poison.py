"""Fill a CPU kernel's private buffers with NaN, so that results show any use of unwritten ones.

The stack usually holds harmless numbers, and then such a kernel passes its tests.
"""

import math
from dataclasses import replace

from xeflash_lowering.ir.dtypes import I1
from xeflash_lowering.ir.expr import ZERO, Axis
from xeflash_lowering.ir.kernel import For, Layout, Write, statements
from xeflash_lowering.ir.program import Store
from xeflash_lowering.ir.scalar import const
from xeflash_lowering.targets.cpu import reuse, target


def poison_buffers(patch):
    patch.setattr(target, "reuse_buffers", lambda kernel: reuse.reuse_buffers(_poisoned(kernel)))


def _poisoned(kernel):
    """Each buffer is filled just before its first use."""
    firsts = [(first, tensor) for tensor, (first, _) in reuse._lifetimes(kernel).items()]
    positions = iter(range(len(list(statements(kernel.body)))))

    def visit(body):
        for each, at in zip(body, positions, strict=False):
            yield from (_fill(tensor) for first, tensor in firsts if first == at)
            yield replace(each, body=tuple(visit(each.body))) if isinstance(each, For) else each

    return replace(kernel, body=tuple(visit(kernel.body)))


def _fill(tensor):
    dtype, axes = tensor.dtype, tuple(Axis("poison", size) for size in tensor.shape)
    value = math.nan if dtype.is_float else True if dtype is I1 else -1  # a pair of NaNs
    fill = Write((), Store(tensor, axes, const(value, dtype)), Layout())
    for axis in reversed(axes):
        fill = For(axis, ZERO, axis.extent, (fill,))
    return fill
