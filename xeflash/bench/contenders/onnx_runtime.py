"""ONNX Runtime's fused attention operators, each in the layout that it takes."""

import ctypes
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xeflash_runtime.dtypes import HostArray

from ..problem import Problem, placed
from .base import (
    Contender,
    Forms,
    Runner,
    additive_mask,
    folded,
    is_triangular,
    require_cpu,
    thread_counts,
)

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, as the library starts.

import onnxruntime
from onnx import TensorProto, helper

_OPSETS = {"": 23, "com.microsoft": 1}
_IR_VERSION = 11
_FATAL_ONLY = 4


@dataclass(frozen=True)
class _Node:
    """`inputs` are in the operator's order; an entry of None is one that is left out.

    A node with `caches` appends to those inputs in place, so that nothing is copied.
    """

    domain: str
    operator: str
    inputs: dict[str, HostArray | None]
    attributes: dict[str, int]
    heads_last: bool = True
    caches: tuple[str, ...] = ()


class OnnxRuntime(Contender):
    def __init__(self, place: str) -> None:
        require_cpu(place)
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        self.version = onnxruntime.__version__

    def forms(self, problem: Problem) -> Forms:
        workload = problem.workload
        nodes: dict[str, Callable[[Problem], _Node]] = {}
        if not workload.causal:
            nodes["MultiHeadAttention"] = _multi_head
        if not workload.padded and (workload.causal or workload.queries in (1, workload.keys)):
            nodes["GroupQueryAttention"] = _group_query
        if workload.window is None or not nodes:
            nodes["Attention"] = _standard
        forms: Forms = {}
        for name, node in nodes.items():
            # Only two of the operators have an f16 kernel, and none has one for bf16.
            widths = {"": False} if problem.dtype == "f32" else {", cast to f32": True}
            if problem.dtype == "f16" and node is not _multi_head:
                widths[""] = False
            for width, widen in widths.items():
                for suffix, threads in thread_counts(workload).items():
                    forms[name + width + suffix] = partial(_runner, problem, node, widen, threads)
        return forms


def _packed(array: HostArray) -> HostArray:
    """(batch, heads, length, size) as (batch, length, heads * size)."""
    return array.swapaxes(1, 2).reshape(array.shape[0], array.shape[2], -1)


def _multi_head(problem: Problem) -> _Node:
    workload = problem.workload
    padding = workload.padding[:, 0, 0].astype(np.int32) if workload.padded else None
    inputs = {"q": _packed(folded(problem)), "k": problem.k, "v": problem.v, "bias": None}
    attributes = {"num_heads": workload.kv_heads}
    return _Node("com.microsoft", "MultiHeadAttention", inputs | {"padding": padding}, attributes)


def _group_query(problem: Problem) -> _Node:
    workload = problem.workload
    new = np.s_[:, :, workload.keys - workload.queries :]
    inputs: dict[str, HostArray | None] = {
        "q": _packed(problem.q),
        "new_k": _packed(problem.k[new]),
        "new_v": _packed(problem.v[new]),
        "k": problem.k if workload.keys > workload.queries else None,
        "v": problem.v if workload.keys > workload.queries else None,
        "last_keys": np.full(workload.batch, workload.keys - 1, np.int32),
        "keys": np.array([workload.keys], np.int32),
    }
    attributes = {"num_heads": workload.heads, "kv_num_heads": workload.kv_heads}
    if not workload.causal and workload.queries > 1:
        attributes["causal"] = 0
    if workload.window is not None:
        attributes["local_window_size"] = workload.window + 1
    return _Node("com.microsoft", "GroupQueryAttention", inputs, attributes, caches=("k", "v"))


def _standard(problem: Problem) -> _Node:
    workload = problem.workload
    mask = None if is_triangular(workload) else additive_mask(workload, problem.q.dtype)
    if mask is not None:
        mask = np.broadcast_to(mask, (len(mask), 1, workload.queries, workload.keys))
    q = problem.q if workload.causal or workload.padded else folded(problem)
    inputs = {"q": q, "k": problem.k, "v": problem.v, "mask": mask}
    attributes = {"is_causal": int(is_triangular(workload))}
    return _Node("", "Attention", inputs, attributes, heads_last=False)


def _runner(
    problem: Problem, build: Callable[[Problem], _Node], widen: bool, threads: int
) -> Runner:
    node = build(problem)
    given = {name: array for name, array in node.inputs.items() if array is not None}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = _model(node, given, widen).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    shared = {name: _value(placed(x)) for name, x in given.items() if name not in ("k", "v")}

    def call(binding: Any, values: dict[str, Any]) -> Any:
        session.run_with_iobinding(binding)
        return binding

    def bound() -> Callable[[], Any]:
        values = shared | {name: _value(placed(given[name])) for name in given.keys() - shared}
        binding = session.io_binding()
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        binding.bind_output("out")
        for name in _in_place(node, widen):
            binding.bind_ortvalue_output(f"present_{name}", values[name])
        return partial(call, binding, values)  # A binding does not keep its arrays alive.

    def read(binding: Any) -> HostArray:
        out = binding.get_outputs()[0]
        data = ctypes.string_at(out.data_ptr(), problem.q.nbytes)
        result = np.frombuffer(data, problem.q.dtype).reshape(out.shape())
        if node.heads_last:
            return result.reshape(*result.shape[:2], -1, problem.workload.head_size).swapaxes(1, 2)
        return result

    return Runner([bound() for _ in range(problem.copies)], read)


def _in_place(node: _Node, widen: bool) -> list[str]:
    return [name for name in node.caches if node.inputs[name] is not None and not widen]


def _model(node: _Node, given: dict[str, HostArray], widen: bool) -> Any:
    element = _element_type(given["q"])
    cast = [name for name, array in given.items() if widen and array.dtype == given["q"].dtype]
    nodes = [helper.make_node("Cast", [x], [f"wide_{x}"], to=TensorProto.FLOAT) for x in cast]
    operands = [f"wide_{x}" if x in cast else x if x in given else "" for x in node.inputs]
    results = ["wide_out" if widen else "out", *(f"present_{name}" for name in node.caches)]
    nodes.append(
        helper.make_node(node.operator, operands, results, domain=node.domain, **node.attributes)
    )
    if widen:
        nodes.append(helper.make_node("Cast", ["wide_out"], ["out"], to=element))
    outputs = ["out", *(f"present_{name}" for name in _in_place(node, widen))]
    graph = helper.make_graph(
        nodes,
        "attention",
        [helper.make_tensor_value_info(x, _element_type(a), a.shape) for x, a in given.items()],
        [helper.make_tensor_value_info(name, element, None) for name in outputs],
    )
    opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _element_type(array: HostArray) -> Any:
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def _value(array: HostArray) -> Any:
    bits = array.view(f"u{array.itemsize}")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _element_type(array))
