"""PyTorch's tensors. Whoever passes one has imported PyTorch, so this module never does."""

import secrets
import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, TypeVar, cast

from xeflash_runtime.arguments import Argument
from xeflash_runtime.artifact import Error
from xeflash_runtime.dtypes import ML_DTYPES, HostArray, numpy_dtype
from xeflash_runtime.resident import wrap_usm

SEEDS = 2**63 - 1

_NOT_IN_NUMPY = {name: dtype for dtype, name in ML_DTYPES.items()}
_ADDED_TO_NUMPY = 2  # what `dtype.isbuiltin` says of the types of ml_dtypes

Function = TypeVar("Function", bound=Callable[..., Any])


def is_tensor(value: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)


def as_operator(function: Function) -> Function:
    """Sends the calls of a public function that PyTorch must see to `operators`.

    The others go straight on, since PyTorch's dispatcher takes longer than a small attention.
    """
    name = function.__name__

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if "torch" in sys.modules and must_be_seen(arguments, options):
            from .operators import record

            return record(name, arguments, options)
        return function(*arguments, **options)

    return cast(Function, call)


def must_be_seen(arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a call has tensors, and a gradient, a transform or a recording concerns them."""
    torch = sys.modules["torch"]
    if torch is None:
        return False
    if torch.compiler.is_compiling():
        return True
    tensor, differentiates, has_tensors = torch.Tensor, torch.is_grad_enabled(), False
    for value in (*arguments, *options.values()):
        if value is not None and isinstance(value, tensor):
            if value.is_meta or (differentiates and value.requires_grad):
                return True
            if type(value) is not tensor and not has_data(value):
                return True
            has_tensors = True
    # Only tracing shows whether a score function captures a tensor that needs a gradient.
    may_capture = differentiates and options.get("score_mod") is not None
    return has_tensors and (may_capture or is_being_recorded())


def is_being_recorded() -> bool:
    """Whether a tracer, a mode or a transform of `torch.func` follows this thread's operators."""
    state = sys.modules["torch"]._C
    return bool(
        state._len_torch_dispatch_stack()
        or state._is_torch_function_mode_enabled()
        or state._are_functorch_transforms_active()
        or state._is_tracing()
    )


def has_data(tensor: Any) -> bool:
    """Whether the elements can be read. PyTorch's transforms pass tensors that only have a type."""
    torch = sys.modules["torch"]
    if tensor.is_meta or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return False
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return not (is_wrapper or torch._is_functional_tensor(tensor))


def fresh_seed(like: object) -> int:
    """A seed for dropout, from PyTorch's generator if `like` is a tensor."""
    if is_tensor(like):
        return int(sys.modules["torch"].randint(SEEDS, (), device="cpu"))
    return secrets.randbelow(SEEDS)


def has_tangent(tensor: Any) -> bool:
    """A tensor that `vmap` has wrapped cannot say. The operators' rules ask again inside."""
    torch = sys.modules["torch"]
    forward_mode = torch.autograd.forward_ad
    if forward_mode._current_level < 0 or torch._C._functorch.is_batchedtensor(tensor):
        return False
    return forward_mode.unpack_dual(tensor).tangent is not None


def refuse_tangent(name: str, tensor: Any) -> None:
    if has_tangent(tensor):
        raise Error(f"{name} has a tangent, but xeflash has no forward-mode derivative")


def from_tensor(name: str, tensor: Any) -> Argument:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Error(
            f"{name} requires a gradient, which this call cannot give it"
            "\nnote: pass q, k and v as tensors, or detach this one"
        )
    # NumPy refuses the other kinds of tensor without data on a CPU.
    if torch._is_functional_tensor(tensor) or (tensor.is_xpu and not has_data(tensor)):
        raise Error(f"{name} is a tensor without data, from one of PyTorch's transforms")
    refuse_tangent(name, tensor)
    if name == "out":
        torch.autograd.graph.increment_version(tensor)
    if tensor.is_xpu:
        name_in_torch, foreign = _names_of(tensor.dtype)
        dtype = numpy_dtype(foreign) if foreign else name_in_torch
        queue = torch.xpu.current_stream(tensor.device).sycl_queue
        layout = tensor.data_ptr(), tensor.shape, dtype, tensor.stride()
        return wrap_usm(*layout, queue=queue, owner=tensor, stream_ordered=True)
    return as_numpy(tensor)


def as_numpy(tensor: Any) -> HostArray:
    """A view of a CPU tensor, also of a type that NumPy itself lacks."""
    if not (foreign := _names_of(tensor.dtype)[1]):
        array: HostArray = tensor.numpy()
        return array
    torch = sys.modules["torch"]
    bits: HostArray = tensor.view(torch.int16 if foreign == "bf16" else torch.int8).numpy()
    return bits.view(numpy_dtype(foreign))


def ordinary_arrays(tensors: Sequence[Any]) -> list[HostArray] | None:
    """Views of them, if all are plain CPU tensors that no derivative or recording concerns."""
    torch = sys.modules["torch"]
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    if has_tangents or torch.compiler.is_compiling() or is_being_recorded():
        return None
    plain, is_functional, arrays = torch.Tensor, torch._is_functional_tensor, []
    for tensor in tensors:
        if type(tensor) is not plain or not tensor.is_cpu or is_functional(tensor):
            return None
        if tensor.requires_grad and torch.is_grad_enabled():
            return None
        try:
            arrays.append(as_numpy(tensor))
        except (RuntimeError, TypeError):  # it is nested, sparse or the like
            return None
    return arrays


@cache
def _names_of(dtype: Any) -> tuple[str, str | None]:
    """PyTorch's name for a dtype, and an artifact's if NumPy lacks the type."""
    name = str(dtype).removeprefix("torch.")
    return name, _NOT_IN_NUMPY.get(name)


def to_tensor(array: HostArray) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.isbuiltin != _ADDED_TO_NUMPY:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def new_like(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """An empty tensor on the device of `like`. `dtype` is spelt as in an artifact."""
    return like.new_empty(shape, dtype=_torch_dtype(dtype))


@cache
def _torch_dtype(dtype: str) -> Any:
    return getattr(sys.modules["torch"], numpy_dtype(dtype).name)
