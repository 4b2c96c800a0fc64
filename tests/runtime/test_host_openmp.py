"""Beside PyTorch, a call on the host runs on the threads of PyTorch's OpenMP runtime."""

import sys

import pytest

from runtime.test_host import in_new_process

pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux borrows threads")

TEAM_OF_THREE = """
import torch
torch.set_num_threads(3)
torch.set_flush_denormal(True)  # which the threads inherit
assert torch.ones(10**6).sum() == 10**6
"""


def test_a_call_starts_no_thread_and_lends_those_that_it_borrows_a_stack_and_a_mode():
    script = """
threads = set(os.listdir("/proc/self/task"))
hungry = program('''
    %memory = alloca [1048576 x i8]
    call ptr @memset(ptr %memory, i32 1, i64 1048576) nobuiltin
''' + MEET)
run(hungry, 3)
assert (run(program(DOUBLE), 64).view("i4")[1::2] == 2).all()
assert set(os.listdir("/proc/self/task")) == threads
least = torch.ones(10**6, dtype=torch.int32).view(torch.float32)
assert not (least + least).view(torch.int32).any()  # they flush again
"""
    in_new_process(script, TEAM_OF_THREE, OMP_STACKSIZE="256K", XEFLASH_NUM_THREADS="")


def test_ctrl_c_stops_the_borrowed_threads():
    script = """
import signal, time
x = np.zeros(10**6, np.int64)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
with pytest.raises(KeyboardInterrupt):
    program(f"call i32 @usleep(i32 5000)\\n{COUNT}")(x)
assert x.sum() < 5000 and torch.ones(10**6).sum() == 10**6
"""
    in_new_process(script, TEAM_OF_THREE, XEFLASH_NUM_THREADS="")


def test_a_child_that_imports_xeflash_after_a_fork_does_not_wait_for_its_parents_threads():
    fork = """
import os, signal
if os.fork():
    os._exit(bool(os.wait()[1]))
signal.alarm(60)
"""
    in_new_process("run(program(MEET), 3)", TEAM_OF_THREE + fork, XEFLASH_NUM_THREADS="")
