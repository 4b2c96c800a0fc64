"""xeflash through its PyTorch adapter."""

from functools import partial
from typing import Any

from xeflash.torch import scaled_dot_product_attention, set_device

from ..problem import Problem, placed
from .base import Forms, Runner, is_triangular
from .ours import Xeflash
from .pytorch import bound_calls, read_tensor, tensor


class Adapter(Xeflash):
    def forms(self, problem: Problem) -> Forms:
        return {"sdpa": partial(self._adapted, problem)}

    def _adapted(self, problem: Problem) -> Runner:
        workload, place = problem.workload, "xpu" if self.device.traits.kind == "gpu" else "cpu"
        options: dict[str, Any] = {"enable_gqa": workload.group > 1}
        if is_triangular(workload):
            options["is_causal"] = True
        elif workload.causal or workload.padded:
            options["attn_mask"] = tensor(workload.visible(), place)
        q = placed(problem.q)
        calls = bound_calls(scaled_dot_product_attention, problem, q, place, options)
        return Runner(calls, read_tensor, partial(set_device, self.device.spec))
