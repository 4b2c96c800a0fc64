"""PyTorch's scaled_dot_product_attention, on the CPU or on a GPU."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.errors import Error

from ...attention.tensors import as_numpy, to_tensor
from ...check.workload import Workload
from ..machine import cores
from ..problem import Problem, placed
from ..serving import MixedProblem
from ..sparse import Documents, Sparse
from ..training import TrainingProblem
from .band import Band
from .base import (
    Call,
    Contender,
    Forms,
    Runner,
    additive_mask,
    folded,
    is_triangular,
    thread_counts,
)

_attention = torch.nn.functional.scaled_dot_product_attention
_BAND_ROWS = 64, 128


class PyTorch(Contender):
    def __init__(self, place: str) -> None:
        if not getattr(torch, place).is_available():
            raise Error(f"this PyTorch has no {place.upper()} device")
        self.version = torch.__version__
        self._device = place
        torch.set_grad_enabled(False)

    def forms(self, problem: Problem) -> Forms:
        workload, on_cpu = problem.workload, self._device == "cpu"
        layouts = {"sdpa, heads folded": True} if workload.group > 1 and not workload.causal else {}
        layouts["sdpa, enable_gqa" if workload.group > 1 else "sdpa"] = False
        widths = self._widths(problem)
        threads = thread_counts(workload) if on_cpu else {"": torch.get_num_threads()}
        forms: Forms = {
            a + b + c: partial(self._runner, problem, layouts[a], widths[b], threads[c])
            for a, b, c in itertools.product(layouts, widths, threads)
        }
        if on_cpu and Band.applies(workload):
            for rows, (suffix, widen) in itertools.product(_BAND_ROWS, widths.items()):
                name = f"sdpa, blocks of {rows}{suffix}"
                forms[name] = partial(_banded, Band(problem, rows), widen, threads[""])
        return forms

    def training_forms(self, problem: TrainingProblem) -> Forms:
        def runner(widen: bool) -> Runner:
            dtype = np.dtype("f4") if widen else problem.q.dtype
            options = mask_options(problem.workload, dtype, self._device)
            options["enable_gqa"] = problem.workload.group > 1
            step = training_step(_in_f32 if widen else _attention, problem, self._device, options)
            threads = cores() if self._device == "cpu" else torch.get_num_threads()
            return Runner([step], read_tensors, partial(torch.set_num_threads, threads))

        widths = self._widths(problem)
        return {f"sdpa{suffix}": partial(runner, widen) for suffix, widen in widths.items()}

    def mixed_forms(self, problem: MixedProblem) -> Forms:
        workload, device = problem.workload, self._device
        mask = mask_options(workload, problem.q.dtype, device)
        chunk = tensor(placed(problem.q[:1]), device)
        last = problem.q[1:, :, -1].reshape(
            -1, workload.kv_heads, workload.group, workload.head_size
        )
        rest, k, v = (tensor(placed(x), device) for x in (last, problem.k, problem.v))

        def call() -> Any:
            prefill = _attention(chunk, k[:1], v[:1], enable_gqa=True, **mask)
            decoded = _attention(rest, k[1:], v[1:])
            return torch.cat([prefill[0].transpose(0, 1), decoded.flatten(1, 2)])

        return {"sdpa, prefill and decoding apart": partial(self._on_all_cores, call)}

    def sparse_forms(self, problem: Problem, workload: Sparse) -> Forms:
        device = self._device
        q, k, v = (tensor(placed(x), device) for x in (problem.q, problem.k, problem.v))

        def flex() -> Runner:
            # Slow to import.
            from torch.nn.attention.flex_attention import create_block_mask, flex_attention

            rule = workload.mask_mod(partial(tensor, device=device))
            shape = None, None, workload.queries, workload.keys
            # Uncompiled, it would evaluate the rule on every score at once.
            blocks = torch.compile(create_block_mask, dynamic=False)(rule, *shape, device)
            attend = torch.compile(flex_attention, dynamic=False)
            return self._on_all_cores(partial(attend, q, k, v, block_mask=blocks, enable_gqa=True))

        def by_document(sizes: list[int]) -> Any:
            documents = zip(*(x.split(sizes, 2) for x in (q, k, v)), strict=True)
            parts = [_attention(*each, is_causal=True, enable_gqa=True) for each in documents]
            return torch.cat(parts, 2)

        forms: Forms = {"flex_attention": flex}
        if isinstance(workload, Documents):
            call = partial(by_document, workload.sizes().tolist())
            forms["sdpa for each document"] = partial(self._on_all_cores, call)
        return forms

    def _on_all_cores(self, call: Call) -> Runner:
        if self._device != "cpu":
            return Runner([_Awaited(call, self._device)], read_tensor)
        return Runner([call], read_tensor, partial(torch.set_num_threads, cores()))

    def _widths(self, problem: Problem) -> dict[str, bool]:
        """Whether to compute in f32, by what that adds to a form's name."""
        may_gain = self._device == "cpu" and problem.dtype != "f32"
        return {"": False, ", cast to f32": True} if may_gain else {"": False}

    def _runner(self, problem: Problem, fold: bool, widen: bool, threads: int) -> Runner:
        workload = problem.workload
        q = placed(folded(problem) if fold else problem.q)
        options = mask_options(workload, np.dtype("f4") if widen else q.dtype, self._device)
        options["enable_gqa"] = q.shape[1] != workload.kv_heads
        calls = bound_calls(_in_f32 if widen else _attention, problem, q, self._device, options)
        return Runner(calls, read_tensor, partial(torch.set_num_threads, threads))

    def device_seconds(self, call: Call) -> float | None:
        if not isinstance(call, _Awaited):
            return None
        start, end = (torch.Event(self._device, enable_timing=True) for _ in range(2))
        start.record()
        call.launch()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


