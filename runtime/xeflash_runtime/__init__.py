"""Artifacts, devices and launches. Knows no compiler.

Nothing is imported here, so that a compiler can use `xeflash_runtime.artifact` without loading
NumPy or a driver. `Program` and `load` are in `program`, and `find_device` is in `devices`.
"""
