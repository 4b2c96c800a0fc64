"""How many threads the host uses, where they run, and that no result depends on either."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import xeflash
from runtime.test_host import DOUBLE, MEET, WHO, in_new_process, program, run
from xeflash_runtime.host import cpus

needs_two_cpus = pytest.mark.skipif(len(cpus.allowed()) < 2, reason="needs Linux and two CPUs")
# Starts a worker, and gives its id and a function that finds its mask while it is in a kernel.
WORKERS = """
import time
meet = program(MEET)
def workers_masks():
    before = set(os.listdir("/proc/self/task"))
    set_num_threads(2)
    run(program(MEET), 2)
    (worker,) = map(int, set(os.listdir("/proc/self/task")) - before)
    def masks():
        time.sleep(0.05)
        blocked = np.array([-1, 0], np.int64)
        (caller := threading.Thread(target=meet, args=(blocked,))).start()
        while blocked[0] < 1:
            time.sleep(0.001)
        awake = os.sched_getaffinity(worker)
        blocked[0] = 2
        caller.join()
        return awake
    return worker, masks
"""


@pytest.fixture(autouse=True)
def default_threads(monkeypatch):
    for name in ("XEFLASH_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    yield
    xeflash.set_num_threads(None)


def test_the_first_setting_decides(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    assert xeflash.get_num_threads() == cpus.count()
    monkeypatch.setenv("OMP_NUM_THREADS", "7,2")
    assert xeflash.get_num_threads() == 7
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(get_num_threads=lambda: 6))
    assert xeflash.get_num_threads() == 6
    monkeypatch.setenv("XEFLASH_NUM_THREADS", "5")
    assert xeflash.get_num_threads() == 5
    xeflash.set_num_threads(4)
    assert xeflash.get_num_threads() == 4


def test_the_next_call_follows_pytorch():
    torch = pytest.importorskip("torch")
    meet, who, own = program(MEET), program(WHO), torch.get_num_threads()
    xeflash.set_num_threads(None)
    try:
        torch.set_num_threads(3)
        run(meet, 3)
        torch.set_num_threads(1)
        assert len(set(run(who, 50))) == 1
    finally:
        torch.set_num_threads(own)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's paths")
@pytest.mark.parametrize(
    ("group", "root", "kind", "files", "quota"),
    [
        ("0::/a/b", "/", "cgroup2", {"a/b/cpu.max": "max 100", "a/cpu.max": "250 100"}, 3),
        ("0::/", "/", "cgroup2", {"cpu.max": "50 100"}, 1),
        ("0::/a", "/", "cgroup2", {"a/cpu.max": "max 100"}, None),
        (
            "3:cpu,cpuacct:/c",
            "/c",
            "cgroup",
            {"cpu.cfs_quota_us": "8", "cpu.cfs_period_us": "4"},
            2,
        ),
        ("3:cpu:/", "/", "cgroup", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "4"}, None),
    ],
)
def test_a_cgroup_limits_the_cpus(group, root, kind, files, quota, tmp_path, monkeypatch):
    files |= {"cgroup": f"4:cpuset:/other\n{group}\n"}
    files |= {"mountinfo": f"30 25 0:26 {root} {tmp_path} rw shared:4 - {kind} none rw\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cpus, "_PROC", tmp_path)
    monkeypatch.setattr(cpus, "_quota", cpus._quota.__wrapped__)
    monkeypatch.setattr(cpus, "allowed", lambda: range(64))
    assert cpus.count() == (quota or 64)


@needs_two_cpus
def test_workers_follow_a_later_taskset():
    script = """
everything = os.sched_getaffinity(0)
worker, masks = workers_masks()
assert masks() == everything
for threads in ([0], [0, worker]):
    for cpus in (*({cpu} for cpu in sorted(everything)[:2]), everything):
        time.sleep(0.05)
        for thread in threads:
            os.sched_setaffinity(thread, cpus)
        assert masks() == cpus
os.sched_setaffinity(0, [min(everything)])
set_num_threads(None)
assert len(set(run(program(WHO), 50))) == get_num_threads() == 1
"""
    in_new_process(WORKERS + script)


@needs_two_cpus
@pytest.mark.slow
def test_workers_ignore_the_pinning_of_the_main_thread_by_openmp():
    pytest.importorskip("torch")
    before = "import os\neverything = os.sched_getaffinity(0)\nimport torch"
    script = """
from xeflash_runtime.host import cpus
assert len(os.sched_getaffinity(0)) == 1 and cpus.allowed() == everything
worker, masks = workers_masks()
assert masks() == everything
time.sleep(0.05)
os.sched_setaffinity(worker, os.sched_getaffinity(0))
assert masks() == os.sched_getaffinity(0)
"""
    in_new_process(WORKERS + script, before, OMP_PROC_BIND="true", OMP_PLACES="threads")


def test_the_number_of_threads_changes_neither_the_device_nor_a_bit():
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((1, 4, rows, 16), "f4") for rows in (1, 3000, 3000))
    seen = set()
    for count in (1, 2, 16):
        xeflash.set_num_threads(count)
        device = xeflash.find_device("host")
        seen.add((device, xeflash.attention(q, k, v, device=device).tobytes()))
    assert len(seen) == 1


def test_every_thread_computes_in_the_default_floating_point_mode():
    torch = pytest.importorskip("torch")
    double = program(DOUBLE)
    xeflash.set_num_threads(8)  # New workers inherit the mode of the thread that starts them.
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush subnormal numbers")
    try:
        results = run(double, 64).view("i4")[1::2]
        still_flushing = sys.float_info.min / len(results) == 0
    finally:
        torch.set_flush_denormal(False)
    assert (results == 2).all() and still_flushing
