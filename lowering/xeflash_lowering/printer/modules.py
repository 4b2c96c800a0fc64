"""Prints kernels: as one function that runs them in turn, or as a `gpu.module`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..ir.dtypes import INDEX
from ..ir.expr import Axis
from ..ir.index import product
from ..ir.kernel import (
    Barrier,
    Contraction,
    For,
    Kernel,
    Layout,
    Let,
    Module,
    Prefetch,
    Statement,
    Write,
    contraction,
    statements,
    tensors_of,
)
from ..ir.program import Constant, results_of
from ..ir.reshapes import reshaped
from . import xegpu
from .block import LoopState
from .functions import declare, func, print_assertions, print_constant, to_tensor
from .text import Lines, Type, Value, parameters, shaped, symbol
from .vectors import VectorBlock, tile_type


def print_module(module: Module) -> str:
    """It is a `gpu.module` only if it needs to be, to hold a subgroup's instructions."""
    if not any(_needs_subgroups(kernel) for variants in module.launches for kernel in variants):
        return _function(module) + "\n"
    lines = Lines()
    for variants in module.launches:
        for number, kernel in enumerate(variants):
            clashes = sum(other.name == kernel.name for other in variants) > 1
            lines.add(_entry_point(module, kernel, kernel.name + (f"_{number}" if clashes else "")))
    return f"gpu.module {symbol(module.function.name)} {lines.region()}\n"


def _needs_subgroups(kernel: Kernel) -> bool:
    every = statements(kernel.body)
    layouts = [s.layout for s in every if not isinstance(s, For | Barrier) and s.layout]
    return kernel.worker is not None or any(layout.block or layout.matrix for layout in layouts)


def _function(module: Module) -> str:
    function, block = module.function, VectorBlock()
    arguments = declare(block, function)
    for tensor, value in arguments.items():
        block.tensors[tensor] = _to_buffer(block, value)
    block.tensors.update({new: arguments[old] for old, new in function.buffers})
    launches = iter(module.launches)
    for operation in function.body:
        if isinstance(operation, Constant):
            block.tensors[operation.result] = _to_buffer(block, print_constant(block, operation))
            continue
        for tensor in results_of(operation):
            if tensor not in block.tensors:
                block.allocate(tensor)
        kernel, body = next(launches)[-1], VectorBlock(block)
        grid = kernel.grid or (Axis("once", 1),)
        for axis in grid:
            body.bind(axis)
        _kernel(body, kernel)
        block.parallel(body, grid)
    print_assertions(block, function)
    results = [to_tensor(block, block.tensors[tensor]) for tensor in function.returned]
    return func(function.name, arguments.values(), block, results)


def _to_buffer(lines: Lines, value: Value) -> Value:
    type_ = replace(value.type, kind="memref")
    if value.type == type_:
        return value
    text = f"bufferization.to_buffer {value} read_only : {value.type} to {type_}"
    return lines.emit(text, type_, value.name)


def _entry_point(module: Module, kernel: Kernel, name: str) -> str:
    block = VectorBlock()
    header = enter_kernel(block, module, kernel, name)
    _kernel(block, kernel)
    block.add("gpu.return")
    return f"{header} {block.region()}"


def enter_kernel(block: VectorBlock, module: Module, kernel: Kernel, name: str) -> str:
    """Binds the kernel's parameters and its place in the grid, and gives its header.

    The parameters are the global tensors that it uses, and then all the sizes.
    """
    used = tensors_of(kernel)
    for tensor in used:
        if tensor.space in ("global", "local"):
            suffix = ", #gpu.address_space<workgroup>" if tensor.space == "local" else ""
            type_ = replace(shaped("memref", tensor.dtype, tensor.shape), suffix=suffix)
            block.tensors[tensor] = block.fresh(type_, tensor.name)
    inputs, shared = ([block.tensors[t] for t in used if t.space == s] for s in ("global", "local"))
    inputs += map(block.bind, module.function.sizes)
    extents = [axis.extent for axis in kernel.grid]
    group = Axis("group", product(extents))
    block.bind(group, block.emit("gpu.block_id x", Type(INDEX), group.name))
    for axis, index in zip(kernel.grid, reshaped([group], [group.extent], extents), strict=True):
        block.bind(axis, block.scalar(index))
    if kernel.worker is not None:
        block.bind(kernel.worker, block.emit("gpu.subgroup_id : index", Type(INDEX), "subgroup"))
    workgroup = f"workgroup({parameters(shared)}) " if shared else ""
    return f"gpu.func {symbol(name)}({parameters(inputs)}) {workgroup}kernel"


def _kernel(block: VectorBlock, kernel: Kernel) -> None:
    for tensor in tensors_of(kernel):
        if tensor.space == "private":
            block.allocate(tensor)
    _statements(block, kernel.body)


def _statements(block: VectorBlock, body: Iterable[Statement]) -> None:
    for statement in body:
        match statement:
            case Let():
                block.tensors[statement.tile] = _let(block, statement)
            case Write():
                block.write(statement.store, statement.axes)
            case Prefetch():
                block.prefetch(statement.load, statement.axes)
            case Barrier():
                block.add("gpu.barrier")
            case For():
                _loop(block, statement)
        block.vectors.clear()  # a write may have changed what they were loaded from


def _let(block: VectorBlock, let: Let) -> Value:
    layout, parts = let.layout or Layout(), contraction(let.value)
    # f32 is left to FMAs, and NVIDIA's instruction has no operation here.
    if parts and layout.matrix and layout.matrix.instruction == "dpas":
        product = xegpu.dpas(block, parts, let.axes, layout.lanes, layout.matrix)
        return block.arrange(product, let.axes)
    if parts and _is_matrix_product(parts, let.axes):
        return block.contract(parts, let.axes)
    return block.over(let.value, let.axes)


def _is_matrix_product(parts: Contraction, axes: Sequence[Axis]) -> bool:
    """Whether `vector.contract` can say it: that widens floats, and broadcasts nothing."""
    factors, total = (parts.left, parts.right), parts.accumulator.dtype
    return (
        set(axes) <= parts.left.varies | parts.right.varies
        and all(
            parts.axis in x.varies
            and x.dtype.is_float
            and (x.dtype is total or x.dtype.bits < total.bits)
            for x in factors
        )
        and total.is_float
    )


def _loop(block: VectorBlock, loop: For) -> None:
    inits = [block.over(carry.init, carry.axes) for carry in loop.carries]
    names = [block.fresh(tile_type(c.tile.dtype, c.axes), c.tile.name) for c in loop.carries]
    body = VectorBlock(block)
    body.bind(loop.counter)
    body.tensors.update(zip((carry.tile for carry in loop.carries), names, strict=True))
    _statements(body, loop.body)
    yields = [body.over(carry.update, carry.axes) for carry in loop.carries]
    results = close_loop(block, body, loop, (names, inits, yields))
    block.tensors.update(zip((carry.result for carry in loop.carries), results, strict=True))


def close_loop(block: VectorBlock, body: VectorBlock, loop: For, state: LoopState) -> list[Value]:
    """Adds `body` to `block` as the loop, and gives its results."""
    if loop.following is None:
        return block.sequential(body, loop.counter, state, loop.start, loop.stop)
    following = body.over(loop.following, ())
    return block.stepping(body, loop.counter, state, loop.start, loop.stop, following)
