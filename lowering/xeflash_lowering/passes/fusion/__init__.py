"""Gather a program's operations into kernels, by inlining."""

from .fuse import fuse

__all__ = ["fuse"]
