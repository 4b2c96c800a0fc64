import numpy as np
import pytest

from xeflash_runtime.simulator import Buffer, UndefinedBehaviour
from xeflash_runtime.simulator.decoder import decode, integer_constants
from xeflash_runtime.simulator.instructions.block_io import Kind, Shape, layout

SURFACE = "ptr addrspace(1) %base, i32 %width, i32 %height, i32 %pitch, <2 x i32> %xy"
SIGNATURES = {
    "Prefetch": ("PU3AS1KviiiDv2_i", SURFACE),
    "Store": ("PKvPU3AS1viiiDv2_i", f"ptr %block, {SURFACE}"),
}
SOUND = {"offset": 0, "width": 128, "height": 40, "pitch": 160, "x": 2, "y": 3, "skew": 0}


@pytest.fixture
def block(kernel):
    """Runs one instruction. Each lane's private memory starts from, and ends in, `held`."""

    def build(kind, shape, subgroup=16):
        name = f"__spirv_Subgroup2DBlock{kind}INTEL"
        types, operands = SIGNATURES.get(kind, ("PU3AS1KviiiDv2_iPv", f"{SURFACE}, ptr %block"))
        constants = "".join(f"i32 {number}, " for number in shape)
        body = f"""%block = alloca [128 x i8], align 64
            %mine = getelementptr [128 x i8], ptr addrspace(1) %held, i64 %id
            call void @llvm.memcpy(ptr %block, ptr addrspace(1) %mine, i64 128, i1 false)
            %base = getelementptr i8, ptr addrspace(1) %memory, i32 %offset
            %shift = mul i32 %skew, %lane
            %subgroup = lshr i32 %i, 4
            %row = add i32 %y, %subgroup
            %column = add i32 %x, %shift
            %x_ = insertelement <2 x i32> poison, i32 %column, i32 0
            %xy = insertelement <2 x i32> %x_, i32 %row, i32 1
            call spir_func void @_Z{len(name)}{name}iiii{types}({constants}{operands})
            call void @llvm.memcpy(ptr addrspace(1) %mine, ptr %block, i64 128, i1 false)"""
        parameters = "%held, %memory" + "".join(f", i32 %{each}" for each in SOUND)
        return kernel(parameters, body, subgroup=subgroup)

    return build


def launch(run, memory, held=None, size=16, **changes):
    held = np.zeros((size, 128), "u1") if held is None else held
    return run(held, memory, *(SOUND | changes).values(), size=size)


def surface(element_size):
    return np.random.default_rng(0).integers(1, 256, (40, 160), "u1").view(f"u{element_size}")


@pytest.mark.parametrize(
    ("kind", "shape", "lane_0", "lane_3"),
    [
        (Kind.LOAD, (4, 4, 2), [(0, 0), (1, 0)], [(0, 3), (1, 3)]),
        (Kind.LOAD, (4, 2, 4), [(0, 0), (2, 0)], [(1, 1), (3, 1)]),
        (Kind.LOAD, (4, 8, 2), [(0, 0), (0, 1), (1, 0), (1, 1)], [(0, 6), (0, 7), (1, 6), (1, 7)]),
        (Kind.TRANSPOSE, (4, 2, 4), [(0, 0), (0, 1)], [(3, 0), (3, 1)]),
        (Kind.TRANSFORM, (2, 4, 2), [(0, 0), (1, 0)], [(0, 3), (1, 3)]),
        (Kind.TRANSFORM, (1, 4, 4), [(r, 0) for r in range(4)], [(r, 3) for r in range(4)]),
    ],
)
def test_the_cases_that_the_specification_works_through(kind, shape, lane_0, lane_3):
    numbers = layout(kind, Shape(*shape, 1), lanes=4).T.tolist()
    held = [[divmod(number, shape[1]) for number in lane] for lane in numbers]
    assert (held[0], held[3]) == (lane_0, lane_3)


