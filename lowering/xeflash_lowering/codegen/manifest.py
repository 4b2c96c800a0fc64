"""Describe a compiled module to whoever launches it."""

from collections.abc import Mapping

from xeflash_runtime import artifact
from xeflash_runtime.artifact import Array, Formula, Launch, Manifest, Parameter, Variant

from ..errors import printable
from ..ir import index
from ..ir.dtypes import F64, I64, INDEX, DType
from ..ir.expr import TRUE, Size, Tensor
from ..ir.kernel import Kernel, Module, matrix_products
from ..ir.patterns import tensors_read
from ..ir.program import Compute
from ..ir.rewrite import walk
from .cost import cost
from .llvm.emit import Signature
from .memory import Memory
from .platform import Platform


def manifest(
    module: Module, signatures: Mapping[Kernel, Signature], memory: Memory, target: Platform
) -> Manifest:
    function, formula = module.function, memory.formula
    computes = [each for each in function.body if isinstance(each, Compute)]
    exprs = [x for compute in computes for x in compute.exprs]
    read = {*tensors_read(*exprs), *(tensor for compute in computes for tensor in compute.updated)}
    access = {
        old: "update" if old in read else "write" for old, new in function.buffers if new is not old
    }

    def array(tensor: Tensor) -> Array:
        shape = tuple(map(formula, tensor.shape))
        return Array(
            memory[tensor].buffer, _stored(tensor.dtype), shape, access.get(tensor, "read")
        )

    # The compiler holds an assertion's flag as one more result, which callers never see.
    flags = {memory[each.failed].buffer: f"failed{n}" for n, each in enumerate(function.assertions)}
    assertions = tuple(
        artifact.Assertion(flags[memory[each.failed].buffer], _printable(each.message))
        for each in function.assertions
    )

    def variant(kernel: Kernel, work: Formula) -> Variant:
        signature = signatures[kernel]
        parameters = [
            Parameter("buffer", flags.get(name) or memory.buffer(name))
            for name in signature.buffers
        ]
        uses_workspace = any(map(memory.may_be_workspace, signature.buffers))
        parameters += [Parameter("i64", formula(each)) for each in signature.quantities]
        parameters += [Parameter("i64", artifact.FIRST_GROUP)] * signature.first_group
        return Variant(
            kernel.name,
            None if kernel.guard is TRUE else formula(kernel.guard),
            (formula(index.product(axis.extent for axis in kernel.grid)),),
            (signature.group_size,),
            tuple(parameters),
            formula(memory.workspace) if uses_workspace else 0,
            work,
        )

    has_matrix_unit = any(unit.instruction in ("dpas", "mma", "amx") for unit in target.units)

    def launch(compute: Compute, kernels: tuple[Kernel, ...]) -> Launch:
        work = cost(compute, memory, has_matrix_unit and any(matrix_products(kernels[0].body)))
        return Launch(tuple(variant(kernel, work) for kernel in kernels))

    constants = tuple(
        artifact.Constant(
            memory[each.result].buffer,
            _stored(each.result.dtype),
            each.data.shape,
            each.data.astype(each.result.dtype.numpy).tobytes(),
        )
        for each in memory.constants
    )
    checks = [artifact.Check(formula(each.condition), each.message) for each in memory.checks]
    checks += [
        artifact.Check(("<", name, index.SIZE_LIMIT), f"{name} must be below 2**31")
        for size, name in memory.quantities.items()
        if isinstance(size, Size)
    ]
    doubles = target.f64_extensions if any(node.dtype is F64 for node in walk(*exprs)) else ()
    return Manifest(
        target.name,
        target.extensions + doubles,
        target.build_options,
        tuple(map(array, function.arguments)),
        tuple(map(array, function.returned)),
        constants,
        tuple(checks),
        tuple(map(launch, computes, module.launches)),
        assertions=assertions,
    )


def _printable(message: str) -> str:
    """A manifest holds no control character, and a program's message may."""
    return "\n".join(map(printable, message.split("\n")))


def _stored(dtype: DType) -> str:
    return str(I64 if dtype is INDEX else dtype).lower()
