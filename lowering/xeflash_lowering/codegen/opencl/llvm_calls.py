"""The OpenCL C built-in for each function that the LLVM IR of an Intel GPU calls."""

import re
from collections.abc import Sequence

from ..llvm.builder import VOID, Value
from .arithmetic import call
from .llvm_values import c_type, reinterpret, unsigned

_RENAMED = {
    "__spirv_ConvertFToBF16INTEL": "intel_convert_bfloat16_as_ushort",
    # Drivers have had Intel's shuffles for longer than Khronos's.
    "sub_group_shuffle": "intel_sub_group_shuffle",
    "sub_group_shuffle_xor": "intel_sub_group_shuffle_xor",
}
_FENCES = {0x100: "CLK_LOCAL_MEM_FENCE", 0x200: "CLK_GLOBAL_MEM_FENCE"}
_BLOCK_VERBS = {
    "__spirv_Subgroup2DBlockLoadINTEL": "read",
    "__spirv_Subgroup2DBlockLoadTransformINTEL": "read_transform",
    "__spirv_Subgroup2DBlockLoadTransposeINTEL": "read_transpose",
    "__spirv_Subgroup2DBlockPrefetchINTEL": "prefetch",
    "__spirv_Subgroup2DBlockStoreINTEL": "write",
}
# The types of DPAS's two factors, by its Matrix Multiply Accumulate Operands.
_FACTORS = {
    0xC00: ("f16", "f16"),
    0x3000: ("bf16", "bf16"),
    0x30: ("u8", "u8"),
    0x31: ("i8", "u8"),
    0x32: ("u8", "i8"),
    0x33: ("i8", "i8"),
}


def built_in(instruction: Value, texts: Sequence[str]) -> str:
    """`texts` are the call's arguments in C."""
    mangled = re.fullmatch(r"_Z(\d+)(.*)", instruction.callee.name)
    assert mangled, f"{instruction.callee.name} has no counterpart in OpenCL C"
    name, arguments = mangled[2][: int(mangled[1])], instruction.args
    if name == "__spirv_ControlBarrier":
        fences = [flag for bit, flag in _FENCES.items() if arguments[2].constant & bit]
        return call("barrier", " | ".join(fences) or 0)
    if name in _BLOCK_VERBS:
        size, width, height, count = (each.constant for each in arguments[:4])
        verb, rest = _BLOCK_VERBS[name], texts[4:]
        rest = [*rest[1:], rest[0]] if verb == "write" else rest  # SPIR-V has the data first
        return call(f"intel_sub_group_2d_block_{verb}_{8 * size}b_{height}r{width}x{count}c", *rest)
    if name == "__spirv_SubgroupMatrixMultiplyAccumulateINTEL":
        depth, types = arguments[0].constant, _FACTORS[arguments[4].constant]
        factors = (
            unsigned(text, factor.type) if type_name == "u8" else text
            for text, factor, type_name in zip(texts[1:3], arguments[1:3], types, strict=True)
        )
        return call(f"intel_sub_group_{'_'.join(types)}_matrix_mad_k{depth}", *factors, texts[3])
    text = call(_RENAMED.get(name, name), *texts)
    return text if instruction.type == VOID else reinterpret(text, c_type(instruction.type))
