"""A workload's random inputs in one dtype, and the float64 result that they must give."""

import time
from dataclasses import dataclass
from typing import Self

import numpy as np

from xeflash_runtime.allocation import aligned_copy
from xeflash_runtime.dtypes import HostArray

from ..check.accuracy import Agreement, compare
from ..check.reference import reference
from ..check.workload import Workload, draw_inputs

_CHECKED_ROWS = 48
_MOST_COPIES = 4096


@dataclass(frozen=True)
class Problem:
    """
    Attributes:
        copies: How many copies of K and V the calls rotate through.
        rows: The queries, the same in every head, for which `expected` holds the result.
    """

    workload: Workload
    dtype: str
    q: HostArray
    k: HostArray
    v: HostArray
    copies: int
    rows: HostArray
    expected: HostArray

    @classmethod
    def draw(cls, workload: Workload, dtype: str, rotated_bytes: int = 0) -> Self:
        """A decode's copies of K and V total `rotated_bytes`, so that no cache holds them."""
        q, k, v = draw_inputs(workload, dtype)
        read = workload.kv_elements * k.itemsize
        copies = -(-rotated_bytes // read) if workload.decodes else 1
        rows = np.random.default_rng(0).permutation(workload.queries)[:_CHECKED_ROWS]
        rows = np.unique([0, *rows, workload.queries - 1])
        expected = reference(q[:, :, rows], k, v, workload.visible(rows))
        return cls(workload, dtype, q, k, v, min(max(copies, 1), _MOST_COPIES), rows, expected)

    def judge(self, result: HostArray) -> Agreement:
        result = result.reshape(self.workload.query_shape).astype(np.float32)
        if not np.isfinite(result).all():
            return compare(np.full_like(self.expected, np.nan), self.expected, self.dtype)
        return compare(result[:, :, self.rows], self.expected, self.dtype)

    def rotation(self, array: HostArray) -> list[HostArray]:
        return [placed(array) for _ in range(self.copies)]


class _Placer:
    """Makes contiguous, aligned copies, so that every contender gets memory of the same kind.

    `seconds` totals the time that this has taken, which is no part of a contender's first call.
    """

    seconds = 0.0

    def __call__(self, array: HostArray) -> HostArray:
        start = time.perf_counter()
        copy = aligned_copy(array)
        self.seconds += time.perf_counter() - start
        return copy


placed = _Placer()
