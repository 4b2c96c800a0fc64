"""An artifact built for a device, called like a function."""

import os
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from xeflash_runtime.arguments import as_arrays
from xeflash_runtime.artifact import ITEM_SIZES, Artifact, Error
from xeflash_runtime.devices import Device, find_device
from xeflash_runtime.dtypes import HostArray, numpy_dtype
from xeflash_runtime.layout import Layout, aligned_copy, aligned_empty
from xeflash_runtime.plan import Dispatch, Plan, check_types, make_plan

Results: TypeAlias = HostArray | tuple[HostArray, ...] | None

MAX_PLANS = 256
_WORKSPACE_SLOT = -1


class Program:
    """Calls are synchronous, and those on one device take turns, so threads may share one."""

    def __init__(self, artifact: Artifact, device: Device) -> None:
        manifest = artifact.manifest
        device.require(manifest.target, manifest.extensions)
        self.artifact = artifact
        self.device = device
        self._result_dtypes = [numpy_dtype(result.dtype) for result in manifest.results]
        self._accesses = [argument.access for argument in manifest.arguments]
        self._accesses += ["write"] * len(manifest.results)
        self._plans: dict[Hashable, tuple[Plan, list[Any]]] = {}
        self._modules: dict[str, Any] = {}
        # A device that shares memory reads these arrays themselves.
        self._constants = [
            aligned_copy(np.frombuffer(constant.data, f"<u{ITEM_SIZES[constant.dtype]}"))
            for constant in manifest.constants
        ]
        self._queue = device.open()
        self._memory = device.memory(self._queue)
        with self._queue.turn:
            self._module(manifest.build_options)
            self._constant_buffers = [
                self._memory.bind(array, Layout.of(array), "read", None)
                for array in self._constants
            ]

    def __call__(self, *arrays: object) -> Results:
        """None, an array or a tuple of arrays, by the number of results."""
        return self._call(arrays, profile=False)[0]

    def profile(self, *arrays: object) -> tuple[Results, float | None]:
        """The results, and the seconds spent in kernels by the device's clock, if it has one."""
        return self._call(arrays, profile=True)

    def plan(self, *arrays: object) -> tuple[Dispatch, ...]:
        """The kernels that a call with these arguments would run, in order."""
        converted = as_arrays(self.artifact.manifest.arguments, arrays)
        with self._queue.turn:
            return self._planned(converted)[0].dispatches

    def _call(self, values: Sequence[object], profile: bool) -> tuple[Results, float | None]:
        memory, queue, accesses = self._memory, self._queue, self._accesses
        arguments = as_arrays(self.artifact.manifest.arguments, values)
        with queue.turn:
            plan, commands = self._planned(arguments)
            results = [
                aligned_empty(layout.shape, dtype)
                for layout, dtype in zip(plan.results, self._result_dtypes, strict=True)
            ]
            arrays, layouts = arguments + results, plan.arguments + plan.results
            buffers = list(map(memory.bind, arrays, layouts, accesses, range(len(arrays))))
            buffers += (*self._constant_buffers, queue.buffer(_WORKSPACE_SLOT, plan.workspace))
            seconds = queue.run(commands, buffers, profile)
            for index, access in enumerate(accesses):
                if access != "read":
                    memory.collect(arrays[index], layouts[index], buffers[index])
                    if index < len(values) and arrays[index] is not values[index]:
                        np.copyto(cast(HostArray, values[index]), arrays[index])
        return results[0] if len(results) == 1 else tuple(results) or None, seconds

    def _planned(self, arrays: Sequence[HostArray]) -> tuple[Plan, list[Any]]:
        position = self._memory.position
        signature = tuple([(a.dtype, a.shape, a.strides, position(a)) for a in arrays])
        planned = self._plans.get(signature)
        if planned is None:
            planned = self._plans[signature] = self._prepare(arrays)
            if len(self._plans) > MAX_PLANS:
                self._plans.pop(next(iter(self._plans)), None)
        return planned

    def _prepare(self, arrays: Sequence[HostArray]) -> tuple[Plan, list[Any]]:
        manifest = self.artifact.manifest
        check_types(manifest.arguments, arrays)
        plan = make_plan(manifest, tuple(map(self._memory.layout, arrays)))
        inputs = [layout.nbytes for layout in plan.arguments]
        fresh = [plan.workspace, *(layout.nbytes for layout in plan.results)]
        needed = sum(fresh) + (sum(inputs) if self._memory.copies else 0)
        if needed > self._queue.capacity:
            raise Error(
                f"the call needs {needed:,} bytes, "
                f"but {self.device.spec} has {self._queue.capacity:,}"
            )
        options = self.device.build_options(manifest.build_options, max(inputs + fresh))
        module = self._module(options)
        return plan, [self._queue.prepare(module, dispatch) for dispatch in plan.dispatches]

    def _module(self, options: str) -> Any:
        if options not in self._modules:
            kernels = [variant.kernel for variant in self.artifact.manifest.variants]
            self._modules[options] = self._queue.build(self.artifact.binary, options, kernels)
        return self._modules[options]


def load(path: str | os.PathLike[str], device: str | Device = "auto") -> Program:
    """The artifact saved at `path`, on `device` or on the best device that runs its target."""
    artifact = Artifact.load(path)
    if isinstance(device, str):
        device = find_device(device, artifact.manifest.target if device == "auto" else None)
    return Program(artifact, device)
