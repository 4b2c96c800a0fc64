"""xeflash in PyTorch. Importing this also registers the back end "xeflash" of `torch.compile`, and
"xe_attention" with Transformers."""

from importlib.util import find_spec

from xeflash_runtime.artifact import Error

if find_spec("torch") is None:
    raise Error("xeflash.torch needs PyTorch: pip install '.[torch]' in xeflash's clone")

from . import backend, huggingface, switch
from .calling import set_device
from .flash import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from .flex import flex_attention
from .ring import ring_attention
from .sdpa import scaled_dot_product_attention
from .switch import Calls, enable

backend.register()
switch.register()
if find_spec("transformers") is not None:
    huggingface.register()

__all__ = [
    "Calls",
    "enable",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "flex_attention",
    "ring_attention",
    "scaled_dot_product_attention",
    "set_device",
]