def _banded(band: Band, widen: bool, threads: int) -> Runner:
    attend, mask = _in_f32 if widen else _attention, band.mask()
    offsets = tensor(mask.astype("f4") if widen else mask, "cpu")

    def call() -> HostArray:
        out = attend(*(tensor(x, "cpu") for x in band.operands()), attn_mask=offsets)
        return band.restore(as_numpy(out))

    return Runner([call], activate=partial(torch.set_num_threads, threads))


def mask_options(workload: Workload, dtype: np.dtype[Any], device: str) -> dict[str, Any]:
    if is_triangular(workload):
        return {"is_causal": True}
    mask = additive_mask(workload, dtype)
    return {} if mask is None else {"attn_mask": tensor(mask, device)}


def tensor(array: HostArray, device: str) -> Any:
    return to_tensor(array).to(device)


def read_tensor(result: Any) -> HostArray:
    array: HostArray = result.detach().float().cpu().numpy()
    return array


def read_tensors(results: Any) -> list[HostArray]:
    return list(map(read_tensor, results))


def training_step(
    function: Callable[..., Any], problem: TrainingProblem, device: str, options: dict[str, Any]
) -> Call:
    inputs = [tensor(placed(x), device).requires_grad_() for x in (problem.q, problem.k, problem.v)]
    dout = tensor(placed(problem.dout), device)

    def step() -> tuple[Any, ...]:
        with torch.enable_grad():
            out = function(*inputs, dropout_p=problem.workload.dropout, **options)
        return out, *torch.autograd.grad(out, inputs, dout)

    return step if device == "cpu" else _Awaited(step, device)


def bound_calls(
    function: Callable[..., Any],
    problem: Problem,
    q: HostArray,
    device: str,
    options: dict[str, Any],
) -> list[Call]:
    query = tensor(q, device)
    calls: list[Call] = [
        partial(function, query, tensor(k, device), tensor(v, device), **options)
        for k, v in zip(problem.rotation(problem.k), problem.rotation(problem.v), strict=True)
    ]
    return calls if device == "cpu" else [_Awaited(call, device) for call in calls]


class _Awaited:
    def __init__(self, launch: Call, device: str) -> None:
        self.launch, self._wait = launch, getattr(torch, device).synchronize

    def __call__(self) -> Any:
        result = self.launch()
        self._wait()
        return result


def _in_f32(q: Any, k: Any, v: Any, **options: Any) -> Any:
    return _attention(q.float(), k.float(), v.float(), **options).to(q.dtype)
