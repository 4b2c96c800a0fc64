"""Link object files into this process.

This is LLVM's ORC with JITLink, which reports errors where MCJIT would abort. Each object is a
library of its own, so no name meets those of another object or of another user of llvmlite.
"""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from xeflash_runtime.errors import Error

_library_numbers = itertools.count()


@functools.cache
def machine() -> Any:
    """LLVM's description of the oldest CPU that can run this process."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(reloc="pic", codemodel="small")


@functools.cache
def _session() -> Any:
    return llvm.create_lljit_compiler(machine(), use_jit_link=True, suppress_errors=True)


def architecture(binary: bytes) -> bytes:
    """The fields of an ELF or Mach-O header that name a machine. JITLink would link for any."""
    return binary[:6] + binary[16:20] if binary.startswith(b"\x7fELF") else binary[:8]


def link(binary: bytes, names: Iterable[str]) -> Any:
    """A mapping from `names` to addresses, which are valid for as long as it lives."""
    builder = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
    for name in names:
        builder.export_symbol(name)
    try:
        return builder.link(_session(), f"xeflash{next(_library_numbers)}")
    except RuntimeError as error:
        raise Error(f"cannot link the artifact's binary into this process: {error}") from None
