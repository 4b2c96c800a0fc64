"""`torch.compile(model, backend="xeflash")`: fuse the attention that a model writes out itself.

    weights = softmax(tanh(q @ k.mT / 50) * 50 + mask, -1);  out = weights @ v
becomes
    out = attention(q, k, v, score_mod=<all that lies between the product and the softmax>)

No pattern names a variant. What lies between is read into a scalar expression of the score and its
indices, which the compiler differentiates and fuses like any other. PyTorch runs the rest of the
graph eagerly, so no C++ compiler is needed.

nodes      what the nodes of Dynamo's graph are
layouts    views that only rearrange the batch and the heads
products   matrix products, however they are spelt
weights    from the product with V down to each softmax
scores     from a softmax down to the product of Q and K
fusing     the checks, and the rewrite
"""

from collections.abc import Callable
from typing import Any

from torch import fx
from torch._dynamo.backends import registry

NAME = "xeflash"


def backend(module: fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    from .fusing import fuse_attention

    fuse_attention(module.graph)
    module.recompile()
    return module.forward  # type: ignore[no-any-return]


def register() -> None:
    # If PyTorch has found the package's entry point, it registers the back end by itself.
    if NAME not in registry._BACKENDS:
        registry.register_backend(backend, NAME)
