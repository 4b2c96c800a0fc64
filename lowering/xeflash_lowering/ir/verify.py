"""Checks the invariants of the IR. A failure is a bug in the compiler, not in its input."""

from collections.abc import Iterable, Sequence

from . import semantics
from .dtypes import BF16, F32, I1, I8, I32, INDEX
from .expr import ONE, Axis, Carried, Const, Expr, Fold, Load, Op, Reduce, Size, Symbol, Tensor
from .index import product, static
from .kernel import For, Kernel, Let, Module, Prefetch, Statement, Write, contraction
from .program import (
    Compute,
    Constant,
    Function,
    Insert,
    Loop,
    Operation,
    Reshape,
    Slice,
    Softmax,
    Store,
    Window,
    results_of,
)
from .rewrite import find, walk

# The types of each packed operation's operands, and then of its result.
_PACKED = {
    "pair": (BF16, BF16, I32),
    "quad": (I8, I8, I8, I8, I32),
    "dot2": (I32, I32, F32, F32),
    "dot4us": (I32, I32, I32, I32),
    "dot4su": (I32, I32, I32, I32),
}


class InvalidIR(AssertionError):
    pass


def verify(function: Function) -> None:
    scope = _Scope(set(), set(function.sizes))
    scope.define(*function.arguments)
    for check in function.checks:
        _require(check.condition.dtype is I1, "a check is not boolean:", check.condition)
        scope.exprs(check.condition)
    for operation in function.body:
        _operation(operation, scope)
    scope.use(*function.results)
    flags = tuple(assertion.failed for assertion in function.assertions)
    _require(function.results == (*function.returned, *flags), flags, "are not the last results")
    _require(all(flag.dtype is I1 and not flag.shape for flag in flags), "bad flags:", flags)
    for old, new in function.buffers:
        _require(old in function.arguments, old, "is a buffer but not an argument")
        scope.use(new)
        _alike(old, new)


def verify_module(module: Module) -> None:
    function = module.function
    verify(function)
    computes = [operation for operation in function.body if isinstance(operation, Compute)]
    _require(len(computes) == len(module.launches), "there is not one launch for each Compute")
    constants = [op.result for op in function.body if isinstance(op, Constant)]
    memory = {*function.arguments, *constants}
    for compute, variants in zip(computes, module.launches, strict=True):
        memory.update(results_of(compute))
        _require(bool(variants), "a launch has no variant")
        for kernel in variants:
            _kernel(kernel, _Scope(set(memory), set(function.sizes), in_kernel=True))


def _require(holds: bool, *message: object) -> None:
    if not holds:
        raise InvalidIR(" ".join(map(str, message)))


