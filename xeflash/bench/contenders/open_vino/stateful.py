"""Decoding as OpenVINO's language models do it: from a cache that the request holds as its state.

Each call appends a key, so the cache is cut back between turns to keep its length near the
workload's: as much below it at first as above it at last.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import openvino
from openvino import opset6
from openvino import opset13 as ops
from openvino.op.util import Variable, VariableInfo

from ...problem import Problem, placed
from ..base import Runner
from .requests import Request, element_type, tensor

_DRIFT = 0.025
_MOST_COPIES = 128


def applies(problem: Problem) -> bool:
    workload = problem.workload
    unmasked = workload.window is None and not workload.padded
    return workload.queries == 1 and unmasked and problem.copies <= _MOST_COPIES


def runner(problem: Problem, build: Callable[[Any], Any]) -> Runner:
    model = build(_model(problem))
    steps = [_Step(model, problem) for _ in range(problem.copies)]

    def cut_back() -> None:
        for step in steps:
            step.cut_back()

    return Runner(steps, lambda out: out.view(problem.q.dtype), cut_back)


class _Step(Request):
    def __init__(self, model: Any, problem: Problem) -> None:
        self._problem = problem
        newest = (placed(x[:, :, -1:]) for x in (problem.k, problem.v))
        beams = np.arange(problem.workload.batch, dtype=np.int32)
        super().__init__(model, [placed(problem.q), *newest, beams])
        self._fill(problem.workload.keys - 1)

    def __call__(self) -> Any:
        self._length += 1
        return super().__call__()

    def cut_back(self) -> None:
        keys = self._problem.workload.keys
        if self._length > keys * (1 + _DRIFT):
            self._fill(int(keys * (1 - _DRIFT)))
            self()  # This call makes room for the following ones.

    def _fill(self, length: int) -> None:
        self._length = length
        for state in self.native.query_state():
            past = placed(getattr(self._problem, state.name)[:, :, :length])
            state.state = tensor(past)


def _model(problem: Problem) -> Any:
    """The pattern that the plug-in fuses into one operator with the cache."""
    workload, kind = problem.workload, element_type(problem.q)
    shape = [-1, workload.kv_heads, -1, workload.head_size]
    q = ops.parameter([-1, workload.heads, -1, workload.head_size], kind)
    newest = {name: ops.parameter(shape, kind) for name in "kv"}
    beams = ops.parameter([-1], openvino.Type.i32)
    operands, sinks = [], []
    for name, parameter in newest.items():
        info = VariableInfo()
        info.data_shape, info.data_type, info.variable_id = openvino.PartialShape(shape), kind, name
        variable = Variable(info)
        whole = ops.concat([ops.gather(opset6.read_value(variable), beams, 0), parameter], 2)
        sinks.append(opset6.assign(whole, variable))
        if workload.group > 1:
            ones = ops.constant(np.ones((1, 1, workload.group, 1, 1), np.float32), kind)
            repeated = ops.multiply(ops.unsqueeze(whole, np.int32(2)), ones)
            heads = np.array([0, workload.heads, -1, workload.head_size], np.int32)
            whole = ops.reshape(repeated, heads, special_zero=True)
        operands.append(whole)
    out = ops.result(ops.scaled_dot_product_attention(q, *operands, causal=False))
    return openvino.Model([out], sinks, [q, *newest.values(), beams])