@pytest.mark.parametrize(("x", "y"), [(4, 3), (-4, -2), (28, 35), (60, 0), (200, 0)])
@pytest.mark.parametrize(
    ("kind", "shape", "places"),
    [
        ("Load", (2, 16, 8, 1), lambda n: [(r, n) for r in range(8)]),
        ("Load", (2, 16, 32, 2), lambda n: [(r, b + n) for b in (0, 16) for r in range(32)]),
        ("Load", (4, 8, 8, 1), lambda n: [(r + n // 8, n % 8) for r in range(0, 8, 2)]),
        ("Load", (1, 32, 2, 1), lambda n: [(r, 2 * n + c) for r in (0, 1) for c in (0, 1)]),
        (
            "LoadTransform",
            (2, 16, 16, 2),
            lambda n: [(r, b + n) for b in (0, 16) for r in range(16)],
        ),
        ("LoadTranspose", (4, 8, 16, 1), lambda n: [(n, c) for c in range(8)]),
    ],
)
def test_loads_give_zero_outside_the_surface(block, kind, shape, places, x, y):
    memory = surface(shape[0])
    held = launch(block(kind, shape), memory, size=32, x=x, y=y).view(memory.dtype)
    padded = np.pad(memory[:, : 128 // shape[0]], 256)
    for item, mine in enumerate(held):
        top, left = 256 + y + item // 16, 256 + x
        expected = [padded[top + row, left + column] for row, column in places(item % 16)]
        assert mine[: len(expected)].tolist() == expected
        assert not mine[len(expected) :].any()


def test_half_the_lanes_get_no_data_from_one_narrow_row(block):
    memory = surface(4)
    held = launch(block("Load", (4, 8, 1, 1)), memory).view("u4")[:, 0]
    assert (held[:8] == memory[3, 2:10]).all()
    assert np.isnan(held[8:].view("f4")).all()


@pytest.mark.parametrize(("x", "y"), [(2, 3), (-4, -2), (28, 35)])
def test_stores_outside_the_surface_are_dropped(block, x, y):
    held = np.arange(1, 513, dtype="u4").reshape(16, 32)
    memory, padded = np.zeros((40, 40), "u4"), np.zeros((80, 80), "u4")
    launch(block("Store", (4, 16, 8, 1)), memory, held, x=x, y=y)
    padded[20 + y : 28 + y, 20 + x : 36 + x] = held[:, :8].T
    assert (memory[:, :32] == padded[20:60, 20:52]).all()
    assert not memory[:, 32:].any()


@pytest.mark.parametrize("kind", ["Load", "Prefetch", "Store"])
@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"offset": 32}, "64-byte aligned"),
        ({"width": 60}, "width must be 64"),
        ({"width": 2**24 + 16, "pitch": 2**25}, "width must be 64"),
        ({"width": 66}, "multiple of 4"),
        ({"height": 0}, "height must be"),
        ({"height": 2**24 + 1}, "height must be"),
        ({"pitch": 112}, "at least the width"),
        ({"pitch": 136}, "multiple of 16"),
        ({"x": 3}, "x must be a multiple of 2"),
        ({"skew": 2}, "coordinate must be uniform"),
        ({"size": 12}, "must be full"),
    ],
    ids=str,
)
def test_each_broken_rule_is_caught(block, kind, change, rule):
    run = block(kind, (2, 16, 8, 1))
    launch(run, surface(2))
    with pytest.raises(UndefinedBehaviour, match=f"kernel test, OpSubgroup2DBlock{kind}.*{rule}"):
        launch(run, surface(2), **change)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("Load", (2, 32, 8, 1)),
        ("Load", (4, 16, 8, 2)),
        ("LoadTransform", (2, 16, 8, 1)),
        ("LoadTranspose", (2, 16, 16, 1)),
        ("Prefetch", (2, 16, 64, 1)),
        ("Store", (2, 16, 16, 1)),
    ],
)
def test_an_illegal_shape_is_caught(block, kind, shape):
    with pytest.raises(UndefinedBehaviour, match="illegal block shape"):
        launch(block(kind, shape), surface(2))


def test_another_subgroup_size_is_caught(block):
    with pytest.raises(UndefinedBehaviour, match="subgroup size must be 16"):
        launch(block("Load", (2, 16, 8, 1), subgroup=8), surface(2))


def test_a_surface_larger_than_its_array_is_caught(block):
    run = block("Load", (2, 16, 8, 1))
    with pytest.raises(UndefinedBehaviour, match="out of bounds"):
        launch(run, surface(2), height=50, y=36)
    with pytest.raises(UndefinedBehaviour, match="beside the array"):
        launch(run, Buffer(surface(1).ravel(), np.arange(6400) % 160 < 96), x=40)


def test_shapes_can_be_read_from_a_binary(block):
    instructions = decode(block("Load", (2, 16, 8, 2)).binary)
    known = integer_constants(instructions)
    (load,) = (each for each in instructions if each.name == "OpSubgroup2DBlockLoadINTEL")
    assert [known[operand] for operand in load.operands[:4]] == [2, 16, 8, 2]
