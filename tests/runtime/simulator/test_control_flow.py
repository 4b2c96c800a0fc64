import itertools
import struct

import numpy as np
import pytest

from xeflash_runtime.artifact import Error
from xeflash_runtime.simulator import UndefinedBehaviour
from xeflash_runtime.simulator.decoder import decode

SUM = "call spir_func i32 @_Z20sub_group_reduce_addi"

# Counts the steps of the Collatz sequence from %i + 1, with a back edge from each arm.
COLLATZ = f"""
    %start = add i32 %i, 1
    br label %header
header:
    %n = phi i32 [%start, %entry], [%half, %even], [%triple, %odd]
    %steps = phi i32 [0, %entry], [%next, %even], [%next, %odd]
    %next = add i32 %steps, 1
    %is_one = icmp eq i32 %n, 1
    br i1 %is_one, label %done, label %body
body:
    %is_odd = trunc i32 %n to i1
    br i1 %is_odd, label %odd, label %even
even:
    %half = lshr i32 %n, 1
    br label %header
odd:
    %product = mul i32 %n, 3
    %triple = add i32 %product, 1
    br label %header
done:
    %total = {SUM}(i32 %steps)
    %result = add i32 %total, %next
    put i32 %result, %out[%id]
"""


def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


def block_orders(binary):
    """The module with the blocks after the entry in each order."""
    starts = [each.offset for each in decode(binary) if each.name in ("OpLabel", "OpFunctionEnd")]
    blocks = [binary[start:end] for start, end in itertools.pairwise(starts[1:])]
    for order in itertools.permutations(blocks):
        yield binary[: starts[1]] + b"".join(order) + binary[starts[-1] :]


def test_lanes_meet_after_a_loop_whatever_the_block_order(kernel):
    run = kernel("%out", COLLATZ)
    steps = np.array([collatz(n) for n in range(1, 17)])
    for binary in list(block_orders(run.binary))[::7]:
        run.binary = binary
        assert (run(np.zeros(16, "i4")) == steps.sum() + steps + 1).all()


def test_lanes_meet_on_each_trip_of_an_outer_loop(kernel):
    run = kernel(
        "%out",
        f"""%trips = lshr i32 %i, 4
        br label %outer
    outer:
        %trip = phi i32 [0, %entry], [%next_trip, %latch]
        %sum = phi i32 [0, %entry], [%next_sum, %latch]
        br label %inner
    inner:
        %count = phi i32 [0, %outer], [%next_count, %inner]
        %next_count = add i32 %count, 1
        %again = icmp ult i32 %count, %lane
        br i1 %again, label %inner, label %latch
    latch:
        %total = {SUM}(i32 %count)
        %next_sum = add i32 %sum, %total
        %next_trip = add i32 %trip, 1
        %more = icmp ult i32 %trip, %trips
        br i1 %more, label %outer, label %done
    done:
        put i32 %next_sum, %out[%id]""",
    )
    assert (run(np.zeros(64, "i4"), groups=2, size=32) == 120 * (np.arange(64) // 16 + 1)).all()


def test_phis_change_together(kernel):
    run = kernel(
        "%out",
        """br label %loop
    loop:
        %a = phi i32 [1, %entry], [%b, %loop]
        %b = phi i32 [2, %entry], [%a, %loop]
        %trip = phi i32 [0, %entry], [%next, %loop]
        %next = add i32 %trip, 1
        %again = icmp ult i32 %trip, %i
        br i1 %again, label %loop, label %done
    done:
        put i32 %a, %out[%id]""",
    )
    assert run(np.zeros(16, "i4")).tolist() == [1, 2] * 8


def test_lanes_that_skip_a_branch_break_no_rule(kernel):
    run = kernel(
        "%out, %in, i32 %length",
        f"""%inside = icmp ult i32 %i, %length
        br i1 %inside, label %read, label %join
    read:
        %x = get i32 %in[%id]
        %quotient = udiv i32 60, %x
        br label %join
    join:
        %y = phi i32 [%quotient, %read], [0, %entry]
        %total = {SUM}(i32 %y)
        put i32 %total, %out[%id]""",
    )
    assert (run(np.zeros(16, "i4"), np.array([1, 2, 3], "i4"), 3) == 110).all()


def test_switch_and_early_return(kernel):
    run = kernel(
        "%out",
        """switch i64 %id, label %join [i64 1, label %one  i64 2, label %leave  i64 3, label %one]
    one:
        br label %join
    leave:
        ret void
    join:
        %x = phi i32 [7, %one], [%i, %entry]
        put i32 %x, %out[%id]""",
    )
    assert run(np.full(5, -1, "i4"), size=5).tolist() == [0, 7, -1, 7, 4]


def test_calls(kernel):
    callee = """define spir_func i32 @clip(i32 %x) {
        %large = icmp ugt i32 %x, 2
        br i1 %large, label %high, label %low
    high:
        ret i32 2
    low:
        ret i32 %x
    }"""
    run = kernel("%out", "%x = call spir_func i32 @clip(i32 %i)\nput i32 %x, %out[%id]", callee)
    assert run(np.zeros(5, "i4"), size=5).tolist() == [0, 1, 2, 2, 2]


def test_reaching_unreachable_code_is_caught(kernel):
    run = kernel(
        "i32 %who",
        """%chosen = icmp eq i32 %i, %who
        br i1 %chosen, label %never, label %done
    never:
        unreachable
    done:""",
    )
    run(16)
    with pytest.raises(UndefinedBehaviour, match=r"work-item \(3\).*unreachable"):
        run(3)


def test_a_loop_with_two_entries_is_refused(kernel):
    run = kernel("%out", COLLATZ)
    instructions = decode(run.binary)
    first_jump = next(each for each in instructions if each.name == "OpBranch")
    last_test = [each for each in instructions if each.name == "OpBranchConditional"][-1]
    fork = struct.pack("<4I", 4 << 16 | 250, *last_test.operands)
    run.binary = run.binary[: first_jump.offset] + fork + run.binary[first_jump.offset + 8 :]
    with pytest.raises(Error, match="more than one entry"):
        run(np.zeros(16, "i4"))
