"""Tabulate what Intel's offline compiler makes of attention, over dtypes, sizes, variants and GPUs.

    python bench/xe_code.py --dtype f16 --head-size 64,128 --variant dense,causal --gpu bmg,pvc

It needs ocloc and no GPU. The exit status is 1 if any kernel spills, uses private memory or stack
calls, or lacks DPAS on a GPU that has it.
"""

import itertools
import json
import sys
from argparse import ArgumentParser, Namespace
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial

from xeflash.bench.machine import cores
from xeflash.bench.workloads import DTYPES
from xeflash.cli.attention import Variant
from xeflash.cli.options import names, positive
from xeflash.cli.output import write
from xeflash.cli.progress import progress_bar
from xeflash.cli.table import table
from xeflash.report import GPUS, KernelReport, inspect, ocloc
from xeflash_lowering.pipeline import Compilation
from xeflash_lowering.targets.registry import find_target
from xeflash_runtime.artifact import Artifact, Error

HEAD_SIZES = (32, 40, 64, 72, 80, 96, 128, 192, 256)
VARIANTS = {
    "dense": Variant(),
    "causal": Variant(causal=True),
    "window": Variant(causal=True, window="left"),
    "biased": Variant(bias=True),
    "paged": Variant(paged=64, causal=True),
    "decode": Variant(decode=True, group=4),
}


@dataclass(frozen=True)
class Cell:
    others_per_dpas: float | None
    faults: list[str]
    error: str = ""

    def __str__(self) -> str:
        figure = [] if self.others_per_dpas is None else [str(self.others_per_dpas)]
        return " ".join([*figure, *(f"[{fault}]" for fault in self.faults)]) or "clean"


def main() -> int:
    options = _options()
    rows = list(itertools.product(options.dtype, options.head_size, options.variant))
    variants = [replace(VARIANTS[name], dtype=x, head_size=size) for x, size, name in rows]
    version = ocloc.version()
    cells = []
    with progress_bar() as progress, ProcessPoolExecutor(options.jobs) as pool:
        for row in pool.map(partial(_row, gpus=options.gpu), variants):
            cells.append(dict(zip(options.gpu, row, strict=True)))
            progress(len(cells), len(rows), "")

    lines = [[*map(str, row), *map(str, x.values())] for row, x in zip(rows, cells, strict=True)]
    faulty = sum(bool(cell.faults) for row in cells for cell in row.values())
    print(f"Other instructions per DPAS in the steady loop, by static analysis; ocloc {version}\n")
    print(table([["dtype", "head", "variant", *options.gpu], *lines]))
    print(f"\n{faulty} of {len(rows) * len(options.gpu)} builds have a fault")
    for error in dict.fromkeys(cell.error for row in cells for cell in row.values() if cell.error):
        print(error, file=sys.stderr)
    if options.json:
        records = [
            {"dtype": dtype, "head_size": size, "variant": name, "gpu": gpu, **asdict(cell)}
            for (dtype, size, name), row in zip(rows, cells, strict=True)
            for gpu, cell in row.items()
        ]
        write(options.json, json.dumps({"ocloc": version, "builds": records}, indent=1) + "\n")
    return 1 if faulty else 0


def _options() -> Namespace:
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--dtype", type=names(DTYPES), default=["f16", "bf16"])
    add("--head-size", type=lambda text: [*map(positive, text.split(","))], default=HEAD_SIZES)
    add("--variant", type=names(VARIANTS), default=list(VARIANTS), help=", ".join(VARIANTS))
    add("--gpu", type=names(GPUS), default=list(GPUS), help=", ".join(GPUS))
    add("--jobs", type=positive, default=cores())
    add("--json", metavar="FILE")
    return parser.parse_args()


def _row(variant: Variant, gpus: list[str]) -> list[Cell]:
    return [_cell(variant, gpu) for gpu in gpus]


def _cell(variant: Variant, gpu: str) -> Cell:
    try:
        kernels = inspect(_artifact(variant, GPUS[gpu].target), gpu)
    except Error as error:
        return Cell(None, ["does not build"], f"{gpu}: {error}")
    faults = [fault for kernel in kernels for fault in _faults(kernel)]
    if GPUS[gpu].design.dpas_cycles and not kernels[0].dpas:
        faults.append("no DPAS")
    return Cell(kernels[0].others_per_dpas, faults)


@lru_cache(1)
def _artifact(variant: Variant, target: str) -> Artifact:
    return Compilation(variant.function(target), find_target(target)).artifact


def _faults(kernel: KernelReport) -> list[str]:
    found = {
        f"spills {kernel.spill_bytes}": kernel.spill_bytes,
        f"private {kernel.private_bytes}": kernel.private_bytes,
        "stack calls": kernel.stack_calls,
    }
    return ["fallback " * kernel.fallback + fault for fault, present in found.items() if present]


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Error as error:
        sys.exit(f"error: {error}")
