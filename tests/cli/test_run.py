import json
import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from outside_tools import require
from xeflash.programs import source


def test_the_first_command_of_the_readme(xeflash, examples):
    out = xeflash("run", examples / "attention.mlir", "--check").out
    assert "2x8x128x64xf16: error" in out and "tolerance" in out and "check passed" in out


def test_a_written_argument_is_an_output(xeflash, examples):
    xeflash("run", examples / "matmul.mlir", "--check", "-o", "out.npz")
    assert np.load("out.npz")["out0"].shape == (20, 40)


def test_bf16_is_stored_as_float32(xeflash, doubling):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.savez("in.npz", arg0=values)
    xeflash("run", doubling("bf16"), "--inputs", "in.npz", "-o", "out.npz", "--check")
    np.testing.assert_array_equal(np.load("out.npz")["out0"], 2 * values, strict=True)


@pytest.mark.parametrize("dtype", ["f8E4M3FN", "f8E5M2"])
def test_fp8_is_stored_as_float32(xeflash, dtype):
    narrow, wide = f"tensor<4x{dtype}>", "tensor<4xf32>"
    Path("double.mlir").write_text(f"""
    func.func @double(%x: {narrow}) -> {narrow} {{
      %wide = arith.extf %x : {narrow} to {wide}
      %sum = arith.addf %wide, %wide : {wide}
      %y = arith.truncf %sum : {wide} to {narrow}
      return %y : {narrow}
    }}""")
    values = np.arange(4, dtype=np.float32)
    np.savez("in.npz", arg0=values)
    xeflash("run", "double.mlir", "--inputs", "in.npz", "-o", "out.npz", "--check")
    np.testing.assert_array_equal(np.load("out.npz")["out0"], 2 * values, strict=True)


def test_sizes_and_seeds(xeflash, doubling):
    def drawn(seed):
        xeflash("run", doubling(), "--size", "arg0.size0=3", "--seed", seed, "-o", "out.npz")
        return np.load("out.npz")["out0"]

    assert drawn(1).shape == (3, 128)
    assert (drawn(1) == drawn(1)).all() and (drawn(1) != drawn(2)).any()
    err = xeflash("run", doubling(), "--size", "arg1.size0=3", status=1).err
    assert "arg0.size0, arg0.size1" in err
    assert "too large" in xeflash("run", doubling(), "--size", f"arg0.size0={2**70}", status=1).err


def test_an_artifact_is_checked_against_a_named_program(xeflash, doubling):
    xeflash("compile", doubling(), "-o", "a.spv")
    run = ("run", "a.spv", "--device", "sim:xe2", "--size", "arg0.size0=5")
    assert " ms" not in xeflash(*run, "--reference", doubling()).out
    assert "--reference" in xeflash(*run, "--check", status=1).err
    other = doubling(operation="mulf")
    assert "differs" in xeflash(*run, "--reference", other, "-o", "out.npz", status=1).err
    assert not os.path.exists("out.npz")


def test_the_check_allows_for_a_programs_own_rounding(xeflash):
    Path("rounds.mlir").write_text("""
    func.func @rounds(%x: tensor<64xf32>) -> tensor<64xf32> {
      %narrow = arith.truncf %x : tensor<64xf32> to tensor<64xf16>
      %wide = arith.extf %narrow : tensor<64xf16> to tensor<64xf32>
      return %wide : tensor<64xf32>
    }""")
    xeflash("run", "rounds.mlir", "--check")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: None, "cannot read in.npz"),
        (lambda: Path("in.npz").write_text("text"), "not an .npz"),
        (lambda: np.savez("in.npz", x=np.ones(2)), "lacks arg0; it holds x"),
        (lambda: np.savez("in.npz", arg0=np.array([None])), "cannot read in.npz"),
        (lambda: np.savez("in.npz", arg0=np.ones((2, 2))), "float64"),
        (lambda: np.savez("in.npz", arg0=np.ones(2, "f4")), "rank 2"),
    ],
)
def test_bad_inputs(xeflash, doubling, write, message):
    write()
    err = xeflash("run", doubling(), "--inputs", "in.npz", "-o", "out.npz", status=1).err
    assert message in err and not os.path.exists("out.npz")


