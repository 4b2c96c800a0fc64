import numpy as np
import pytest

from xeflash_runtime.simulator import Buffer, UndefinedBehaviour

COPY = """%from = add i64 %id, %shift
    %x = get i32 %in[%from]
    put i32 %x, %out[%id]"""


@pytest.fixture
def copy(kernel):
    return kernel("%out, %in, i64 %shift", COPY)


@pytest.mark.parametrize(("shift", "byte"), [(1, 64), (-1, -4)])
def test_reading_outside_a_buffer_is_caught(copy, shift, byte):
    with pytest.raises(UndefinedBehaviour, match=f"out of bounds.*byte {byte} of argument 1"):
        copy(np.zeros(16, "i4"), np.zeros(16, "i4"), shift)


def test_writing_outside_a_buffer_is_caught(copy):
    with pytest.raises(UndefinedBehaviour, match=r"OpStore.*work-item \(15\).*out of bounds"):
        copy(np.zeros(63, "u1"), np.zeros(16, "i4"), 0)


def test_a_wild_address_is_caught(copy):
    with pytest.raises(UndefinedBehaviour, match="in no buffer"):
        copy(np.zeros(16, "i4"), np.zeros(16, "i4"), 2**58)


def test_bytes_beside_a_view_are_caught(copy):
    gapped = Buffer(np.zeros(68, "u1"), valid=np.arange(68) != 66)
    copy(np.zeros(16, "i4"), gapped, 0)
    with pytest.raises(UndefinedBehaviour, match="beside the array"):
        copy(np.zeros(16, "i4"), gapped, 1)
    with pytest.raises(UndefinedBehaviour, match="beside the array"):
        copy(gapped, np.zeros(17, "i4"), 0, size=17)


def test_writing_a_read_only_buffer_is_caught(copy):
    with pytest.raises(UndefinedBehaviour, match="read-only"):
        copy(Buffer(np.zeros(64, "u1"), writable=False), np.zeros(16, "i4"), 0)


def test_one_buffer_may_be_two_arguments(copy):
    data = np.arange(32, dtype="i4")
    buffer = Buffer(data.view("u1"))
    copy(buffer, buffer, 16)
    assert data.tolist() == [*range(16, 32)] * 2


@pytest.mark.parametrize(("alignment", "sound", "unsound"), [(16, 16, 8), (4, 4, 2), (1, 3, None)])
def test_alignment_is_what_the_load_declares(kernel, alignment, sound, unsound):
    run = kernel(
        "%out, %in, i64 %offset",
        f"""%at = getelementptr i8, ptr addrspace(1) %in, i64 %offset
        %x = load <4 x i32>, ptr addrspace(1) %at, align {alignment}
        put <4 x i32> %x, %out[%id]""",
    )
    data = np.arange(32, dtype="u1")
    assert (run(np.zeros((16, 16), "u1"), data, sound) == data[sound : sound + 16]).all()
    if unsound:
        with pytest.raises(UndefinedBehaviour, match="misaligned"):
            run(np.zeros(256, "u1"), data, unsound)


def test_lanes_may_point_into_different_buffers(kernel):
    run = kernel(
        "%out, %even, %odd",
        """%is_odd = trunc i32 %i to i1
        %first = ptrtoint ptr addrspace(1) %even to i64
        %second = ptrtoint ptr addrspace(1) %odd to i64
        %address = select i1 %is_odd, i64 %second, i64 %first
        %in = inttoptr i64 %address to ptr addrspace(1)
        %x = get i32 %in[%id]
        put i32 %x, %out[%id]""",
    )
    numbers = np.arange(4, dtype="i4")
    assert run(np.zeros(4, "i4"), numbers, -numbers, size=4).tolist() == [0, -1, 2, -3]


def test_each_lane_has_its_own_variables(kernel):
    run = kernel(
        "%out, i64 %shift",
        """%table = alloca [2 x [4 x i32]], align 16
        call void @llvm.lifetime.start.p0(ptr %table)
        call void @llvm.memset.p0.i64(ptr %table, i8 0, i64 32, i1 false)
        %column = add i64 %id, %shift
        %cell = getelementptr [2 x [4 x i32]], ptr %table, i64 0, i64 1, i64 %column
        store i32 7, ptr %cell
        %row = getelementptr [2 x [4 x i32]], ptr %table, i64 0, i64 1
        %x = load <4 x i32>, ptr %row
        call void @llvm.lifetime.end.p0(ptr %table)
        put <4 x i32> %x, %out[%id]""",
    )
    assert (run(np.zeros((4, 4), "i4"), 0, size=4) == 7 * np.eye(4)).all()
    with pytest.raises(UndefinedBehaviour, match=r"out of bounds.*of variable table"):
        run(np.zeros((4, 4), "i4"), 1, size=4)


def test_a_variable_is_no_more_aligned_than_declared(kernel):
    body = "%x = alloca [4 x i32], align 4\nstore <4 x i32> zeroinitializer, ptr %x, align 16"
    with pytest.raises(UndefinedBehaviour, match="variable x is aligned to 4"):
        kernel("", body)()


def test_constant_tables_and_structs(kernel):
    run = kernel(
        "%out",
        """%at = getelementptr [2 x {i8, i32}], ptr addrspace(2) @table, i64 0, i64 %id, i32 1
        %x = load i32, ptr addrspace(2) %at
        put i32 %x, %out[%id]""",
        """@table = internal addrspace(2) constant [2 x {i8, i32}]
            [{i8, i32} {i8 1, i32 20}, {i8, i32} {i8 3, i32 40}]""",
    )
    assert run(np.zeros(2, "i4"), size=2).tolist() == [20, 40]


def test_vload_and_vstore(kernel):
    run = kernel(
        "%out, %in",
        """%x = call spir_func <4 x float> @_Z11vload_half4mPU3AS1KDh(i64 %id, ptr addrspace(1) %in)
        call spir_func void @_Z7vstore4Dv4_fmPU3AS1f(<4 x float> %x, i64 %id, ptr addrspace(1) %out)
        """,
    )
    assert (run(np.zeros(64, "f4"), np.arange(64, dtype="f2")) == np.arange(64)).all()
    run = kernel(
        "%out, %in",
        """%x = call spir_func <2 x float> @_Z6vload2mPU3AS1Kf(i64 %id, ptr addrspace(1) %in)
        %y = extractelement <2 x float> %x, i32 1
        call spir_func void @_Z11vstore_halffmPU3AS1Dh(float %y, i64 %id, ptr addrspace(1) %out)""",
    )
    assert (run(np.zeros(16, "f2"), np.arange(32, dtype="f4")) == np.arange(1, 32, 2)).all()


def test_constant_addresses_and_generic_pointers(kernel):
    tile = "ptr addrspace(3) @tile"
    run = kernel(
        "%out",
        f"""store i32 7, ptr addrspace(3) getelementptr inbounds ([4 x i32], {tile}, i64 0, i64 2)
        %start = ptrtoint {tile} to i64
        %address = add i64 %start, 8
        %third = inttoptr i64 %address to ptr addrspace(3)
        %generic = addrspacecast ptr addrspace(3) %third to ptr addrspace(4)
        %x = load i32, ptr addrspace(4) %generic
        put i32 %x, %out[%id]""",
        "@tile = internal addrspace(3) global [4 x i32] undef",
    )
    assert run(np.zeros(1, "i4"), size=1) == 7
