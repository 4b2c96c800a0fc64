"""The transformations of `xeflash opt`. Each takes a function to an equivalent one."""

from .base import Transform, optimize
from .fold_reshapes import FoldReshapes
from .parse import TRANSFORMS, parse_passes
from .split_reduction import SplitReduction
from .stages import DecomposeSoftmax, SoftmaxMatmulFusion, Vectorize
from .tile import Tile, TileAndFuse, TileSoftmax

__all__ = [
    "TRANSFORMS",
    "DecomposeSoftmax",
    "FoldReshapes",
    "SoftmaxMatmulFusion",
    "SplitReduction",
    "Tile",
    "TileAndFuse",
    "TileSoftmax",
    "Transform",
    "Vectorize",
    "optimize",
    "parse_passes",
]
