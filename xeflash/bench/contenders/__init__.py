"""xeflash and its peers. A contender's module is imported only in its own process."""

PEERS = {
    "torch": "pytorch.PyTorch",
    "onnxruntime": "onnx_runtime.OnnxRuntime",
    "openvino": "open_vino.contender.OpenVino",
}
INTERFACES = {
    "attention": "ours.Attention",
    "mlir": "ours.Mlir",
    "torch": "adapter.Adapter",
}
