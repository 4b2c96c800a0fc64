"""Runs the PTX that `sm80` ships in NumPy, after NVIDIA's PTX manual, where there is no such GPU.

It knows only the instructions that LLVM emits for xeflash. It raises on an access out of bounds or
misaligned, on a race in shared memory, on a copy that is read before it was waited for, and on a
warp or a block that does not reach a collective instruction together.
"""

import dataclasses
import functools

from xeflash_runtime.devices import simulated

from .execution import Launch
from .parsing import parse


class Module:
    def __init__(self, binary):
        self.kernels = parse(binary.decode())

    def launch(self, name, groups, group_size, arguments):
        (count,), (size,) = groups, group_size
        step = max(1, 2048 // size)
        for first in range(0, count, step):
            Launch(self.kernels[name], range(count)[first : first + step], size, arguments).run()


class Queue(simulated.SimulatedQueue):
    def build(self, binary, options, kernels):
        return Module(binary)


@functools.cache
def device():
    return dataclasses.replace(
        simulated.device("sm80"), spec="ptx", name="PTX emulator", open=functools.cache(Queue)
    )
