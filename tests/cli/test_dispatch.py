import os
import subprocess
import sys

import pytest

from xeflash.cli import devices
from xeflash.cli.dispatch import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(xeflash, command):
    assert f"usage: xeflash {command}" in xeflash(command, "--help").out


def test_version_and_no_command(xeflash):
    assert xeflash("--version").out.startswith("xeflash 0.")
    assert "selftest" in xeflash(status=2).err


def test_devices_gives_each_target_with_a_reason(xeflash):
    lines = xeflash("devices").out.splitlines()
    assert any(
        line.split()[:1] + line.split()[-2:] == ["sim:xe2", "xe2", "simulated"] for line in lines
    )
    assert lines[-1].startswith("auto is ")


def test_ctrl_c_is_one_line(xeflash, monkeypatch):
    def interrupted(options):
        raise KeyboardInterrupt

    monkeypatch.setattr(devices, "run", interrupted)
    assert xeflash("devices", status=130).err == "xeflash: interrupted\n"


def test_a_closed_pipe_ends_quietly(examples):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "xeflash", "opt", examples / "softmax.mlir"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_compile_imports_no_driver_and_no_other_command(doubling, tmp_path):
    script = "import sys; from xeflash.cli import main; assert main() == 0; print(*sys.modules)"
    command = [sys.executable, "-c", script, "compile", doubling(), "-o", tmp_path / "a.spv"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    needless = {"pyopencl", "dpctl", "ml_dtypes", "torch", "xeflash.bench", "xeflash.cli.run"}
    assert not needless & set(loaded)
