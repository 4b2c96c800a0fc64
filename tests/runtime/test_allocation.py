import numpy as np

from xeflash_runtime import allocation
from xeflash_runtime.allocation import aligned_bytes
from xeflash_runtime.layout import address

LARGE = 2**20 + 5


def test_an_address_is_what_numpy_reports():
    array = np.zeros((4, 4))[::-1, 1:]
    assert address(array) == array.ctypes.data


def test_memory_is_used_again_only_after_its_last_view_is_gone():
    first = aligned_bytes(LARGE)
    start, views = address(first), [first[5:].reshape(2, -1).T, memoryview(first)]
    del first
    others = []
    while views:
        others.append(aligned_bytes(LARGE))
        assert address(others[-1]) != start
        views.pop()
    assert address(aligned_bytes(LARGE)) == start and start % 64 == 0


def test_spare_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(allocation, "MAX_SPARE_BYTES", 4 * LARGE)
    arrays = [aligned_bytes(LARGE) for _ in range(9)]
    del arrays
    assert 0 < sum(block.size for block in allocation._spare.values()) <= 4 * LARGE
