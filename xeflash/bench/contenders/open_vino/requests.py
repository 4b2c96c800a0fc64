"""Inference requests on NumPy arrays, which they read in place."""

from collections.abc import Sequence
from typing import Any

import openvino

from xeflash_runtime.dtypes import HostArray

_TYPES = {
    "float32": openvino.Type.f32,
    "float16": openvino.Type.f16,
    "bfloat16": openvino.Type.bf16,
    "int32": openvino.Type.i32,
}


class Request:
    def __init__(self, model: Any, arrays: Sequence[HostArray]) -> None:
        self._arrays, self.native = arrays, model.create_infer_request()
        for index, array in enumerate(arrays):
            self.native.set_input_tensor(index, tensor(array))

    def __call__(self) -> Any:
        return self.native.infer(share_outputs=True)[0]


def element_type(array: HostArray) -> Any:
    return _TYPES[array.dtype.name]


def tensor(array: HostArray) -> Any:
    bits = array.view(f"i{array.itemsize}")
    return openvino.Tensor(bits, openvino.Shape(array.shape), element_type(array))
