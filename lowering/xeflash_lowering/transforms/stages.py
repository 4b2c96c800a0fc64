"""Transformations that are passes of the pipeline."""

from dataclasses import dataclass

from ..ir.program import Function
from ..passes.decompose_softmax import decompose_softmax
from .base import Transform


@dataclass(frozen=True)
class DecomposeSoftmax(Transform):
    name = "decompose-softmax"

    def __call__(self, function: Function) -> Function:
        return decompose_softmax(function)
