"""What a call reuses from earlier ones, and which device it gets."""

import numpy as np
import pytest

import xeflash
from api.reference import inputs
from linalg_writer import attention
from runtime.tiny_kernels import device_for
from xeflash.attention import launch, placement
from xeflash.attention.classes import classify
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.reader import read
from xeflash_lowering.targets.registry import find_target


def operands(keys, mask_keys=None):
    random = np.random.default_rng(keys)
    q, k, v = (random.standard_normal((2, length, 16), "f4") for length in (1, keys, keys))
    return (q, k, v), random.random((1, mask_keys or keys)) < 0.9


def test_a_new_length_is_described_as_if_it_were_the_first(monkeypatch):
    examined = []
    examine = launch.examine
    monkeypatch.setattr(launch, "examine", lambda *a: examined.append(a) or examine(*a))

    def results(forget):
        for keys in (40, 41, 700, 1, 42):
            launch._plans.clear()
            if forget:
                launch._alike.clear()
            arrays, mask = operands(keys)
            yield xeflash.attention(*arrays, mask=mask, device="host").tobytes()

    afresh = list(results(forget=True))
    assert len(examined) == 5
    assert list(results(forget=False)) == afresh
    assert len(examined) == 6  # With one key the mask is broadcast, which is another kind of call.


def test_lengths_that_disagree_are_refused_after_a_call_of_their_kind():
    arrays, mask = operands(40)
    xeflash.attention(*arrays, mask=mask, device="host")
    arrays, mask = operands(41, mask_keys=40)
    with pytest.raises(xeflash.Error, match=r"mask has shape \(1, 40\), which does not broadcast"):
        xeflash.attention(*arrays, mask=mask, device="host")


def test_values_of_another_length_are_refused_after_a_call_of_their_kind():
    (q, k, v), _ = operands(50)
    xeflash.attention(q, k, v, device="host")
    with pytest.raises(xeflash.Error, match=r"v has shape \(2, 49, 16\); it must start with"):
        xeflash.attention(q, k, v[:, :49], device="host")
    q, k, v = (x.swapaxes(0, 1) for x in (q, k, v))
    xeflash.attention_varlen(q, k, v, [0, 1], [0, 50], device="host")
    with pytest.raises(xeflash.Error, match=r"v has shape \(49, 2, 16\); it must start with"):
        xeflash.attention_varlen(q, k, v[:49], [0, 1], [0, 50], device="host")


def test_auto_is_told_that_pytorch_has_put_its_tensors_on_the_cpu(monkeypatch):
    torch, asked = pytest.importorskip("torch"), []

    def choose(work, stays_on_cpu):
        asked.append(stays_on_cpu)
        return xeflash.find_device("host")

    monkeypatch.setattr(placement, "device_for_work", choose)
    launch._alike.clear()
    arrays, mask = operands(43)
    xeflash.attention(*arrays, mask=mask)
    assert set(asked) == {False}
    asked.clear()
    xeflash.attention(*map(torch.from_numpy, arrays), mask=torch.from_numpy(mask))
    assert set(asked) == {True}


def test_auto_is_asked_again_when_a_kind_of_call_has_grown(monkeypatch):
    host, asked = xeflash.find_device("host"), []
    monkeypatch.setattr(placement, "device_for_work", lambda work, _: asked.append(work) or host)
    monkeypatch.setattr(placement, "brief_operations", lambda _: 4 * 2 * 100 * 16)
    monkeypatch.setattr(launch, "_alike", launch.Recent())
    monkeypatch.setattr(launch, "_plans", launch.Recent())
    for keys in (44, 100, 101):
        arrays, mask = operands(keys)
        xeflash.attention(*arrays, mask=mask)
    assert [work.operations // (4 * 2 * 16) for work in asked] == [44, 101]


def test_short_sentences_share_a_kernel_on_a_cpu():
    host = xeflash.find_device("host")
    assert len({classify(32 * 12, 1, n, n, host) for n in (2, 6, 14, 27, 42, 64, 186)}) == 1
    # Where the padding would take long, or is many times the work, few rows keep their own.
    assert classify(4096, 1, 27, 27, host).queries == 32
    assert classify(8, 1, 4, 60, host).queries == 8


@pytest.mark.parametrize(("queries", "tile"), [(128, 64), (140, 48), (158, 32), (1000, 64)])
def test_a_length_gets_the_class_whose_tiles_pad_it_least(queries, tile):
    typical = classify(8, 1, queries, 600, xeflash.find_device("host")).queries
    compilation = Compilation(read(attention(typical, 600, 64)), find_target("cpu"))
    assert [schedule.rows for _, schedule in compilation.schedules] == [tile]


def test_the_heads_of_a_group_count_as_rows_on_a_cpu():
    host = xeflash.find_device("host")
    rows = [4 * classify(8, 4, n, 600, host).queries for n in (2, 3, 4, 5, 12)]
    assert rows == [8, 16, 16, 32, 48]
    # Some options keep the heads apart, and then a class of long queries would pad each.
    assert classify(8, 4, 13, 600, host).queries == 16


def test_int8_is_used_only_for_calls_that_are_long_enough():
    device, (q, k, v) = device_for("avx512-bf16"), inputs(1, 1, 1, queries=512)
    for queries in (128, 512, 192):
        given = q[:, :, :queries], k, v
        exact, asked = (
            xeflash.attention(*given, precision=x, device=device) for x in (None, "int8")
        )
        assert (exact == asked).all() == (queries < 512)
