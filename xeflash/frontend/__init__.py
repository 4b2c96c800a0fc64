"""Attention on arrays. It only builds the structured IR, which the compiler takes like any other.

api        the three public functions
arrays     the caller's kinds of array
lengths    checks of the integers that address memory
tracing    `score_mod` and `mask_mod`, from Python to a list of steps
describe   checks of shapes and options, which end in a `spec.Spec`
graph      the IR for a spec
launch     the path that every call takes, and what it remembers
"""
