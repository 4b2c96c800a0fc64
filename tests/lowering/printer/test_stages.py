"""MLIR verifies every stage of the examples, and runs those up to `vector`."""

import pytest

from mlir_tools import EXAMPLES, check_printed, example, mlir_run, mlir_verify
from random_programs import Oracle
from xeflash_lowering.ir.verify import verify_module
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.printer import print_function, print_module
from xeflash_lowering.targets.registry import TARGETS

SMALL = ["causal_attention", "matmul", "merge_heads", "softmax"]


def printed(compilation, stage):
    value = getattr(compilation, stage)
    if stage not in ("vector", "lowered"):
        return print_function(value)
    verify_module(value)
    return print_module(value)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.mlir")))
def test_mlir_verifies_every_stage(name, target):
    compilation = Compilation(example(name), TARGETS[target])
    stages = ["read", "linalg", "online", "tiled", "vector", "lowered"]
    mlir_verify(*(printed(compilation, stage) for stage in stages))


@pytest.mark.parametrize("name", SMALL)
def test_mlir_runs_the_example_itself(name):
    oracle, text = Oracle(example(name)), (EXAMPLES / f"{name}.mlir").read_text()
    oracle.agrees_with(mlir_run(text, oracle.function, oracle.inputs, oracle.outputs))


# LLVM unrolls a whole vector operation, and takes minutes over the CPU's large tiles.
@pytest.mark.parametrize(
    ("target", "stage"),
    [
        *(("xe2", stage) for stage in ("read", "linalg", "online", "tiled", "vector")),
        *(("cpu", stage) for stage in ("online", "tiled")),
    ],
)
@pytest.mark.parametrize("name", SMALL)
def test_a_stage_runs_under_mlir_and_reads_back(name, target, stage):
    function = example(name)
    check_printed(Oracle(function), printed(Compilation(function, TARGETS[target]), stage))


def test_each_stage_shows_its_form():
    compilation = Compilation(example("matmul"), TARGETS["xe2"])
    linalg, tiled, vector = (printed(compilation, s) for s in ("linalg", "tiled", "vector"))
    assert linalg.count("linalg.generic") == 1 and "scf." not in linalg
    assert all(op in tiled for op in ("scf.forall", "tensor.pad", "tensor.parallel_insert_slice"))
    assert "tensor.extract " not in tiled
    assert all(f"vector.{op}" in vector for op in ("transfer_read", "contract", "transfer_write"))
    assert "linalg." not in vector
