"""The shapes that are measured, and the work that each one holds."""

import random
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.errors import Error

DTYPES = ("f32", "bf16", "f16")
GPU_BATCH_FACTOR = 16
_MOST_DECODE_QUERIES = 4


@dataclass(frozen=True)
class Workload:
    """
    Attributes:
        causal: The last query lines up with the last key.
        window: How many keys before its own a causal query sees.
        padded: A boolean mask hides up to half of each batch entry's keys, from the end.
    """

    name: str
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_size: int
    causal: bool = False
    window: int | None = None
    padded: bool = False

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads

    @property
    def decodes(self) -> bool:
        return self.queries <= _MOST_DECODE_QUERIES

    @property
    def query_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.heads, self.queries, self.head_size

    @property
    def key_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.kv_heads, self.keys, self.head_size

    @property
    def lengths(self) -> HostArray:
        """The keys of each batch entry that are not padding."""
        shortest = -(-self.keys // 2) if self.padded else self.keys
        return np.linspace(shortest, self.keys, self.batch).astype(np.int64)

    @property
    def padding(self) -> HostArray:
        """True for the keys to keep, by (batch, 1, 1, key)."""
        return np.arange(self.keys) < self.lengths[:, None, None, None]

    @property
    def options(self) -> dict[str, Any]:
        """For `xeflash.attention`."""
        return {
            "causal": self.causal,
            "window": None if self.window is None else (self.window, 0),
            "mask": self.padding if self.padded else None,
        }

    def spans(self) -> tuple[HostArray, HostArray]:
        """The first key that a query sees and the one after its last, by batch entry and query."""
        diagonal = np.arange(self.queries)[None] + self.keys - self.queries
        stop = self.lengths[:, None]
        if self.causal:
            stop = np.minimum(stop, diagonal + 1)
        start = 0 * stop if self.window is None else np.maximum(diagonal - self.window, 0)
        return start, stop

    def visible(self, rows: HostArray | slice = np.s_[:]) -> HostArray:
        """A boolean mask of the smallest shape that broadcasts to these rows of the scores."""
        start, stop = (x[:, rows] if self.causal else x for x in self.spans())
        keys = np.arange(self.keys)
        mask: HostArray = (start[:, None, :, None] <= keys) & (keys < stop[:, None, :, None])
        return mask if self.padded else mask[:1]

    @property
    def flops(self) -> int:
        start, stop = self.spans()
        pairs = np.broadcast_to(stop - start, (self.batch, self.queries)).sum()
        return 4 * self.head_size * self.heads * int(pairs)

    @property
    def kv_elements(self) -> int:
        """Those of K and V that some query sees."""
        start, stop = self.spans()
        seen = (stop.max(1) - start.min(1)).sum()
        return 2 * self.head_size * self.kv_heads * int(seen)

    def __str__(self) -> str:
        mask = "" if not self.causal else " causal" if self.window is None else f" w{self.window}"
        return (
            f"{self.batch}x{self.heads}/{self.kv_heads} {self.queries}x{self.keys} "
            f"d{self.head_size}{mask}{' padded' * self.padded}"
        )


STANDARD = (
    Workload("dense-64", 1, 8, 8, 1024, 1024, 64),
    Workload("dense-128", 1, 8, 8, 2048, 2048, 128),
    Workload("gpt2-prefill", 1, 12, 12, 1024, 1024, 64, causal=True),
    Workload("llama-prefill", 1, 16, 4, 2048, 2048, 128, causal=True),
    Workload("window", 1, 8, 2, 4096, 4096, 64, causal=True, window=512),
    Workload("bert", 8, 12, 12, 128, 128, 64, padded=True),
    Workload("vit", 4, 16, 16, 257, 257, 80),
    Workload("cross", 2, 8, 8, 4096, 77, 40),
    Workload("llama-decode", 1, 32, 8, 1, 8192, 128),
    Workload("gpt2-decode", 1, 12, 12, 1, 1024, 64),
)
_NEAR_HEAD_SIZES = {
    40: (32, 40, 48, 80),
    64: (48, 64, 64, 80),
    80: (64, 72, 88),
    128: (96, 128, 160),
}


def held_out(seed: int) -> list[Workload]:
    """Another shape of each standard kind, with about as much work."""
    draw = random.Random(seed)

    def near(size: int) -> int:
        return max(1, round(size * draw.uniform(0.6, 1.3)))

    def other(kind: Workload) -> Workload:
        kv_heads, keys = near(kind.kv_heads), near(kind.keys)
        queries = keys if kind.queries == kind.keys else near(kind.queries)
        return replace(
            kind,
            batch=near(kind.batch),
            heads=kv_heads * (draw.choice((2, 3, 4, 6, 7, 8)) if kind.group > 1 else 1),
            kv_heads=kv_heads,
            queries=queries,
            keys=keys,
            head_size=draw.choice(_NEAR_HEAD_SIZES[kind.head_size]),
            window=kind.window and near(kind.window),
        )

    return [other(kind) for kind in STANDARD]


def parse_shape(text: str, name: str = "custom") -> Workload:
    """From text such as `heads=8,kv-heads=2,queries=512,causal`."""
    known = [field.name.replace("_", "-") for field in fields(Workload)[1:]]
    given: dict[str, Any] = {}
    for item in text.split(","):
        option, _, value = item.partition("=")
        if option not in known:
            raise Error(f"a shape has no {option!r}; it has {', '.join(known)}")
        if option in ("causal", "padded"):
            if value:
                raise Error(f"{option} takes no value: write it alone, or leave it out")
        elif not value.isdecimal() or int(value) < (option != "window"):
            raise Error(f"{option} needs a positive whole number, as in {option}=64")
        given[option.replace("-", "_")] = int(value) if value else True
    given = {"batch": 1, "heads": 8, "queries": 1024, "head_size": 64} | given
    implied = {"kv_heads": given["heads"], "keys": given["queries"], "causal": "window" in given}
    workload = Workload(name, **implied | given)
    if workload.heads % workload.kv_heads:
        raise Error(f"{text}: heads must be a multiple of kv-heads")
    start, stop = workload.spans()
    if (stop <= start).any():
        raise Error(f"{text}: some queries see no key, and the peers disagree on what those give")
    return workload
