"""Run LLVM's back end in a process of its own.

An error in a back end ends its process, and the SPIR-V extensions are a process-wide option.
Neither may touch the user's process, which may hold another user of LLVM.
"""

import json
import re
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from llvmlite import ir

from ..errors import CompileError


@dataclass(frozen=True)
class Backend:
    triple: str
    cpu: str = ""
    features: str = ""
    options: tuple[str, ...] = ()
    optimise: bool = False


def module_text(module: ir.Module) -> str:
    # llvmlite puts commas between a function's metadata attachments, which LLVM rejects.
    return re.sub(r"(?m)^define .*$", lambda line: line[0].replace(", !", " !"), str(module))


def assemble(text: str, backend: Backend) -> bytes:
    script = Path(__file__).with_name("backend_process.py")
    command = [sys.executable, "-P", str(script), json.dumps(asdict(backend))]
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    if done.returncode:
        detail = done.stderr.decode(errors="replace").strip()[-600:]
        raise CompileError(
            f"LLVM could not compile this program: {detail}", note="please report it"
        )
    return done.stdout
