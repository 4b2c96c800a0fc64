"""Time f32 attention on one thread and on all of them, in turns.

python bench/threads.py
"""

from functools import partial

import numpy as np
from timing import medians

import xeflash
from xeflash.cli.table import table
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.host import get_num_threads, set_num_threads

SHAPES = [(8, 1024, 64), (8, 2048, 128), (16, 4096, 64)]


def attend(threads: int, arrays: HostArray) -> None:
    set_num_threads(threads)
    xeflash.attention(arrays[0], arrays[1], arrays[2], device="host")


def main() -> None:
    most = get_num_threads()
    rows = [["heads, tokens, head size", "GFLOP/s on 1 thread", f"on {most}", "ratio"]]
    for heads, tokens, size in SHAPES:
        arrays = np.random.default_rng(0).standard_normal((3, 1, heads, tokens, size), np.float32)
        found = medians({n: partial(attend, n, arrays) for n in (1, most)}, rounds=10)
        one, every = (4 * heads * tokens**2 * size / found[n] / 1e9 for n in (1, most))
        rows.append(
            [f"{heads}, {tokens}, {size}", f"{one:.0f}", f"{every:.0f}", f"{every / one:.1f}"]
        )
    print(table(rows))


if __name__ == "__main__":
    main()
