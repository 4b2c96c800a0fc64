"""Loads the native pool, once for the life of the process."""

import ctypes
import mmap
import os
import threading
from collections.abc import Callable
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from xeflash_runtime import cache
from xeflash_runtime.host import linker, threads

# Kernels may use 1 MB, and the C library and signal handlers need some more.
_STACK_BYTES = 2 * 2**20


class _Stack(threading.local):
    """Where the calling thread runs kernels. Pages that are never touched cost nothing."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _STACK_BYTES, mmap.MAP_PRIVATE)
        self.top = ctypes.addressof(ctypes.c_char.from_buffer(self._memory)) + _STACK_BYTES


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
    has_semaphores = _reset() == 0
    threads.follow(_resize if has_semaphores else lambda count: _resize(1))


_library = linker.link(_object_file(), ["xeflash_run", "xeflash_resize", "xeflash_reset"])
# Workers are inside this code until the process ends, even while the interpreter shuts down.
_library.detach()
_reset = ctypes.CFUNCTYPE(ctypes.c_int64)(_library["xeflash_reset"])
_resize = ctypes.CFUNCTYPE(None, ctypes.c_int64)(_library["xeflash_resize"])

stack = _Stack()
# Takes a packed `records.Call`, and releases the GIL.
run: Callable[[bytes], None] = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(_library["xeflash_run"])

_start()
os.register_at_fork(after_in_child=_start)