def test_a_missing_file_or_device(xeflash, doubling):
    assert "cannot read absent.mlir" in xeflash("run", "absent.mlir", status=1).err
    assert "cannot read absent.spv" in xeflash("run", "absent.spv", status=1).err
    assert "unknown device" in xeflash("run", doubling(), "--device", "tpu", status=1).err


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_big_endian_and_fortran_ordered_inputs(xeflash, doubling, dtype):
    values = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    np.savez("in.npz", arg0=values)
    xeflash("run", doubling(dtype), "--inputs", "in.npz", "-o", "out.npz", "--check")
    np.testing.assert_array_equal(np.load("out.npz")["out0"], 2 * values)


def test_running_out_of_memory_is_one_line(xeflash, doubling):
    sizes = [f"--size=arg0.size{axis}={2**28}" for axis in range(2)]
    assert xeflash("run", doubling(), *sizes, status=1).err.startswith("xeflash: error: out of mem")


@pytest.mark.skipif(os.name != "posix", reason="needs sparse files and /dev/zero")
def test_a_file_past_the_limit_is_refused(xeflash, monkeypatch):
    with open("huge.mlir", "wb") as sparse:
        sparse.truncate(2**40)
    assert "larger than the limit of 1 GiB" in xeflash("run", "huge.mlir", status=1).err
    monkeypatch.setattr(source, "MAX_LENGTH", 2**22)
    assert "larger than the limit" in xeflash("run", "/dev/zero", status=1).err


def test_bytecode_gets_the_command_that_converts_it(xeflash, doubling):
    command = [require("mlir-opt"), doubling(), "--emit-bytecode", "-o", "a.mlirbc"]
    subprocess.run(command, check=True)
    advice = xeflash("run", "a.mlirbc", status=1).err.partition("convert it with: ")[2].split()
    subprocess.run(advice, check=True)
    xeflash("run", advice[-1], "--check")


@pytest.mark.parametrize(
    ("size", "message"),
    [(["-", "arg0.size0", 200], "would have the shape (128, -72)"), ("arg0.offset", "be drawn")],
)
def test_an_artifact_whose_inputs_cannot_be_drawn(xeflash, doubling, size, message):
    xeflash("compile", doubling(), "--target", "host", "-o", "a.o")
    manifest = json.loads(Path("a.json").read_text())
    manifest["arguments"][0]["shape"][1] = size
    Path("a.json").write_text(json.dumps(manifest))
    assert message in xeflash("run", "a.o", status=1).err


def test_outputs_in_the_input_file_are_compared(xeflash, doubling):
    values, run = np.ones((2, 3), np.float32), ("run", doubling(), "--inputs", "in.npz")
    np.savez("in.npz", arg0=values, out0=2 * values)
    assert "out0 against in.npz: error 0.0e+00" in xeflash(*run).out
    np.savez("in.npz", arg0=values, out0=3 * values)
    assert "differs from out0 in in.npz" in xeflash(*run, status=1).err
    np.savez("in.npz", arg0=values, out0=values[0])
    assert "shape (3,)" in xeflash(*run, status=1).err
    np.savez("in.npz", arg0=values, out1=values)
    assert "has 1 outputs" in xeflash(*run, status=1).err


def test_bf16_as_savez_writes_it_is_explained(xeflash, doubling):
    np.savez("in.npz", arg0=np.ones((2, 3), ml_dtypes.bfloat16))
    assert "float32" in xeflash("run", doubling("bf16"), "--inputs", "in.npz", status=1).err


def test_an_argument_that_gives_a_size_is_drawn_to_fit(xeflash):
    Path("rows.mlir").write_text("""
    func.func @rows(%x: tensor<?xf32>, %n: index) -> tensor<?x4xf32> {
      %0 = tensor.expand_shape %x [[0, 1]] output_shape [%n, 4] : tensor<?xf32> into tensor<?x4xf32>
      return %0 : tensor<?x4xf32>
    }""")
    assert "128x4xf32" in xeflash("run", "rows.mlir", "--check").out
    assert "3x4xf32" in xeflash("run", "rows.mlir", "--size", "arg1.value=3").out
