"""Attention on arrays. It only builds the structured IR, which the compiler takes like any other.

api        the public functions, with `training`, `caches` and `survey`
calls      their arguments, as named arrays and options
arrays     the caller's kinds of array, with `tensors` for PyTorch's
lengths    checks of the integers that address memory, with `blocks` and `pieces`
tracing    `score_mod` and `mask_mod`, from Python to a list of steps
describe   checks of shapes and `options`, which end in a `spec.Spec`
classes    the typical sizes that a call's schedule is chosen for
placement  the device that a call runs on
graph      the IR for a spec
launch     the path that every call takes, and what it remembers
operators  the same functions as PyTorch's operators, for autograd and compilers
"""
