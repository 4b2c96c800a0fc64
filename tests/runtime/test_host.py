import concurrent.futures
import importlib.util
import os
import subprocess
import sys
import threading

import llvmlite.binding as llvm
import numpy as np
import pytest

from runtime.tiny_kernels import host_kernel, host_object
from xeflash_runtime.artifact import Array, Artifact, Error, Launch, Manifest, Parameter, Variant
from xeflash_runtime.devices import find_device
from xeflash_runtime.host import features, get_num_threads, pool_code, set_num_threads
from xeflash_runtime.program import Program

COUNT = "%old = atomicrmw add ptr %at, i64 1 seq_cst"
# Each group waits for all of them to start, so this ends only with a thread for every group.
MEET = """
    %old = atomicrmw add ptr %x, i64 1 seq_cst
    br label %wait
wait:
    call i32 @usleep(i32 100)
    %arrived = load atomic i64, ptr %x seq_cst, align 8
    %all = icmp sge i64 %arrived, %n
    br i1 %all, label %end, label %wait
end:"""
WHO = """
    call i32 @usleep(i32 200)
    %thread = call i64 @pthread_self()
    store i64 %thread, ptr %at"""
# Doubles the least subnormal number.
DOUBLE = """
    %mine = getelementptr float, ptr %at, i64 1
    store volatile i32 1, ptr %mine
    call i32 @usleep(i32 1000)
    %tiny = load volatile float, ptr %mine
    %twice = fadd float %tiny, %tiny
    store float %twice, ptr %mine"""
DECLARATIONS = """
declare float @logf(float)
declare void @no_such_function()
declare ptr @memset(ptr, i32, i64)
"""
if sys.platform == "win32":
    DECLARATIONS += """
    declare void @Sleep(i32)
    declare i32 @GetCurrentThreadId()
    define i32 @usleep(i32 %microseconds) nounwind {
        %milliseconds = udiv i32 %microseconds, 1000
        call void @Sleep(i32 %milliseconds)
        ret i32 0
    }
    define i64 @pthread_self() nounwind {
        %id = call i32 @GetCurrentThreadId()
        %wide = zext i32 %id to i64
        ret i64 %wide
    }
    """
else:
    DECLARATIONS += "declare i32 @usleep(i32)\ndeclare i64 @pthread_self()\n"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork or POSIX signals")


def kernel_artifact(*bodies, extensions=(), groups=("arg0.size0",), name="step"):
    """A launch for each body, with a group for each of the %n elements of %x; its own is at %at."""
    prologue = "%at = getelementptr i64, ptr %x, i64 %group\n"
    text = "".join(
        host_kernel(f"step{index}", {"x": "ptr", "n": "i64"}, f"{prologue}{body}\nret void")
        for index, body in enumerate(bodies)
    )
    parameters = Parameter("buffer", "arg0"), Parameter("i32", "arg0.size0")
    launches = tuple(
        Launch((Variant(f"{name}{index}", None, groups, (1,) * len(groups), parameters),))
        for index in range(len(bodies))
    )
    arguments = (Array("arg0", "i64", ("arg0.size0",), "update"),)
    manifest = Manifest("host", extensions, "", arguments, (), (), (), launches)
    return Artifact(manifest, host_object(DECLARATIONS + text))


def program(*bodies, **fields):
    return Program(kernel_artifact(*bodies, **fields), find_device("host"))


def run(kernel, groups):
    x = np.zeros(groups, np.int64)
    kernel(x)
    return x


@pytest.fixture(params=[1, 2, 5])
def threads(request):
    set_num_threads(request.param)
    yield request.param
    set_num_threads(None)


def test_every_group_runs_once(threads):
    count = program(COUNT)
    for groups in (0, 1, 2, 3, 127, 1000, 100_003):
        for _ in range(30):
            assert (run(count, groups) == 1).all()


def test_a_launch_sees_all_of_the_one_before(threads):
    slow_count = f"call i32 @usleep(i32 300)\n{COUNT}"
    copy_mirror = """
        %last = sub i64 %n, 1
        %mirror = sub i64 %last, %group
        %there = getelementptr i64, ptr %x, i64 %mirror
        %seen = load i8, ptr %there
        %second = getelementptr i8, ptr %at, i64 1
        store i8 %seen, ptr %second"""
    assert (run(program(slow_count, copy_mirror), 9) == 0x101).all()


