"""NVIDIA GPUs, on which the schedule of the Xe targets can be run and timed."""

from .target import SM80

__all__ = ["SM80"]
