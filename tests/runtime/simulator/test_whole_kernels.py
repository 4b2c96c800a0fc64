"""The parts together, in kernels of the shape that attention has."""

import numpy as np

READ = "@_Z{}__spirv_Subgroup2DBlock{}INTELiiiiPU3AS1KviiiDv2_iPv"
DPAS = "@_Z45__spirv_SubgroupMatrixMultiplyAccumulateINTELiDv8_sDv8_iDv8_fi"
BARRIER = "call spir_func void @_Z7barrierj(i32 1)"


def block_read(name, kind, shape, array, x, y, result):
    return f"""%{name}.xy = insertelement <2 x i32> <i32 {x}, i32 0>, i32 {y}, i32 1
        call spir_func void {READ.format(28 + len(kind), kind)}(i32 {shape[0]}, i32 {shape[1]}, \
            i32 {shape[2]}, i32 1, ptr addrspace(1) {array}, i32 64, i32 %length, i32 64, \
            <2 x i32> %{name}.xy, ptr %block)
        %{name} = load {result}, ptr %block"""


def multiply_add(a, b, c):
    operands = f"<8 x i16> {a}, <8 x i32> {b}, <8 x float> {c}"
    return f"call spir_func <8 x float> {DPAS}(i32 16, {operands}, i32 3072)"


def test_block_loads_feed_dpas(kernel):
    """exp2(Q K^T) V, where a subgroup's 8 queries stop at the tile of 16 keys on the diagonal."""
    body = f"""%block = alloca [8 x i32], align 32
        %subgroup = lshr i32 %i, 4
        %row = shl i32 %subgroup, 3
        {block_read("q0", "Load", (2, 16, 8), "%q", 0, "%row", "<8 x i16>")}
        {block_read("q1", "Load", (2, 16, 8), "%q", 16, "%row", "<8 x i16>")}
        br label %tile
    tile:
        %key = phi i32 [0, %entry], [%next, %tile]
        %sum = phi <8 x float> [zeroinitializer, %entry], [%total, %tile]
        {block_read("k0", "LoadTranspose", (4, 8, 16), "%k", 0, "%key", "<8 x i32>")}
        {block_read("k1", "LoadTranspose", (4, 8, 16), "%k", 8, "%key", "<8 x i32>")}
        %part = {multiply_add("%q0", "%k0", "zeroinitializer")}
        %scores = {multiply_add("%q1", "%k1", "%part")}
        %weights = call <8 x float> @llvm.exp2(<8 x float> %scores)
        %halves = fptrunc <8 x float> %weights to <8 x half>
        %p = bitcast <8 x half> %halves to <8 x i16>
        {block_read("v0", "LoadTransform", (2, 16, 16), "%v", 0, "%key", "<8 x i32>")}
        %total = {multiply_add("%p", "%v0", "%sum")}
        %next = add i32 %key, 16
        %again = icmp ule i32 %next, %row
        br i1 %again, label %tile, label %done
    done:
        put <8 x float> %total, %out[%id]"""
    length = 56
    q, k, v = np.random.default_rng(0).uniform(-0.5, 0.5, (3, length, 32)).astype("f2")
    run = kernel("%out, %q, %k, %v, i32 %length", body)
    out = run(np.zeros((length // 8, 16, 8), "f4"), q, k, v, length, size=2 * length)
    tile = np.arange(length) // 16
    weights = np.exp2(q.astype("f8") @ k.T) * (tile[:, None] >= tile)
    np.testing.assert_allclose(out.swapaxes(1, 2).reshape(-1, 16), weights @ v[:, :16], atol=2e-3)


def test_work_groups_reuse_local_memory_for_different_numbers_of_trips(kernel):
    body = f"""%trips = lshr i32 %i, 5
        %mine = getelementptr i32, ptr addrspace(3) @tile, i64 %local
        %mirror = sub i64 31, %local
        %theirs = getelementptr i32, ptr addrspace(3) @tile, i64 %mirror
        br label %loop
    loop:
        %trip = phi i32 [0, %entry], [%next, %loop]
        %x = phi i32 [%i, %entry], [%y, %loop]
        store i32 %x, ptr addrspace(3) %mine
        {BARRIER}
        %y = load i32, ptr addrspace(3) %theirs
        {BARRIER}
        %next = add i32 %trip, 1
        %again = icmp ult i32 %trip, %trips
        br i1 %again, label %loop, label %done
    done:
        put i32 %y, %out[%id]"""
    run = kernel("%out", body, "@tile = internal addrspace(3) global [32 x i32] undef")
    expected = np.arange(128).reshape(4, 32)
    expected[::2] = expected[::2, ::-1]
    assert (run(np.zeros((4, 32), "i4"), groups=4, size=32) == expected).all()
