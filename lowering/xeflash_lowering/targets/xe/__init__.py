"""Intel GPUs with DPAS at subgroup size 16 and 2D block IO."""

from .target import XE2, XE_HPC

__all__ = ["XE2", "XE_HPC"]
