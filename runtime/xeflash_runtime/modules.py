"""Builds an artifact on one queue: from its binary if the driver can, or else from its OpenCL C."""

import dataclasses
from typing import Any, NamedTuple

from xeflash_runtime.artifact import Artifact, Error
from xeflash_runtime.devices import Device
from xeflash_runtime.devices.queue import Queue, Refused
from xeflash_runtime.plan import Dispatch


class Module(NamedTuple):
    built: Any
    lanes_per_item: int = 1

    def fit(self, dispatch: Dispatch) -> Dispatch:
        first, *rest = dispatch.group_size
        return dataclasses.replace(dispatch, group_size=(first // self.lanes_per_item, *rest))


class Modules:
    """The device must have reported the artifact's extensions: see `Device.require`."""

    def __init__(self, artifact: Artifact, device: Device, queue: Queue) -> None:
        self._artifact, self._device, self._queue = artifact, device, queue
        self._built: dict[str, Module] = {}

    def build(self, options: str) -> Module:
        if options not in self._built:
            self._built[options] = self._build(options)
        return self._built[options]

    def _build(self, options: str) -> Module:
        manifest, device = self._artifact.manifest, self._device
        if not device.needs_source:
            kernels = [variant.kernel for variant in manifest.variants]
            try:
                return Module(self._queue.build(self._artifact.binary, options, kernels))
            except Refused:
                if manifest.source is None or not device.traits.takes_source:
                    raise
        if manifest.source is None:
            raise Error(
                f"{device} needs OpenCL C, which this artifact does not carry\n"
                "note: those that `xeflash compile` writes do"
            )
        built = self._queue.build_source(manifest.source.text, options)
        return Module(built, manifest.source.lanes_per_item)
