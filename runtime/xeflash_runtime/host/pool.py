"""Loads the native pool, once for the life of the process."""

import ctypes
import mmap
import os
import threading
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from xeflash_runtime import cache
from xeflash_runtime.host import linker, threads
from xeflash_runtime.host.records import STACK_BYTES


class _Thread(threading.local):
    def __init__(self) -> None:
        # Pages that are never touched cost nothing.
        memory = mmap.mmap(-1, STACK_BYTES, mmap.MAP_PRIVATE)
        self.stack = (ctypes.c_char * STACK_BYTES).from_buffer(memory)


def run(record: bytes) -> None:
    """Run a packed `records.Call`, without the GIL. Raises what a signal handler raises."""
    function = _run_interruptibly if threading.get_ident() == _main_thread else _run
    # As an argument, the stack outlives a daemon thread's locals, which go at interpreter exit.
    function(record, _thread.stack)


def _object_file() -> bytes:
    triple = llvm.get_process_triple()
    sources = ("pool_code.py", "assembler.py", "records.py", "linker.py")
    texts = [Path(__file__).with_name(name).read_bytes() for name in sources]
    key = cache.key("pool", triple, llvmlite.__version__, *texts)
    binary = cache.get(key)
    if binary is None:
        from xeflash_runtime.host.pool_code import module_text

        module = llvm.parse_assembly(module_text(triple), llvm.create_context())
        binary = bytes(linker.machine().emit_object(module))
        cache.put(key, binary)
    return binary


def _start() -> None:
    global _main_thread
    _main_thread = threading.main_thread().ident
    has_semaphores = _reset() == 0
    threads.follow(_resize if has_semaphores else lambda count: _resize(1))


_binary = _object_file()
architecture = linker.architecture(_binary)
_library = linker.link(
    _binary, [f"xeflash_{name}" for name in ("run", "run_interruptibly", "resize", "reset")]
)
# Workers are inside this code until the process ends, even while the interpreter shuts down.
_library.detach()
_reset = ctypes.CFUNCTYPE(ctypes.c_int64)(_library["xeflash_reset"])
_resize = ctypes.CFUNCTYPE(None, ctypes.c_int64)(_library["xeflash_resize"])
_RUN_TYPES = None, ctypes.c_char_p, ctypes.c_char_p
_run = ctypes.CFUNCTYPE(*_RUN_TYPES)(_library["xeflash_run"])
_run_interruptibly = ctypes.PYFUNCTYPE(*_RUN_TYPES)(_library["xeflash_run_interruptibly"])
_main_thread: int | None = None
_thread = _Thread()

_start()
os.register_at_fork(after_in_child=_start)
