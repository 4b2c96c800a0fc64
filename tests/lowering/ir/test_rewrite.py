from xeflash_lowering.ir.dtypes import F32
from xeflash_lowering.ir.expr import ONE, Axis, Carried, Reduce, Size, Slot, Tensor, as_index
from xeflash_lowering.ir.folds import fold, scan
from xeflash_lowering.ir.patterns import Chunks
from xeflash_lowering.ir.rewrite import replace, substitute, walk
from xeflash_lowering.ir.scalar import const, load

X = Tensor("x", F32, (as_index(10), as_index(10)))
i, j, k = (Axis(name, 10) for name in "ijk")
NOTHING = const(0, F32)


def test_substitution_is_simultaneous():
    assert substitute(X[i, j], {i: j, j: i}) is X[j, i]


def test_a_bound_axis_is_left_alone():
    total = Reduce("add", j, X[i, j])
    assert substitute(total + X[j, j], {j: k}) is total + X[k, k]


def test_a_reduction_does_not_capture():
    total = substitute(Reduce("add", j, X[i, j]), {i: j})
    assert total.axis is not j and total.body is X[j, total.axis] and total.free == {j}


def test_a_fold_does_not_capture():
    result = substitute(scan(j, "s", NOTHING, lambda s: s + X[i, j]), {i: j})
    loop = result.fold
    assert loop.counter is not j and result.varies == {j}
    assert loop.updates == (loop.carried[0] + X[j, loop.counter],)


def test_an_extent_follows_its_size():
    n = Size("n")
    r = Axis("r", n)
    total = Reduce("add", r, X[i, r])
    assert substitute(total, {n: as_index(7)}).axis.extent is as_index(7)
    assert substitute(total, {n: ONE}) is X[i, 0]
    assert substitute(total, {n: as_index(0)}) is NOTHING


def test_a_slot_varies_with_the_slots_that_it_reads():
    a, b, c = (Slot(name, F32) for name in "abc")
    updates = [Carried(a) + X[i, k], Carried(b) + Carried(a) * X[j, k], Carried(c) + 1]
    results = fold(k, [a, b, c], [NOTHING] * 3, updates)
    assert [result.varies for result in results] == [{i}, {i, j}, set()]


def test_replacement_goes_outermost_first():
    inner = X[i, j]
    assert replace(inner * 2 + inner, {inner * 2: X[k, k], inner: X[j, i]}) is X[k, k] + X[j, i]


def test_shared_nodes_are_visited_once():
    x = X[i, j]
    for _ in range(80):
        x = x + x
    nodes = list(walk(substitute(x, {i: k})))
    assert len(nodes) == len(set(nodes)) == 84


def test_chunks_mask_only_what_overhangs():
    even, ragged = Chunks(j, 5), Chunks(j, 4)
    assert even(X[i, j]) is X[i, even.outer * 5 + even.inner]
    masked = load(X, (i, ragged.position), ragged.position < 10)
    assert ragged(X[i, j] + X[i, i]) is masked + X[i, i]
