from pathlib import Path
from typing import NamedTuple

import pytest

from xeflash.cli import main


class Ended(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def xeflash(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        try:
            actual = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            actual = exit.code
        ended = Ended(actual, *capsys.readouterr())
        assert actual == status, ended
        return ended

    return run


@pytest.fixture
def doubling(tmp_path_factory):
    """Writes a program that doubles a matrix of any shape."""

    def write(dtype="f32", operation="addf"):
        path = tmp_path_factory.mktemp("programs") / "double.mlir"
        kind = f"tensor<?x?x{dtype}>"
        path.write_text(
            f"func.func @double(%x: {kind}) -> {kind} {{\n"
            f"  %y = arith.{operation} %x, %x : {kind}\n"
            f"  return %y : {kind}\n}}\n"
        )
        return path

    return write
