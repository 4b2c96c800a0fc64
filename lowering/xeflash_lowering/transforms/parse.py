"""Reads a list of transformations, such as `tile-softmax{sizes=2,3 forall},decompose-softmax`."""

import re
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from typing import Any

from ..errors import CompileError
from .base import Transform
from .fold_reshapes import FoldReshapes
from .split_reduction import SplitReduction
from .stages import DecomposeSoftmax, SoftmaxMatmulFusion, Vectorize
from .tile import Tile, TileAndFuse, TileSoftmax

TRANSFORMS: dict[str, type[Transform]] = {
    each.name: each
    for each in (
        DecomposeSoftmax,
        TileSoftmax,
        Tile,
        TileAndFuse,
        FoldReshapes,
        SplitReduction,
        SoftmaxMatmulFusion,
        Vectorize,
    )
}

_ITEM = re.compile(r"\s*([\w-]+)\s*(?:\{([^{}]*)\})?\s*(?:,(?!\s*$)|$)")
_READERS: dict[object, tuple[str, Callable[[str], object]]] = {
    bool: ("true or false", {"": True, "true": True, "false": False}.__getitem__),
    int: ("a whole number", int),
    tuple[int, ...]: ("whole numbers with commas between", lambda x: (*map(int, x.split(",")),)),
}


def parse_passes(text: str) -> list[Transform]:
    transforms: list[Transform] = []
    position = 0
    while position < len(text) or not transforms:
        item = _ITEM.match(text, position)
        if item is None:
            note = "write NAME or NAME{option=value flag}, with commas between"
            raise CompileError(f"expected a transformation at '{text[position:]}'", note=note)
        transforms.append(_build(item[1], (item[2] or "").split()))
        position = item.end()
    return transforms


def _build(name: str, words: list[str]) -> Transform:
    if name not in TRANSFORMS:
        note = f"choose from {', '.join(TRANSFORMS)}"
        raise CompileError(f"unknown transformation '{name}'", note=note)
    kind: Any = TRANSFORMS[name]
    known: dict[str, Field[Any]] = {
        field.name.replace("_", "-"): field for field in fields(kind) if field.type in _READERS
    }
    options: dict[str, object] = {}
    for word in words:
        option, _, value = word.partition("=")
        if option not in known:
            note = f"its options are {', '.join(known)}" if known else "it takes none"
            raise CompileError(f"{name} has no option '{option}'", note=note)
        expected, read = _READERS[known[option].type]
        try:
            options[known[option].name] = read(value)
        except (KeyError, ValueError):
            raise CompileError(f"{name}: {option} must be {expected}, not '{value}'") from None
    for option, field in known.items():
        if field.default is MISSING and field.name not in options:
            raise CompileError(f"{name} needs the option {option}")
    transform: Transform = kind(**options)
    return transform
