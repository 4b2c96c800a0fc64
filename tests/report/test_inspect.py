import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from outside_tools import require
from xeflash.cli import main
from xeflash.cli.attention import Variant
from xeflash.report import inspect
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.targets.registry import find_target
from xeflash_runtime.errors import Error


@pytest.fixture(scope="module")
def artifact():
    return Compilation(Variant().function("xe2"), find_target("xe2")).artifact


def test_the_command_describes_every_kernel(artifact, tmp_path, capsys):
    require("ocloc")
    artifact.save(tmp_path / "a.spv")
    assert main(["report", str(tmp_path / "a.spv")]) == 0
    out = capsys.readouterr().out
    assert out.count("stack calls") == len(artifact.manifest.variants)
    for fact in ("kernel0 on bmg", "dpas", "other instructions", "bytes per flop", "estimate"):
        assert fact in out


def test_half_the_registers_show_as_spills(artifact):
    require("ocloc")
    options = "-cl-intel-128-GRF-per-thread"
    cramped = replace(artifact, manifest=replace(artifact.manifest, build_options=options))
    kernel = inspect(cramped, "pvc")[0]
    assert kernel.registers == 128 and kernel.spill_bytes > 0
    assert kernel.dpas and kernel.block_io and kernel.loop.has_exp and not kernel.fallback


def test_an_unknown_gpu(artifact):
    require("ocloc")
    with pytest.raises(Error, match="ocloc failed"):
        inspect(artifact, "absent")


def test_without_ocloc(artifact, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Error, match="not on PATH"):
        inspect(artifact, "bmg")


def test_a_cpu_artifact_is_refused(artifact):
    with pytest.raises(Error, match="the artifact is for cpu"):
        inspect(replace(artifact, manifest=replace(artifact.manifest, target="cpu")), "bmg")


def test_the_table_script(tmp_path):
    require("ocloc")
    script = Path(__file__).parents[2] / "bench/xe_code.py"
    filters = ["--dtype=f16", "--head-size=32", "--variant=dense", "--gpu=bmg"]
    command = [sys.executable, script, *filters, "--json", tmp_path / "out.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    (build,) = json.loads((tmp_path / "out.json").read_text())["builds"]
    assert build["others_per_dpas"] > 0 and done.returncode == bool(build["faults"])
