"""Small artifacts made from LLVM IR text, so that the runtime is tested without the compiler."""

import dataclasses
import functools

import llvmlite.binding as llvm

from outside_tools import unavailable
from xeflash_runtime.artifact import (
    Array,
    Artifact,
    Error,
    Launch,
    Manifest,
    Parameter,
    Variant,
)
from xeflash_runtime.devices import find_device
from xeflash_runtime.devices.memory import CopiedMemory

TRIPLE = "spirv64v1.4-unknown-unknown"
DEVICES = ["opencl:cpu", "opencl:cpu+copies", "sycl:cpu", "sim:cpu"]
GROUP_SIZE = (4, 2)


def device_for(spec):
    """The device, which with "+copies" moves data as a GPU does."""
    spec, copies, _ = spec.partition("+copies")
    try:
        device = find_device(spec)
    except Error as error:
        unavailable(str(error))
    return dataclasses.replace(device, memory=CopiedMemory) if copies else device


def _add_kernel(name, element):
    """z[i, j] = x[i, j] + y[i, j], with j along dimension 0."""
    views = ", ".join(f"ptr addrspace(1) %{v}, i64 %{v}0, i64 %{v}i, i64 %{v}j" for v in "xyz")
    pointers = "".join(
        f"""
        %{v}.row = mul i64 %i, %{v}i
        %{v}.column = mul i64 %j, %{v}j
        %{v}.step = add i64 %{v}.row, %{v}.column
        %{v}.index = add i64 %{v}.step, %{v}0
        %{v}.at = getelementptr {element}, ptr addrspace(1) %{v}, i64 %{v}.index"""
        for v in "xyz"
    )
    return f"""
    define spir_kernel void @{name}({views}, i32 %rows32, i64 %columns) !reqd_work_group_size !0 {{
        %j = call spir_func i64 @_Z13get_global_idj(i32 0)
        %i = call spir_func i64 @_Z13get_global_idj(i32 1)
        %rows = sext i32 %rows32 to i64
        %row.inside = icmp slt i64 %i, %rows
        %column.inside = icmp slt i64 %j, %columns
        %inside = and i1 %row.inside, %column.inside
        br i1 %inside, label %body, label %end
    body:{pointers}
        %a = load {element}, ptr addrspace(1) %x.at
        %b = load {element}, ptr addrspace(1) %y.at
        %sum = {"fadd" if element == "float" else "add"} {element} %a, %b
        store {element} %sum, ptr addrspace(1) %z.at
        br label %end
    end:
        ret void
    }}"""


@functools.cache
def binary():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    kernels = {"add": "float", "add_aligned": "float", "add_i8": "i8", "add_i16": "i16"}
    text = f"""
    target triple = "{TRIPLE}"
    declare spir_func i64 @_Z13get_global_idj(i32)
    {"".join(_add_kernel(name, element) for name, element in kernels.items())}
    !0 = !{{i32 {GROUP_SIZE[0]}, i32 {GROUP_SIZE[1]}, i32 1}}
    """
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine()
    return machine.emit_object(llvm.parse_assembly(text))


ROWS, COLUMNS = "arg0.size0", "arg0.size1"


def view(name):
    return name, f"{name}.offset", f"{name}.stride0", f"{name}.stride1"


def add(x, y, z, kernel="add", guard=None, workspace=0):
    """A variant over arg0's shape. An operand is a name, or (buffer, offset, strides...)."""
    parameters = []
    for operand in (x, y, z):
        buffer, *numbers = view(operand) if isinstance(operand, str) else operand
        parameters += [Parameter("buffer", buffer), *(Parameter("i64", n) for n in numbers)]
    parameters += [Parameter("i32", ROWS), Parameter("i64", COLUMNS)]
    groups = tuple(
        ("//", ("+", extent, size - 1), size)
        for extent, size in zip((COLUMNS, ROWS), GROUP_SIZE, strict=True)
    )
    return Variant(kernel, guard, groups, GROUP_SIZE, tuple(parameters), workspace)


def matrix(name, access="read", dtype="f32"):
    return Array(name, dtype, (ROWS, COLUMNS), access)


def artifact(*launches, **fields):
    """By default out0 = arg0 + arg1. A launch is a variant or a tuple of them."""
    launches = launches or [add("arg0", "arg1", "out0")]
    defaults = {
        "target": "cpu",
        "extensions": (),
        "build_options": "",
        "arguments": (matrix("arg0"), matrix("arg1")),
        "results": (matrix("out0"),),
        "constants": (),
        "checks": (),
        "launches": tuple(Launch(each if type(each) is tuple else (each,)) for each in launches),
    }
    return Artifact(Manifest(**defaults | fields), binary())
