"""OpenVINO's CPU plug-in: its fused operator, and the plain graph that it fuses itself."""

import itertools
import sys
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
    repeated,
    require_cpu,
    thread_counts,
)

# Importing OpenVINO sends an event unless this package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

_TYPES = {
    "float32": openvino.Type.f32,
    "float16": openvino.Type.f16,
    "bfloat16": openvino.Type.bf16,
}
_CAPABILITIES = {"f32": "FP32", "f16": "FP16", "bf16": "BF16"}


class OpenVino(Contender):
    def __init__(self, gpu: bool) -> None:
        require_cpu(gpu)
        self.version = openvino.__version__.partition("-")[0]
        self._core = openvino.Core()

    def forms(self, problem: Problem) -> Forms:
        workload = problem.workload
        if workload.group == 1:
            layouts = [""]
        elif workload.causal:
            layouts = [", heads broadcast", ", heads repeated"]
        else:
            layouts = [", heads folded", ", heads broadcast"]
        forms: Forms = {}
        for suffix, threads in thread_counts(workload).items():
            settings = self._settings(problem.dtype, threads)
            for graph, layout in itertools.product(("sdpa", "matmuls"), layouts):
                forms[graph + layout + suffix] = partial(
                    self._runner, problem, graph, layout, settings
                )
        return forms

    def _settings(self, dtype: str, threads: int) -> dict[str, Any]:
        # Asked for f16 on a CPU that lacks it, OpenVINO computes in bf16 if it can.
        native = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        return {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": dtype if _CAPABILITIES[dtype] in native else "f32",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,
        }

    def _runner(
        self, problem: Problem, graph: str, layout: str, settings: dict[str, Any]
    ) -> Runner:
        workload = problem.workload
        q, k, v = problem.q, problem.k, problem.v
        flagged = graph == "sdpa" and is_triangular(workload)
        mask = None if flagged else additive_mask(workload, q.dtype)
        if "folded" in layout:
            q = folded(problem)
        elif "repeated" in layout:
            k, v = repeated(k, workload), repeated(v, workload)
        elif "broadcast" in layout:
            q, k, v = (
                x.reshape(workload.batch * workload.kv_heads, -1, *x.shape[2:]) for x in (q, k, v)
            )
            if mask is not None and workload.padded:
                mask = np.repeat(mask, workload.kv_heads, axis=0)
        arrays = [q, k, v] if mask is None else [q, k, v, mask]
        parameters = [ops.parameter(x.shape, _TYPES[x.dtype.name]) for x in arrays]
        if graph == "sdpa":
            out = ops.scaled_dot_product_attention(*parameters, causal=flagged)
        else:
            out = _matmuls(workload.head_size**-0.5, *parameters)
        model = self._core.compile_model(openvino.Model([out], parameters), "CPU", settings)
        query, *masks = (placed(x) for x in (q, *arrays[3:]))
        calls = [
            _Request(model, [query, *pair, *masks])
            for pair in zip(problem.rotation(k), problem.rotation(v), strict=True)
        ]
        return Runner(calls, lambda outputs: outputs[0].view(problem.q.dtype))


class _Request:
    """Holds its arrays, which the request reads in place."""

    def __init__(self, model: Any, arrays: list[HostArray]) -> None:
        self._arrays, self._request = arrays, model.create_infer_request()
        for index, array in enumerate(arrays):
            bits = array.view(f"f{array.itemsize}")
            shared = openvino.Tensor(bits, openvino.Shape(array.shape), _TYPES[array.dtype.name])
            self._request.set_input_tensor(index, shared)

    def __call__(self) -> Any:
        return self._request.infer(share_outputs=True)


def _matmuls(scale: float, q: Any, k: Any, v: Any, mask: Any = None) -> Any:
    factor = ops.convert(ops.constant(np.float32(scale)), q.get_element_type())
    scores = ops.multiply(ops.matmul(q, k, False, True), factor)
    weights = ops.softmax(scores if mask is None else ops.add(scores, mask), 3)
    return ops.matmul(weights, v, False, False)
