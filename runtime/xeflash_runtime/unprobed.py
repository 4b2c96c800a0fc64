"""An artifact built for a device, whether or not the device has passed its first-use probes.

Only the probes themselves, and tests, may use this directly. Everything else uses `Program`.
"""

import dataclasses
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from xeflash_runtime.arguments import (
    Argument,
    are_addressable,
    as_arrays,
    require_writable,
    write_back,
)
from xeflash_runtime.artifact import ALIGNMENT, Artifact, Error
from xeflash_runtime.call import Call
from xeflash_runtime.devices import Device
from xeflash_runtime.devices.queue import Queue
from xeflash_runtime.executor import Executor
from xeflash_runtime.layout import ADDRESSES
from xeflash_runtime.plan import Dispatch, check_types
from xeflash_runtime.planner import Planner
from xeflash_runtime.recent import Recent
from xeflash_runtime.resident import DeviceArray
from xeflash_runtime.route import Route

# None, an array or a tuple of arrays, of whichever library the arguments came from.
Results: TypeAlias = Any

_WIDEST_ELEMENT = 8
_type_and_rank = operator.attrgetter("dtype", "ndim")
_type_and_layout = operator.attrgetter("dtype", "shape", "strides")


class UnprobedProgram:
    def __init__(self, artifact: Artifact, device: Device) -> None:
        manifest = artifact.manifest
        device.require(manifest.target, manifest.extensions)
        self.artifact = artifact
        self.device = device
        self._planner = Planner(manifest)
        self._executor = Executor(artifact, self._planner, device, device.open())
        # Another library's arrays are used on that library's queue.
        self._executors: dict[Queue, Executor] = {self._executor.queue: self._executor}
        self._routes: Recent[Route] = Recent()
        self._calls: Recent[Call] = Recent()
        self._written = [n for n, each in enumerate(manifest.arguments) if each.access != "read"]
        self._written_results = tuple(
            dataclasses.replace(result, access="write") for result in manifest.results
        )
        memory = self._executor.memory
        self._position = memory.position if memory.copies else None
        # With a larger modulus, the same shapes would be planned again wherever the arrays lay.
        is_aligned = self._planner.uses_alignment and not memory.copies
        self._modulus = ALIGNMENT if is_aligned else _WIDEST_ELEMENT

    @property
    def form(self) -> str:
        """What the driver built: "binary", or "source" for the OpenCL C."""
        return self._executor.modules.build().form

    def __call__(self, *arrays: Any) -> Results:
        """None, an array or a tuple of arrays, by the number of results."""
        return self._call(arrays, None, profile=False)[0]

    def bind(self, *arrays: Any) -> Callable[..., Results]:
        """The program for arrays with the dtypes, shapes and strides of these, and no others."""
        declared = self.artifact.manifest.arguments
        self.plan(*arrays)
        expected, call = list(map(_described, arrays)), self.trusting()

        def bound(*others: Any) -> Results:
            found = list(map(_described, others))
            if found == expected and None not in found:
                # Written arguments may overlap the others in any call.
                return self(*others) if self._written else call(others)
            # This explains a wrong count, or a value that is no array.
            converted = as_arrays(declared, others)
            for argument, array, was, now in zip(declared, converted, expected, found, strict=True):
                if was not in (None, now or _type_and_layout(array)):
                    raise Error(
                        f"{argument.name} has the dtype, shape and strides "
                        f"{_type_and_layout(array)}, but the program was bound to {was}"
                    )
            return self(*others)

        return bound

    def trusting(self, alike: Recent[Any] | None = None) -> Callable[[Sequence[Any]], Results]:
        """The program for a caller that has already sorted its calls by their arrays' layouts.

        It takes one sequence of `ndarray`s or `DeviceArray`s: the arguments, and perhaps arrays for
        the results, as in `into`. They have the same dtypes, shapes and strides in every call, and
        no written one overlaps another. That is not checked.

        Args:
            alike: A cache of routes, at first empty. Callers whose arrays have the same dtypes
                and ranks may share one.
        """
        if self._planner.integers:
            return self.checking
        return partial(self._trusted, Recent(), Recent() if alike is None else alike)

    def _trusted(
        self, calls: Recent[Call], routes: Recent[Route], arrays: Sequence[Any]
    ) -> Results:
        places = self._places(arrays)
        call = calls.get(places)
        for number in self._written:
            require_writable(self.artifact.manifest.arguments[number].name, arrays[number])
        if call is None:
            if not are_addressable(arrays):
                return self.checking(arrays)  # which makes the copies that are needed
            route = routes.get(places) or routes.add(places, self._route_for(arrays))
            call = calls.add(places, Call(route, arrays, ()))
        results = call.run(arrays)[0]
        return results[0] if len(results) == 1 else tuple(results) or None

    def checking(self, arrays: Sequence[Any]) -> Results:
        """What `trusting` gives, but with every check."""
        count = len(self.artifact.manifest.arguments)
        return self._call(arrays[:count], arrays[count:] or None, profile=False)[0]

    def into(self, results: Sequence[object], *arrays: object) -> None:
        """Call the program with the caller's memory for its results."""
        self._call(arrays, results, profile=False)

    def profile(self, *arrays: object) -> tuple[Results, float | None]:
        """The results, and the seconds spent in kernels by the device's clock, if it has one."""
        return self._call(arrays, None, profile=True)

    def plan(self, *arrays: object) -> tuple[Dispatch, ...]:
        """The kernels that a call with these arguments would run, in order."""
        converted = as_arrays(self.artifact.manifest.arguments, arrays)
        return self._call_for(converted).plan.dispatches

    def _call(
        self, values: Sequence[object], given: Sequence[object] | None, profile: bool
    ) -> tuple[Results, float | None]:
        manifest = self.artifact.manifest
        declared, count = manifest.arguments, len(manifest.arguments)
        if given is not None and len(values) == count:
            if len(given) != len(manifest.results):
                raise Error(f"the program has {len(manifest.results)} results, not {len(given)}")
            declared += self._written_results
            values = (*values, *given)
        arrays = as_arrays(declared, values)
        results, seconds = self._call_for(arrays).run(arrays, profile)
        if self._written or given:
            write_back(declared, values, arrays)
        return results[0] if len(results) == 1 else tuple(results) or None, seconds

    def _call_for(self, arrays: Sequence[Argument]) -> Call:
        """`arrays` are the arguments, and then the results if the caller gives those."""
        integers = [self._integer(arrays, number) for number in self._planner.integers]
        key = *map(_type_and_layout, arrays), *self._places(arrays), *integers
        call = self._calls.get(key)
        return call or self._calls.add(key, Call(self._route_for(arrays), arrays, integers))

    def _route_for(self, arrays: Sequence[Any]) -> Route:
        key = *map(_type_and_rank, arrays), *map(getattr, arrays, repeat("queue"), repeat(None))
        route = self._routes.get(key)
        return route or self._routes.add(key, Route(self._executor_for(arrays), arrays))

    def _integer(self, arguments: Sequence[Argument], number: int) -> int:
        """The value of an argument that sizes depend on. A resident one is waited for."""
        check_types([self.artifact.manifest.arguments[number]], [arguments[number]])
        array = np.asarray(arguments[number])
        return int(array.view(f"i{array.itemsize}"))

    def _places(self, arrays: Sequence[Any]) -> tuple[Hashable, ...]:
        """All that a `Call` depends on besides the arrays' dtypes, shapes and strides."""
        places: list[Hashable] = []
        for array in arrays:  # a comprehension would cost a call
            if type(array) is DeviceArray:
                places.append(array.place)
            else:
                places.append(ADDRESSES[id(array) >> 3] % self._modulus)
                if self._position:
                    places.append(self._position(array))
        return tuple(places)

    def _executor_for(self, arrays: Sequence[Argument]) -> Executor:
        """That of the first resident array's queue."""
        first = None
        for number, array in enumerate(arrays):
            if isinstance(array, DeviceArray):
                own, name = array.storage.queue, self.artifact.manifest.arrays[number].name
                if own.hardware != self._executor.queue.hardware:
                    raise Error(f"{name} is on {array.device}, but the program is on {self.device}")
                first = first or own
                if own.context != first.context:
                    raise Error(f"{name} is in another SYCL context than earlier arrays")
        if first is None:
            return self._executor
        if first not in self._executors:
            self._executors[first] = Executor(self.artifact, self._planner, self.device, first)
        return self._executors[first]


def _described(value: Any) -> tuple[object, ...] | None:
    """An array's dtype, shape and strides, or None for a value that must be converted first."""
    return _type_and_layout(value) if type(value) in (np.ndarray, DeviceArray) else None
