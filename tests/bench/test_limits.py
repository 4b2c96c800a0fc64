from dataclasses import replace

import llvmlite.binding as llvm
import pytest

from xeflash.bench.nominal import nominal_limits
from xeflash.bench.probes import INSTRUCTIONS
from xeflash.bench.results import Attempt, Case, Limits, Results, Timing
from xeflash.bench.workloads import STANDARD
from xeflash.cli.bench_table import as_text
from xeflash_runtime.devices import find_device

ARM = {"neon": "fmla", "fullfp16": "fmla", "bf16": "bfmmla"}
X86 = {"sse2": "mulps", "avx512bf16": "vdpbf16ps", "amx-bf16": "tdpbf16ps", "amx-fp16": "tdpfp16ps"}
X86 |= {"avx512vnni": "vpdpbusd", "avxvnni": "vpdpbusd", "amx-int8": "tdpbssd"}


@pytest.mark.parametrize("instruction", INSTRUCTIONS, ids=lambda x: x.feature)
def test_a_probe_executes_every_product_that_it_counts(instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    feature = instruction.feature
    triple = "aarch64-linux-gnu" if feature in ARM else "x86_64-linux-gnu"
    features = f"+{feature}" + ",+fma" * feature.startswith("avx")
    machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    assembly = machine.emit_assembly(llvm.parse_assembly(instruction.loop()))
    count = assembly.count((ARM | X86).get(feature, "vfmadd"))
    assert count * instruction.flops == instruction.flops_per_step


def test_a_gpus_limits_are_nominal():
    b580 = replace(find_device("sim:xe2"), compute_units=160, clock_mhz=2850)
    limits = nominal_limits(b580)
    assert (limits.basis, limits.bandwidth) == ("nominal", 456e9)
    assert limits.flops["f16"] == pytest.approx(117e12, rel=0.01)


def results(peak):
    def case(workload, **seconds):
        timings = {x: Timing(Attempt("form", 1.0, 0.0), [], [t, t, 99]) for x, t in seconds.items()}
        return Case(workload, "f32", 10**9, timings)

    versions = dict.fromkeys(("host", "torch", "openvino"), "1")
    cases = [
        case(STANDARD[0], host=1, torch=8, openvino=9),
        case(STANDARD[-1], host=2, torch=5, openvino=1),
    ]
    limits = Limits("measured", {"f32": peak}, 2e9)
    return Results("a CPU", "attention", ["host"], limits, versions, [], cases)


def test_each_case_is_compared_with_its_own_fastest_peer():
    run = results(peak=1e12)
    assert "geometric mean 2.00, worst 0.50 (gpt2-decode f32)" in as_text(run)
    assert run.cases[1].share("host", run.limits) == 0.25
    assert not run.errors


def test_a_decoding_case_is_held_to_the_bandwidth_that_was_measured_beside_it():
    run = results(peak=1e12)
    run.cases[1].bandwidth = 1e9
    assert "50% of 1 GB/s" in as_text(run)


def test_a_figure_above_the_peak_is_an_error():
    (error,) = results(peak=1e9).errors
    assert error.startswith("dense-64 f32, host: above the measured peak")