def test_the_number_of_threads_can_grow_and_shrink():
    who = program(WHO)
    try:
        for count in (4, 2, 1, 6, 3):
            set_num_threads(count)
            assert get_num_threads() == count
            run(program(MEET), count)
            assert len(set(run(who, 50))) <= count
    finally:
        set_num_threads(None)


def test_python_threads_call_at_once(threads):
    count = program(COUNT, COUNT)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda seed: (run(count, 1 + seed**3 % 5000) == 2).all(), range(600)))


def test_a_blocked_call_holds_neither_the_gil_nor_other_calls(threads):
    blocked = np.array([-threads, 0], np.int64)
    caller = threading.Thread(target=program(MEET), args=(blocked,), daemon=True)
    caller.start()
    while blocked[0] == -threads:
        pass
    assert (run(program(COUNT), 10_000) == 1).all()
    blocked[0] = 2
    caller.join()


def test_a_kernel_has_a_megabyte_of_stack_on_any_thread(threads):
    hungry = program(f"""
        %memory = alloca [1048576 x i8]
        call ptr @memset(ptr %memory, i32 1, i64 1048576) nobuiltin
        {COUNT}""")
    previous = threading.stack_size(2**18)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            assert (pool.submit(run, hungry, 20).result() == 1).all()
    finally:
        threading.stack_size(previous)


def test_a_kernel_calls_libm():
    logarithm = program("""
        %real = sitofp i64 %n to float
        %log = call float @logf(float %real)
        %scaled = fmul float %log, 1000.0
        %whole = fptosi float %scaled to i64
        store i64 %whole, ptr %at""")
    assert (run(logarithm, 10) == 2302).all()


def test_faults_in_an_artifact_are_errors():
    with pytest.raises(Error, match="cannot link"):
        program("call void @no_such_function()")
    with pytest.raises(Error, match="absent0"):
        program(COUNT, name="absent")
    with pytest.raises(Error, match="lacks no-such-feature"):
        program(COUNT, extensions=("no-such-feature",))
    for groups in ((2, 2), (2**31,)):
        with pytest.raises(Error, match="one dimension of at most"):
            run(program(COUNT, groups=groups), 1)
    good = kernel_artifact(COUNT)
    for_riscv = b"\x7fELF\2\1" + good.binary[6:18] + b"\xf3\0" + good.binary[20:]
    for binary in (b"", good.binary[:40], good.binary[:-100], for_riscv):
        with pytest.raises(Error):
            Program(Artifact(good.manifest, binary), find_device("host"))
    assert (run(program(COUNT), 5) == 1).all() and not run(program(), 5).any()


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", 10**6])
def test_a_bad_number_of_threads(count, monkeypatch):
    with pytest.raises(Error, match="expected a whole number"):
        set_num_threads(count)
    monkeypatch.setenv("XEFLASH_NUM_THREADS", repr(count))
    with pytest.raises(Error, match="XEFLASH_NUM_THREADS"):
        find_device("host")


def test_removing_a_feature_removes_those_that_imply_it():
    older = frozenset({"sse2", "sse4.2", "avx", "avx2", "fma", "f16c", "avxvnni"})
    everything = older | {"avx512f", "avx512bw", "avx512bf16", "avx10.1"}
    assert features.without(everything, "avx512f") == older
    assert features.without(everything, "avx512bw") == older | {"avx512f"}
    assert features.without(everything, "fma") == older - {"fma"}
    assert features.without(everything, "sse4.2") == {"sse2"}


