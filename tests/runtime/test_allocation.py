import numpy as np

from xeflash_runtime.allocation import aligned_bytes
from xeflash_runtime.layout import address
from xeflash_runtime.spares import Spares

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


def test_spare_memory_is_bounded_and_fits():
    spares = Spares(limit=40)
    for block in ([n] for n in range(9)):
        spares.add(block, 10)
    assert spares.take(11) is None and spares.take(4) is None
    assert [spares.take(5) for _ in range(5)] == [*(([n], 10) for n in (8, 7, 6, 5)), None]
