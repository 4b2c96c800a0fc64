"""CPUs: each worker is a thread, and the lanes are those of its vector registers."""

from .target import CPU

__all__ = ["CPU"]
