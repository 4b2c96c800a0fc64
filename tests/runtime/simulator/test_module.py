import contextlib
import re
import subprocess

import numpy as np
import pytest

from outside_tools import require
from xeflash_runtime.artifact import Error
from xeflash_runtime.simulator import Buffer, Module, UndefinedBehaviour
from xeflash_runtime.simulator.decoder import decode

FILL = "put i32 %x, %out[%id]"


def refused(match):
    return pytest.raises(Error, match=match, check=lambda e: not isinstance(e, UndefinedBehaviour))


def test_ids_in_three_dimensions_over_several_batches(kernel):
    queries = {
        "get_group_id": lambda group, local, axis: group[axis],
        "get_local_id": lambda group, local, axis: local[axis],
        "get_global_id": lambda group, local, axis: group[axis] * size[axis] + local[axis],
        "get_num_groups": lambda group, local, axis: groups[axis],
        "get_local_size": lambda group, local, axis: size[axis],
        "get_global_size": lambda group, local, axis: groups[axis] * size[axis],
    }
    groups, size = (7, 6, 5), (4, 3, 2)
    group, local = np.divmod(np.indices((10, 18, 28))[::-1], np.reshape(size, (3, 1, 1, 1)))
    for name, expected in queries.items():
        for axis in range(3):
            body = f"""%at = call spir_func i64 @_Z20get_global_linear_idv()
                %x = call spir_func i64 @_Z{len(name)}{name}j(i32 {axis})
                put i64 %x, %out[%at]"""
            out = kernel("%out", body)(np.zeros((10, 18, 28), "i8"), groups=groups, size=size)
            assert (out == expected(group, local, axis)).all()


@pytest.mark.parametrize(
    ("name", "subgroup", "expected"),
    [
        ("get_sub_group_id", 8, [0] * 8 + [1] * 2),
        ("get_sub_group_local_id", 8, [*range(8), 0, 1]),
        ("get_sub_group_size", 8, [8] * 8 + [2] * 2),
        ("get_max_sub_group_size", 8, [8] * 10),
        ("get_num_sub_groups", 8, [2] * 10),
        ("get_sub_group_id", None, [*range(10)]),
    ],
)
def test_subgroup_ids(kernel, name, subgroup, expected):
    body = f"%x = call spir_func i32 @_Z{len(name)}{name}v()\n{FILL}"
    out = kernel("%out", body, subgroup=subgroup)(np.zeros(20, "i4"), groups=2, size=10)
    assert out.tolist() == expected * 2


def test_launches_are_checked(kernel):
    run, out = kernel("%out, i32 %x", FILL, local_size=16), np.zeros(16, "i4")
    assert not run(out, 1, groups=0).any()
    assert (run(out, np.int64(-2)) == -2).all()
    for arguments, options, message in [
        ((out,), {}, "takes 2 arguments"),
        ((1, 1), {}, "argument 0 must be a buffer"),
        ((out, out), {}, "argument 1 must be an integer"),
        ((out, 2**32), {}, "integer of 32 bits"),
        ((out, 1), {"size": 8}, r"size \(16, 1, 1\)"),
        ((out, 1), {"groups": (1, 1, 1, 1)}, "cannot launch"),
    ]:
        with refused(message):
            run(*arguments, **options)
    with refused("no kernel is named other"):
        Module(run.binary).launch("other", [1], [16], [])
    with refused("uint8"):
        Buffer(out)


def test_what_is_not_supported_is_named(kernel):
    with refused("imported function _Z7mysteryv"):
        kernel("", "call spir_func void @_Z7mysteryv()")()
    with refused("OpenCL.std tgamma"):
        body = "%x = call spir_func float @_Z6tgammaf(float 2.0)\nput float %x, %out[%id]"
        kernel("%out", body)(np.zeros(16, "f4"))
    with refused("does not support this instruction"):
        kernel("%out", "atomicrmw add ptr addrspace(1) %out, i32 1 monotonic")(np.zeros(1, "i4"))


def test_a_damaged_module_raises_only_errors(kernel):
    run = kernel("%out, i32 %x", FILL)
    sound = run.binary
    for end in (0, 7, 22, 24, len(sound) - 12):
        run.binary = sound[:end]
        with refused("SPIR-V"):
            run(np.zeros(16, "i4"), 1)
    for start in range(20, len(sound), 4):
        for word in (0, 3, 999):
            run.binary = sound[:start] + word.to_bytes(4, "little") + sound[start + 4 :]
            with contextlib.suppress(Error):
                run(np.zeros(16, "i4"), 1)


def test_an_id_defined_twice_is_refused(kernel):
    binary = kernel("%out, i32 %x", FILL).binary
    label = next(each.offset for each in decode(binary) if each.name == "OpLabel")
    with refused("defined twice"):
        Module(binary[: label + 8] + binary[label:])


def test_the_decoder_agrees_with_spirv_dis(kernel):
    binary = kernel("%out, i32 %x", FILL).binary
    command = [require("spirv-dis"), "--raw-id", "--no-header", "-"]
    text = subprocess.run(command, input=binary, capture_output=True, check=True).stdout.decode()
    listed = re.findall(r"^ *(?:%(\d+) = )?(Op\w+)", text, re.MULTILINE)
    assert [(str(each.result or ""), each.name) for each in decode(binary)] == listed
