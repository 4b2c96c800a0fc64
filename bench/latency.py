"""Time what a user waits for besides the arithmetic: a tiny call, a first call, a new process.

python bench/latency.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from xeflash.cli.table import table

RUNS = 5
EXAMPLE = Path(__file__).parent.parent / "examples" / "attention.mlir"
FIRST = """
import time, numpy as np, xeflash
q = np.ones((1, 2, 16, 64), np.float32)
start = time.perf_counter()
xeflash.attention(q, q, q)
print(time.perf_counter() - start)
"""
WARM = f"""{FIRST}
import timeit
print(sorted(timeit.repeat(lambda: xeflash.attention(q, q, q), number=1000, repeat=9))[4] / 1000)
"""


def run(cache: str, *arguments: str) -> tuple[float, list[float]]:
    """The seconds that a Python process takes, and the numbers that it prints."""
    environment = os.environ | {"XEFLASH_CACHE_DIR": cache}
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
    return time.perf_counter() - start, [float(x) for x in printed.split() if x[0].isdigit()]


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        compile_command = ["-m", "xeflash", "compile", str(EXAMPLE), "-o", f"{cache}/a.spv"]
        return {
            "first call, empty cache": run(cache, "-c", FIRST)[1][0],
            "new process to first result, warm cache": run(cache, "-c", FIRST)[0],
            "warm call, 2 heads of 16 x 16 x 64": run(cache, "-c", WARM)[1][1],
            "xeflash compile --target xe2, whole process": run(cache, *compile_command)[0],
        }


if __name__ == "__main__":
    runs = [measure() for _ in range(RUNS)]
    rows = [[name, f"{statistics.median(x[name] for x in runs) * 1e3:.4g}"] for name in runs[0]]
    print(table([["median of five", "ms"], *rows]))
