from dataclasses import replace

import pytest

from xeflash_lowering.ir.dtypes import BF16, F16, F32, I8, I32
from xeflash_lowering.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Axis,
    Carried,
    Fold,
    Op,
    Reduce,
    Result,
    Size,
    Slot,
    Tensor,
    as_index,
)
from xeflash_lowering.ir.kernel import For, Kernel, Let, Module, Write
from xeflash_lowering.ir.program import (
    Compute,
    Function,
    Loop,
    Reshape,
    Slice,
    Softmax,
    Store,
    Tiling,
    Window,
)
from xeflash_lowering.ir.scalar import const
from xeflash_lowering.ir.verify import InvalidIR, verify, verify_module

FOUR = as_index(4)
x, y, other = (Tensor(name, F32, (FOUR,)) for name in ("x", "y", "other"))
tile = Tensor("tile", F32, (FOUR,), "tile")
i, k, slot = Axis("i", 4), Axis("k", 4), Slot("slot", F32)


def computing(value, tiling=None):
    return Compute((i,), (Store(y, (i,), value),), tiling)


def program(*body):
    return Function("f", (x,), body, (y,))


def forgetful_fold():
    carried = Carried(slot)
    return Result(Fold(k, [carried], [const(0, F32)], [carried + x[i]], ZERO, FOUR, TRUE), 0)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([], "used before"),
        ([computing(other[i])], "used before"),
        ([computing(x[i]), computing(x[i])], "defined twice"),
        ([computing(x[k])], "unbound"),
        ([computing(x[Size("n")])], "unbound"),
        ([computing(Carried(slot))], "unbound"),
        ([computing(x[i, i])], "indexed with"),
        ([computing(const(0, F16))], "is given"),
        ([computing(Op("add", (x[i], const(1, F16)), F32))], "types in"),
        ([computing(Op("exp", (x[i], x[i]), F32))], "operands of"),
        ([computing(Reduce("sub", k, x[k]))], "cannot reduce"),
        ([computing(forgetful_fold())], "also varies"),
        ([computing(x[i], Tiling(k))], "bad axes"),
        ([Softmax(y, x, 1)], "bad dimension"),
        ([Reshape(replace(y, shape=(FOUR, FOUR)), x)], "reshaped"),
        ([Slice(y, x, Window((ZERO,), (ONE,), (ONE,)))], "is not"),
        ([Loop((k,), (other,), (x,), (), (x,), (y,), parallel=True)], "does not insert"),
    ],
)
def test_broken_programs_are_caught(body, message):
    with pytest.raises(InvalidIR, match=message):
        verify(program(*body))


def module(*body):
    return Module(program(computing(x[i])), ((Kernel("kernel", (), body),),))


def writing(value, tensor=y):
    return Write((i,), Store(tensor, (i,), value))


def test_private_memory_needs_no_definition():
    private = replace(other, space="private")
    verify_module(module(Let(tile, (i,), x[i]), writing(tile[i], private), writing(private[3 - i])))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([writing(tile[i])], "used before"),
        ([For(k, ZERO, FOUR, (Let(tile, (i,), x[i]),)), writing(tile[i])], "used before"),
        ([writing(Reduce("add", k, x[k]))], "reduction is nested"),
        ([Let(tile, (), x[0])], "does not span"),
        ([Let(tile, (i,), x[k])], "unbound"),
        ([Let(tile, (i,), x[i]), writing(x[i], tile)], "write to the tile"),
    ],
)
def test_broken_kernels_are_caught(body, message):
    with pytest.raises(InvalidIR, match=message):
        verify_module(module(*body))


@pytest.mark.parametrize(
    ("name", "operands", "result"),
    [
        ("pair", [BF16] * 2, I32),
        ("quad", [I8] * 4, I32),
        ("dot2", [I32, I32, F32], F32),
        ("dot4us", [I32] * 3, I32),
        ("dot4su", [I32] * 3, I32),
    ],
)
def test_each_packed_operation_has_its_own_types(name, operands, result):
    def check(dtypes):
        value = Op(name, [const(1, dtype) for dtype in dtypes], result)
        verify_module(module(Let(replace(tile, dtype=result), (i,), value)))

    check(operands)
    with pytest.raises(InvalidIR, match="types in"):
        check([F16, *operands[1:]])
