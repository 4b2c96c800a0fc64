"""Runs Intel's offline compiler, and collects what it says about each kernel."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from xeflash_runtime.artifact import Artifact, Error

_SHOWN_LINES = 6


@dataclass(frozen=True)
class Listing:
    """`properties` are the scalar entries that the binary's .ze_info section has for a kernel."""

    properties: dict[str, str]
    assembly: str


def compile_for(artifact: Artifact, gpu: str) -> dict[str, Listing]:
    if not re.fullmatch(r"\w[\w.-]*", gpu):
        raise Error(f"{gpu!r} is not the name of a GPU; try bmg or pvc")
    with tempfile.TemporaryDirectory(prefix="xeflash-") as name:
        folder = Path(name)
        (folder / "in.spv").write_bytes(artifact.binary)
        command = ["compile", "-spirv_input", "-file", "in.spv"]
        command += ("-output", "out", "-output_no_suffix")
        if options := artifact.manifest.build_options:
            command += ("-options", options)
        _ocloc([*command, "-device", gpu], folder)
        _ocloc(["disasm", "-file", "out.bin", "-dump", "dump", "-device", gpu], folder)
        try:
            return {
                kernel: Listing(properties, (folder / f"dump/.text.{kernel}.asm").read_text())
                for kernel, properties in _kernels((folder / "dump/.ze_info").read_text()).items()
            }
        except FileNotFoundError as error:
            missing = Path(error.filename).name
            raise Error(f"ocloc {version()} wrote no {missing}; it may be too old") from None


def version() -> str:
    return _ocloc(["--version"]).strip()


def _ocloc(arguments: list[str], folder: Path | None = None) -> str:
    program = shutil.which("ocloc")
    if program is None:
        raise Error(
            "ocloc, Intel's offline compiler, is not on PATH\n"
            "note: it needs no GPU, and comes in the package intel-ocloc"
        )
    done = subprocess.run(
        [Path(program).absolute(), *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        said = [line for line in done.stdout.splitlines() if line.strip()][:_SHOWN_LINES]
        raise Error("\n  ".join([f"ocloc failed with status {done.returncode}:", *said]))
    return done.stdout


def _kernels(info: str) -> dict[str, dict[str, str]]:
    kernels: dict[str, dict[str, str]] = {}
    section, current = "", dict[str, str]()
    for line in info.splitlines():
        key, _, value = (part.strip(" '") for part in line.partition(":"))
        if not line.startswith(" "):
            section = key
        elif section == "kernels" and line.startswith("  - name:"):
            current = kernels[value] = {}
        elif section == "kernels":
            current[key] = value
    return kernels
