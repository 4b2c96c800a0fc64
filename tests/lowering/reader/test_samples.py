"""The samples mean to xeflash what they mean to MLIR, however they are written down."""

import random
import re
import subprocess

import pytest

from mlir_samples import SAMPLES
from mlir_tools import mlir_run
from outside_tools import require
from random_programs import Oracle
from xeflash_lowering.errors import CompileError
from xeflash_lowering.ir.verify import verify
from xeflash_lowering.passes.raise_loops import raise_loops
from xeflash_lowering.reader import read

each_sample = pytest.mark.parametrize("text", SAMPLES.values(), ids=SAMPLES)


def reprinted(text, *options):
    command = [require("mlir-opt"), *options]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


@each_sample
def test_values_agree_with_mlir(text):
    function = read(text)
    oracle = Oracle(function)
    oracle.is_kept_by(function)
    oracle.is_kept_by(raise_loops(function))
    inlined = reprinted(text, "--mlir-print-local-scope")
    body = inlined.strip().removeprefix("module {").removesuffix("}")
    oracle.agrees_with(mlir_run(body, function, oracle.inputs, oracle.outputs))


@each_sample
@pytest.mark.parametrize(
    "options",
    ["--mlir-print-op-generic", "--mlir-print-debuginfo", "--linalg-generalize-named-ops"],
)
def test_other_printings(text, options):
    Oracle(read(text)).is_kept_by(read(reprinted(text, options)))


@pytest.mark.parametrize("name", ["contractions", "elementwise", "layout", "tiles"])
def test_bufferized(name):
    passes = "--one-shot-bufferize", "--convert-linalg-to-parallel-loops"
    function = read(reprinted(SAMPLES[name], *passes))
    oracle = Oracle(read(SAMPLES[name]))
    oracle.is_kept_by(function)
    oracle.is_kept_by(raise_loops(function))


def mutated(text, generator):
    tokens = re.findall(r"\s+|[%#!@^]?[A-Za-z_][\w.]*|%?\d+|.", text)
    for _ in range(generator.choice([1, 1, 2])):
        at = generator.choice([n for n, token in enumerate(tokens) if not token.isspace()])
        alike = [x for x in tokens if x[:1] == tokens[at][:1] or (x + tokens[at]).isdigit()]
        odd = ["", "", "0", "-1", "?", '"', "9" * 30, "é", tokens[at] * 2, generator.choice(tokens)]
        tokens[at] = generator.choice(alike if generator.random() < 0.6 else odd)
    return "".join(tokens)


@each_sample
@pytest.mark.parametrize("generic", [False, True])
def test_mutations_are_read_or_refused(text, generic):
    text = reprinted(text, "--mlir-print-op-generic") if generic else text
    generator = random.Random(0)
    for _ in range(40):
        try:
            verify(read(mutated(text, generator)))
        except CompileError as error:
            assert error.location
