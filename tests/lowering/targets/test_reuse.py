"""Private buffers share memory only where their contents are never needed together."""

import pytest

from xeflash_lowering.ir.dtypes import F32
from xeflash_lowering.ir.expr import ONE, ZERO, Axis, Tensor, as_index
from xeflash_lowering.ir.kernel import For, Kernel, Layout, Write, tensors_of, when
from xeflash_lowering.ir.program import Store
from xeflash_lowering.ir.scalar import const
from xeflash_lowering.targets.cpu.reuse import reuse_buffers


@pytest.mark.parametrize(("first_step_only", "buffers"), [(False, 1), (True, 2)])
def test_what_the_first_step_fills_lasts_through_the_loop(first_step_only, buffers):
    step, out = Axis("step", 4), Tensor("out", F32, (as_index(4),))
    packed, later = (Tensor(name, F32, (ONE,), "private") for name in ("packed", "later"))

    def write(tensor, at, value):
        return Write((), Store(tensor, (at,), value), Layout())

    fill = write(packed, ZERO, const(1, F32))
    body = (
        when("first", step <= 0, [fill]) if first_step_only else fill,
        write(out, step, packed[ZERO]),
        write(later, ZERO, const(2, F32)),
        write(out, step, out[step] + later[ZERO]),
    )
    kernel = reuse_buffers(Kernel("kernel", (), (For(step, ZERO, step.extent, body),)))
    assert sum(tensor.space == "private" for tensor in tensors_of(kernel)) == buffers