def test_the_environment_removes_features(monkeypatch):
    monkeypatch.delenv("XEFLASH_HOST_FEATURES", raising=False)
    if "avx" not in find_device("host").features:
        pytest.skip("needs AVX")
    monkeypatch.setenv("XEFLASH_HOST_FEATURES", "-avx512f,-avx")
    device = find_device("host")
    assert (device.cpu_name, device.vector_lanes) == ("x86-64", 4)
    assert "sse2" in device.features and not find_device("sim:cpu").features
    with pytest.raises(Error, match="lacks avx2"):
        program(COUNT, extensions=("avx2",))
    for text in ("+avx2", "-avx9"):
        monkeypatch.setenv("XEFLASH_HOST_FEATURES", text)
        with pytest.raises(Error, match="XEFLASH_HOST_FEATURES holds"):
            find_device("host")


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "x86_64-pc-windows-msvc"])
def test_the_pool_compiles_for_other_systems(triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(pool_code.module_text(triple))
    module.verify()
    assert llvm.Target.from_triple(triple).create_target_machine(reloc="pic").emit_object(module)


def in_new_process(script, before="", **variables):
    header = "import os, sys, threading\nfrom runtime.test_host import *\n"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    command = [sys.executable, "-W", "ignore", "-c", f"{before}\n{header}{script}"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


@pytest.mark.parametrize("threads", ["1", "3"])
def test_ctrl_c_stops_a_long_call(threads):
    script = """
import signal, time
slow = program(f"call i32 @usleep(i32 5000)\\n{COUNT}", COUNT)
x = np.zeros(10**6, np.int64)  # half an hour's work, in batches of half a minute
signal.signal(signal.SIGINT, signal.default_int_handler)
send = signal.raise_signal if os.name == "nt" else lambda number: os.kill(os.getpid(), number)
threading.Timer(0.3, send, [signal.SIGINT]).start()
started = time.monotonic()
with pytest.raises(KeyboardInterrupt):
    slow(x)
assert time.monotonic() - started < 5
done = x.sum()
time.sleep(0.1)
assert x.sum() == done > 0 and x.max() == 1
assert (run(slow, 50) == 2).all()
"""
    in_new_process(script, XEFLASH_NUM_THREADS=threads)


@posix_only
def test_a_signal_handler_that_returns_lets_the_call_go_on_and_may_make_its_own():
    script = """
import signal
slow, count = program(f"call i32 @usleep(i32 5000)\\n{COUNT}"), program(COUNT)
x, seen = np.zeros(600, np.int64), []
signal.signal(signal.SIGALRM, lambda *_: seen.append((x.sum(), run(count, 999).sum())))
signal.setitimer(signal.ITIMER_REAL, 0.05)
slow(x)
((done, own),) = seen
assert (x == 1).all() and done < len(x) and own == 999
"""
    in_new_process(script, XEFLASH_NUM_THREADS="3")


@posix_only
def test_a_forked_child_has_a_pool_of_its_own():
    script = """
busy = np.array([-5, 0], np.int64)
threading.Thread(target=program(MEET), args=(busy,), daemon=True).start()
while busy[0] < -3:
    pass
count = program(COUNT)
if not os.fork():
    run(program(MEET), 3)
    os._exit(0 if (run(count, 9999) == 1).all() else 1)
assert os.wait()[1] == 0
# The process now ends with a call still running.
"""
    in_new_process(script, XEFLASH_NUM_THREADS="3")


def test_auto_loads_no_driver_without_an_intel_gpu():
    script = """
from xeflash_runtime.devices import hardware
hardware.may_have_intel_gpu = lambda: False
run(Program(kernel_artifact(COUNT), find_device()), 3)
assert not {"pyopencl", "dpctl"} & sys.modules.keys()
"""
    in_new_process(script)


@pytest.mark.slow
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("library", "work"),
    [
        ("torch", "import torch; assert torch.ones(10**6).sum() == 10**6"),
        ("numba", "import numba; assert numba.njit(lambda x: x + 1)(1) == 2"),
    ],
    ids=["torch", "numba"],
)
def test_sharing_a_process(library, work, first):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    check = "assert (run(program(COUNT), 9999) == 1).all()"
    in_new_process(f"{check}\n{work}\n{check}", before=work if first else "")


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of pages")
def test_a_dropped_program_leaves_no_memory_behind():
    script = """
from pathlib import Path
from xeflash_runtime.host import linker
binary = kernel_artifact(COUNT).binary
def pages_after(loads):
    for _ in range(loads):
        linker.link(binary, ["step0"])
    return int(Path("/proc/self/statm").read_text().split()[1])
warm = pages_after(100)
assert pages_after(600) - warm < 60
"""
    in_new_process(script)
