"""The compiler's work grows in step with the program. `bench/compile_time.py` has the seconds."""

import cProfile

import xeflash
from linalg_kinds import transformer
from random_programs import Oracle
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.reader import read
from xeflash_lowering.targets.registry import find_target


def calls_per_layer(layers):
    function = read(transformer(layers, 2, 4))
    with cProfile.Profile() as profile:
        kernels = len(Compilation(function, find_target("host")).schedules)
    return sum(entry.callcount for entry in profile.getstats()) / layers, kernels / layers


def test_planning_24_layers_takes_no_more_calls_for_each_than_planning_4():
    (few, few_kernels), (many, many_kernels) = map(calls_per_layer, (4, 24))
    assert many < 1.05 * few and many_kernels == few_kernels


def test_24_layers_compile_and_run():
    text = transformer(24, 2, 4)
    oracle = Oracle(read(text))
    oracle.agrees_with([xeflash.compile(text, device="host")(*oracle.inputs)])
