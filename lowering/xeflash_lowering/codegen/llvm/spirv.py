"""What the machines that go through SPIR-V share: kernel entry points and OpenCL's library."""

from collections.abc import Sequence

from llvmlite import ir

from .builder import GLOBAL_POINTER, INT32, INT64, VOID, Builder, Type, Value
from .machine import Machine

TRIPLE = "spirv64v1.4-unknown-unknown"

# The operations that OpenCL's library knows by another name.
OPENCL_NAMES = {"maxnum": "fmax", "minnum": "fmin", "maxany": "fmax", "abs": "fabs"}
OPENCL_NAMES |= {"roundeven": "rint", "exp2fast": "exp2"}
_MANGLED = {
    "half": "Dh",
    "float": "f",
    "double": "d",
    "i8": "c",
    "i16": "s",
    "i32": "i",
    "i64": "l",
}


def mangled(type_: Type) -> str:
    if isinstance(type_, ir.VectorType):
        return f"Dv{type_.count}_{mangled(type_.element)}"
    return _MANGLED[str(type_)]


class SpirvMachine(Machine):
    def __init__(self, module: ir.Module) -> None:
        self.module = module
        module.triple = TRIPLE

    def start(
        self, name: str, parameters: Sequence[Type | None], group_size: int
    ) -> Sequence[Value]:
        signature = ir.FunctionType(VOID, [each or GLOBAL_POINTER for each in parameters])
        self.function = ir.Function(self.module, signature, name)
        self.function.calling_convention = "spir_kernel"
        self.builder = Builder(self.function.append_basic_block("entry"), "spir_func")
        self.annotate("reqd_work_group_size", group_size, 1, 1)
        arguments: Sequence[Value] = self.function.args
        return arguments

    def annotate(self, name: str, *values: Value | int) -> None:
        operands = [INT32(value) if isinstance(value, int) else value for value in values]
        self.function.set_metadata(name, self.module.add_metadata(operands))

    def builtin(self, name: str, signature: str, result: Type, *operands: Value) -> Value:
        """Calls a function that the back end turns into an instruction, by its mangled name."""
        return self.builder.invoke_named(f"_Z{len(name)}{name}{signature}", result, *operands)

    def group(self) -> Value:
        return self.builder.trunc(self.builtin("get_group_id", "j", INT64, INT32(0)), INT32)

    def math(self, name: str, *operands: Value) -> Value:
        first = mangled(operands[0].type)
        signature = first + ("S_" if first.startswith("Dv") else first) * (len(operands) - 1)
        return self.builtin(OPENCL_NAMES.get(name, name), signature, operands[0].type, *operands)