class _Scope:
    """The tensors and symbols that may be used."""

    def __init__(self, tensors: set[Tensor], symbols: set[Symbol], in_kernel: bool = False) -> None:
        self.tensors, self.symbols, self.in_kernel = tensors, symbols, in_kernel
        self.checked: set[Expr] = set()

    def nested(self, axes: Iterable[Axis]) -> "_Scope":
        inner = _Scope(set(self.tensors), set(self.symbols), self.in_kernel)
        inner.bind(axes)
        return inner

    def bind(self, axes: Iterable[Axis]) -> None:
        for axis in axes:
            _require(axis not in self.symbols, "axis", axis, "is bound twice")
            self.indices(axis.extent)
            self.symbols.add(axis)

    def unbind(self, axes: Iterable[Axis]) -> None:
        self.symbols.difference_update(axes)

    def define(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            _require(tensor not in self.tensors, tensor, "is defined twice")
            self.indices(*tensor.shape)
            self.tensors.add(tensor)

    def use(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            scratch = self.in_kernel and tensor.space in ("private", "local")
            _require(scratch or tensor in self.tensors, tensor, "is used before its definition")

    def indices(self, *exprs: Expr) -> None:
        for x in exprs:
            _require(x.dtype is INDEX, x, "is not an index")
        self.exprs(*exprs)

    def exprs(self, *roots: Expr) -> None:
        for root in roots:
            _require(not isinstance(root, Fold), "a fold is used as a value")
            _require(root.free <= self.symbols, set(root.free - self.symbols), "unbound in", root)
        for node in walk(*roots, into=lambda node: node not in self.checked):
            if node not in self.checked:
                self.checked.add(node)
                _node(node)
                if isinstance(node, Load):
                    self.use(node.tensor)


def _node(node: Expr) -> None:
    match node:
        case Load():
            _access(node.tensor, node.indices, node.mask)
        case Op():
            _op(node)
        case Reduce():
            _require(node.kind in semantics.REDUCTIONS, "cannot reduce with", node.kind)
        case Fold():
            _fold(node)


def _access(tensor: Tensor, indices: Sequence[Expr], mask: Expr) -> None:
    _require(len(indices) == len(tensor.shape), tensor, "is indexed with", indices)
    _require(all(x.dtype is INDEX for x in indices), "not all of", indices, "are indices")
    _require(mask.dtype is I1, "the mask", mask, "is not boolean")


def _op(node: Op) -> None:
    name, operands = node.name, node.children
    _require(not any(isinstance(x, Fold) for x in operands), "a fold is used as a value")
    if name in semantics.CONVERSIONS:
        _require(len(operands) == 1, name, "takes one operand")
        _require(name != "bitcast" or operands[0].dtype.bits == node.dtype.bits, "bad", node)
        return
    if name in semantics.PACKED:
        _require((*(x.dtype for x in operands), node.dtype) == _PACKED[name], "types in", node)
        return
    _require(name in semantics.OPERATIONS, "unknown operation", name)
    count = getattr(semantics.OPERATIONS[name], "nin", len(operands))
    _require(len(operands) == (3 if name in ("select", "fma") else count), "operands of", node)
    if name == "select":
        _require(operands[0].dtype is I1, "the condition of", node, "is not boolean")
        operands = operands[1:]
    result = I1 if name in semantics.COMPARISONS else operands[0].dtype
    _require(len({x.dtype for x in operands}) == 1 and node.dtype is result, "types in", node)


def _fold(node: Fold) -> None:
    _require(node.start.dtype is node.stop.dtype is INDEX, "a fold's bounds are not indices")
    _require(node.needed.dtype is I1, "a fold's condition is not boolean")
    _require(all(isinstance(each, Carried) for each in node.carried), "bad state in", node)
    bound = {node.counter, *(each.slot for each in node.carried)}
    limits = node.start.varies | node.stop.varies
    for carried, init, update in zip(node.carried, node.inits, node.updates, strict=True):
        _require(carried.dtype is init.dtype is update.dtype, carried, "changes its type")
        unlisted = (update.varies - bound | init.varies | limits) - carried.over
        missing = {symbol for symbol in unlisted if not isinstance(symbol, Size)}
        _require(not missing, carried, "also varies with", missing)


def _same_shape(a: Sequence[Expr], b: Sequence[Expr]) -> bool:
    """Dynamic extents that differ in form may still be equal at run time."""
    return len(a) == len(b) and all(
        x is y or not (isinstance(x, Const) and isinstance(y, Const))
        for x, y in zip(a, b, strict=True)
    )


def _alike(a: Tensor, b: Tensor) -> None:
    _require(a.dtype is b.dtype and _same_shape(a.shape, b.shape), a, "does not match", b)


def _window(window: Window, whole: Tensor, part: Tensor, scope: _Scope) -> None:
    for exprs in (window.offsets, window.sizes, window.strides):
        _require(len(exprs) == len(whole.shape), "the window's rank is not that of", whole)
        scope.indices(*exprs)
    _require(all(window.sizes[d] is ONE for d in window.dropped), "a dropped size is not 1")
    fits = part.dtype is whole.dtype and _same_shape(window.shape, part.shape)
    _require(fits, part, "is not", window.shape)


def _store(store: Store, scope: _Scope) -> None:
    _access(store.tensor, store.indices, store.mask)
    _require(store.value.dtype is store.tensor.dtype, store.tensor, "is given", store.value.dtype)
    scope.exprs(*store.exprs)
    if store.onto:
        scope.use(store.onto)
        _alike(store.onto, store.tensor)


def _operation(operation: Operation, scope: _Scope) -> None:
    match operation:
        case Constant(result=result, data=data):
            _require(tuple(map(static, result.shape)) == data.shape, result, "holds", data.shape)
        case Compute():
            _compute(operation, scope)
        case Softmax(result=result, source=source):
            scope.use(source, *filter(None, [operation.outs]))
            _alike(source, result)
            _require(source.dtype.is_float, "a softmax of", source)
            _require(0 <= operation.dimension < len(source.shape), "bad dimension of", source)
        case Reshape(result=result, source=source):
            scope.use(source)
            same = _same_shape([product(source.shape)], [product(result.shape)])
            _require(same and source.dtype is result.dtype, source, "is reshaped to", result)
        case Slice():
            scope.use(operation.source)
            _window(operation.window, operation.source, operation.result, scope)
        case Insert():
            scope.use(operation.source, operation.into)
            _window(operation.window, operation.into, operation.source, scope)
            _alike(operation.into, operation.result)
        case Loop():
            _loop(operation, scope)
    updated = operation.updated if isinstance(operation, Compute) else []
    scope.define(*(each for each in dict.fromkeys(results_of(operation)) if each not in updated))


def _compute(compute: Compute, scope: _Scope) -> None:
    _require(bool(compute.stores), "a Compute stores nothing")
    scope.bind(compute.axes)
    for store in compute.stores:
        _store(store, scope)
    scope.unbind(compute.axes)
    if tiling := compute.tiling:
        named = [axis for axis in (tiling.rows, tiling.columns, *tiling.serial) if axis]
        _require(len(set(named) & set(compute.axes)) == len(named), "bad axes in", tiling)


def _loop(loop: Loop, scope: _Scope) -> None:
    groups = (loop.carried, loop.inits, loop.yields, loop.results)
    _require(len(set(map(len, groups))) == 1, "a loop's lists of tensors differ in length")
    scope.use(*loop.inits)
    inner = scope.nested(loop.counters)
    inner.define(*loop.carried)
    for operation in loop.body:
        _operation(operation, inner)
    inner.use(*loop.yields)
    targets = {op.result: op.into for op in loop.body if isinstance(op, Insert)}
    for carried, init, last, result in zip(*groups, strict=True):
        for other in (init, last, result):
            _alike(carried, other)
        while loop.parallel and last is not carried:
            _require(last in targets, "a parallel loop does not insert into", carried)
            last = targets[last]


def _kernel(kernel: Kernel, scope: _Scope) -> None:
    scope.bind([*kernel.grid, *([] if kernel.worker is None else [kernel.worker])])
    _statements(kernel.body, scope)


def _statements(body: Iterable[Statement], scope: _Scope) -> None:
    for statement in body:
        match statement:
            case Let():
                _tile(statement.tile, statement.axes, statement.value, scope, may_reduce=True)
                scope.define(statement.tile)
            case Write(store=store):
                scope.use(store.tensor)
                _require(store.tensor.space != "tile", "a write to the tile", store.tensor)
                _access(store.tensor, store.indices, store.mask)
                _require(store.value.dtype is store.tensor.dtype, "the type of", store.tensor)
                _over(statement.axes, store.exprs, scope)
            case Prefetch():
                _over(statement.axes, [statement.load], scope)
            case For():
                _for(statement, scope)


def _for(loop: For, scope: _Scope) -> None:
    scope.indices(loop.start, loop.stop)
    for carry in loop.carries:
        _tile(carry.tile, carry.axes, carry.init, scope)
        _alike(carry.tile, carry.result)
    inner = scope.nested([loop.counter])
    inner.define(*(carry.tile for carry in loop.carries))
    _statements(loop.body, inner)
    if loop.following is not None:
        inner.indices(loop.following)
    for carry in loop.carries:
        _tile(carry.tile, carry.axes, carry.update, inner)
    scope.define(*(carry.result for carry in loop.carries))


def _tile(
    tile: Tensor, axes: Sequence[Axis], value: Expr, scope: _Scope, may_reduce: bool = False
) -> None:
    _require(tile.space == "tile" and tile.dtype is value.dtype, tile, "is given", value)
    _require(tile.shape == tuple(axis.extent for axis in axes), tile, "does not span", axes)
    allowed = 0
    if may_reduce and (isinstance(value, Reduce) or contraction(value)):
        allowed = 1
    _over(axes, [value], scope, allowed)


def _over(axes: Sequence[Axis], exprs: Sequence[Expr], scope: _Scope, reductions: int = 0) -> None:
    _require(len(axes) <= 3, "a tile has more than three dimensions:", axes)
    _require(all(isinstance(axis.extent, Const) for axis in axes), "a tile is dynamic:", axes)
    _require(not find(Fold, *exprs), "a kernel holds a fold")
    _require(len(find(Reduce, *exprs)) == reductions, "a reduction is nested in", exprs)
    scope.bind(axes)
    scope.exprs(*exprs)
    scope.unbind(axes)
