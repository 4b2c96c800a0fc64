"""Intel GPUs."""

from .staged_target import XE_HPG, XE_LP
from .target import XE2, XE_HPC

__all__ = ["XE2", "XE_HPC", "XE_HPG", "XE_LP"]
