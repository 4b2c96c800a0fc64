import pytest

from xeflash.report import GPUS
from xeflash.report.assembly import parse
from xeflash.report.estimate import estimate
from xeflash.report.loops import steady_loop

LINES = {
    "dpas": "        dpas.8x8 (16|M0)  r28:f  null:f  r4:hf  r52.0:hf  {Atomic}",
    "half": "        dpas.8x4 (16|M0)  r28:f  null:f  r4:hf  r52.0:hf",
    "exp": "        math.exp (16|M0)  r4.0<1>:f  r5.0<1;1,0>:f",
    "mad": "        mad (16|M0)  r4.0<1>:f  r5.0<1;0>:f  r6.0<1;0>:f  r7.0<1>:f",
    "mov": "(W)     mov (1|M0)  r4.0<1>:d  0:w",
    "load": "        send.ugm (1|M0)  r4  r2  null:0  // wr:1+0, rd:31; load_block2d.ugm.d16v.a64",
    "prefetch": "        send.ugm (1|M0)  null  r2  // wr:1+0, rd:0; load_block2d.ugm.d16.a64",
    "local": "        send.dc1 (16|M0)  r4  r2  null  0x0  0x04805CFE  {$3} // wr:2+0, rd:8; read",
    "fill": "(W)     send.ugm (1|M0)  r4  r2  // wr:1+0, rd:4; load.ugm.d32x64t.a32.ss[a0.2]",
}


def loop_in(sketch):
    """In a sketch, `L1:` is a label and `>L1` a branch to it."""
    lines = [
        f"(W&f0.0) jmpi   {word[1:]}  " if word[0] == ">" else LINES.get(word, word)
        for word in sketch.split()
    ]
    return steady_loop(parse("\n".join(lines)))


@pytest.mark.parametrize(
    ("sketch", "others", "dpas"),
    [
        ("mov L1: dpas exp half mov >L1 mov", 3, 1.5),
        ("L1: dpas >L2 mov exp mov L2: exp >L1", 3, 1),  # a rare rescale is left out
        ("L1: dpas >L2 mov exp L2: >L1", 4, 1),  # but not the only exponential
        ("L1: dpas exp >L2 dpas mov L2: >L1", 4, 2),  # nor a product
        ("L1: dpas exp mov mov >L1 L2: dpas exp >L2", 2, 1),  # the leaner of two
        ("L1: dpas dpas dpas dpas L2: dpas exp mov >L2 >L1", 3, 1),  # the inner of two
        ("L1: L2: dpas >L2 exp >L1", 3, 1),  # the one with the softmax
        ("L1: dpas mov >L1", 2, 1),
    ],
)
def test_the_steady_loop(sketch, others, dpas):
    loop = loop_in(sketch)
    assert (loop.others, loop.dpas) == (others, dpas)


def test_loops_without_dpas():
    assert loop_in("L1: mad mad exp >L1").flops == 64
    assert loop_in("mad L1: mov >L1") is None


def test_only_global_memory_counts_as_loaded():
    loop = loop_in("L1: load prefetch fill local dpas dpas >L1")
    assert loop.mix == {
        "dpas": 2,
        "block load": 1,
        "prefetch": 1,
        "fill": 1,
        "local load": 1,
        "jmpi": 1,
    }
    assert (loop.registers_loaded, loop.flops) == (32, 2 * 4096)


def test_the_estimate_is_the_peak_until_other_instructions_crowd_out_dpas():
    lean = estimate(loop_in("L1: dpas load >L1"), GPUS["bmg"])
    assert lean.bound == pytest.approx(117e12, rel=0.01) and lean.from_memory == 2 * 456e9
    crowded = estimate(loop_in(f"L1: dpas {'mov ' * 30} >L1"), GPUS["bmg"])
    assert (crowded.bound, crowded.limit) == (lean.bound / 2, "instruction issue")
