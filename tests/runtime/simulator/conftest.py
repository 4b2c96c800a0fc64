"""Builds small kernels from LLVM IR, with nothing from the compiler."""

import re

import numpy as np
import pytest

from runtime.spirv_back_end import emit_spirv
from xeflash_runtime.simulator import Buffer, Module

KERNEL = """
target triple = "spirv64v1.4-unknown-unknown"
{declarations}
define spir_kernel void @test({parameters}) {attributes} {{
entry:
  %id = call spir_func i64 @_Z13get_global_idj(i32 0)
  %local = call spir_func i64 @_Z12get_local_idj(i32 0)
  %lane = call spir_func i32 @_Z22get_sub_group_local_idv()
  %i = trunc i64 %id to i32
  {body}
  ret void
}}
!0 = !{{i32 {subgroup}}}
!1 = !{{i32 {local_size}, i32 1, i32 1}}
"""


def expand(body):
    """`%x = get TYPE %array[%index]` loads an element, and `put TYPE %x, %array[%index]` stores."""
    element = r"(%\w+)\[(%?-?\w+)\]"
    body = re.sub(
        rf"%(\w+) = get (.+) {element}",
        r"%\1.at = getelementptr \2, ptr addrspace(1) \3, i64 \4\n"
        r"%\1 = load \2, ptr addrspace(1) %\1.at",
        body,
    )
    return re.sub(
        rf"put (.+) (\S+), {element}",
        lambda put: (
            "%put{at} = getelementptr {0}, ptr addrspace(1) {2}, i64 {3}\n"
            "store {0} {1}, ptr addrspace(1) %put{at}"
        ).format(*put.groups(), at=put.start()),
        body,
    )


def declare_callees(text):
    """A declaration for each mangled function that `text` calls."""
    declarations = {}
    for result, name, arguments in re.findall(r"call spir_func (.+?) (@_Z\w+)\((.*)\)", text):
        types = [argument.rpartition(" ")[0] for argument in arguments.split(",")]
        declarations[name] = f"declare spir_func {result} {name}({','.join(types)})\n"
    return "".join(declarations.values())


class Kernel:
    def __init__(self, binary):
        self.binary = binary

    def __call__(self, *arguments, groups=1, size=16):
        """Launch, with each array as a buffer. Return the first argument."""
        values = [
            Buffer(each.reshape(-1).view(np.uint8)) if isinstance(each, np.ndarray) else each
            for each in arguments
        ]
        Module(self.binary).launch("test", np.atleast_1d(groups), np.atleast_1d(size), values)
        return arguments[0] if arguments else None


@pytest.fixture(scope="session")
def back_end():
    return emit_spirv


@pytest.fixture
def kernel(back_end):
    """A parameter without a type is a global pointer. `body` sees %id, %i, %local and %lane."""

    def build(parameters, body, declarations="", subgroup=16, local_size=None):
        typed = [
            each if " " in each.strip() else f"ptr addrspace(1) {each}"
            for each in parameters.split(",")
            if each
        ]
        text = KERNEL.format(
            declarations=declarations,
            parameters=",".join(typed),
            attributes="!intel_reqd_sub_group_size !0 " * bool(subgroup)
            + "!reqd_work_group_size !1" * bool(local_size),
            body=expand(body),
            subgroup=subgroup or 1,
            local_size=local_size or 1,
        )
        return Kernel(back_end(text + declare_callees(text)))

    return build
