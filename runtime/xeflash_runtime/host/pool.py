"""Loads the native pool, once for the life of the process."""

import contextlib
import ctypes
import mmap
import os
import struct
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from xeflash_runtime import cache
from xeflash_runtime.host import cpus, linker, openmp, threads
from xeflash_runtime.host.records import MASK_WORDS, STACK_BYTES


class _Thread(threading.local):
    def __init__(self) -> None:
        # Pages that are never touched cost nothing.
        if sys.platform == "win32":
            memory = mmap.mmap(-1, STACK_BYTES)
        else:
            memory = mmap.mmap(-1, STACK_BYTES, mmap.MAP_PRIVATE)
        self.stack = (ctypes.c_char * STACK_BYTES).from_buffer(memory)


def run(record: bytes) -> None:
    """Run a packed `records.Call`, without the GIL. Raises what a signal handler raises."""
    global _size
    if (wanted := threads.for_a_call()) != _size:
        _size = wanted
        count, is_pytorchs = wanted
        team = openmp.entry_points() if is_pytorchs else openmp.NONE
        _resize(count if _has_semaphores else 1, *team)
    function = _run_interruptibly if threading.get_ident() == _main_thread else _run
    # As an argument, the stack outlives a daemon thread's locals, which go at interpreter exit.
    function(record, _thread.stack)


@contextlib.contextmanager
def default_float_mode() -> Iterator[None]:
    """Gives this thread the floating-point mode that kernels run in, for a while."""
    own = ctypes.CFUNCTYPE(ctypes.c_int64)(_library["enter_default_mode"])()
    try:
        yield
    finally:
        ctypes.CFUNCTYPE(None, ctypes.c_int64)(_library["restore_mode"])(own)


def _object_file() -> bytes:
    triple = llvm.get_process_triple()
    texts = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    key = cache.key("pool", triple, llvmlite.__version__, *texts)
    binary = cache.get(key)
    if binary is None:
        from xeflash_runtime.host.pool_code import module_text

        module = llvm.parse_assembly(module_text(triple), llvm.create_context())
        binary = bytes(linker.machine().emit_object(module))
        cache.put(key, binary)
    return binary


def _start() -> None:
    global _main_thread, _size, _has_semaphores
    _main_thread, _size = threading.main_thread().ident, None
    threads.look_again()
    mask = sum(1 << cpu for cpu in cpus.allowed() if cpu < MASK_WORDS * 64)
    follows_main = struct.pack("q", not cpus.openmp_pins_threads())
    _has_semaphores = _reset(follows_main + mask.to_bytes(MASK_WORDS * 8, "little")) == 0


_binary = _object_file()
architecture = linker.architecture(_binary)
_POOL_FUNCTIONS = "xeflash_run", "xeflash_run_interruptibly", "xeflash_resize", "xeflash_reset"
_library = linker.link(_binary, [*_POOL_FUNCTIONS, "enter_default_mode", "restore_mode"])
# Workers are inside this code until the process ends, even while the interpreter shuts down.
_library.detach()
_reset = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(_library["xeflash_reset"])
# It keeps the GIL, so that `_size` and the pool agree whichever threads set them.
_resize = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 3)(_library["xeflash_resize"])
_RUN_TYPES = None, ctypes.c_char_p, ctypes.c_char_p
_run = ctypes.CFUNCTYPE(*_RUN_TYPES)(_library["xeflash_run"])
_run_interruptibly = ctypes.PYFUNCTYPE(*_RUN_TYPES)(_library["xeflash_run_interruptibly"])
_main_thread: int | None = None
_size: tuple[int, bool] | None = None
_has_semaphores = False
_thread = _Thread()

_start()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start)
