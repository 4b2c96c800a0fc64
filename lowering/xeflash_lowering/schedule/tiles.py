"""The sizes of a kernel's tiles, and how its loops run."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

Choices: TypeAlias = dict[str, Iterable[int]]  # the values that tuning may give to some fields


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Users' tuning results hold the names of the fields that can be tuned, so those must stay.

    Attributes:
        rows, columns: The tile that a worker holds, or a work-group if it is `staged`.
        keys: Points of the long axis in one step, where one contraction feeds another.
        depth: The longest other reduction that is done in one step.
        chunk: Points of a longer one in each step.
        multiple: What a reduction's tile is padded to.
        stretch: After so many steps a sum starts afresh. See `passes.tiling.stretches`.
        one_loop: The stretches end in a branch of one loop, and are not loops of their own.
        speculates: A softmax gets a steady loop that does not rescale. See `kernel_passes.steady`.
        trims: The target leaves out what is hidden at the ends of a step. See `ir.kernel.Span`.
        surveys: A mask that heads share is searched once for each tile's first and last key.
        separates: Sums that share their scores get a kernel each, to keep their tiles tall.
        reload: Tiles that a loop does not change are loaded in each step, to spare registers.
        staged: The right operands go through local memory.
        subgroups: How many share the rows of a staged tile.
        transposed: Tile the nest's columns as rows, and its rows as columns.
        joins_rows: The heads of a group share each tile. See `passes.tiling.join_rows`.
        peels_rows: The rows past the last multiple of this get a kernel of their own.
        multiplies_bytes: A sum of products of 8-bit integers is a contraction, and not a loop.
        turned: On a GPU, the rows lie along the lanes, and not the columns.
    """

    rows: int
    columns: int
    keys: int
    depth: int
    chunk: int
    multiple: int
    stretch: int | None = None
    one_loop: bool = False
    speculates: bool = False
    trims: bool = False
    surveys: bool = False
    separates: bool = False
    reload: bool = False
    staged: bool = False
    subgroups: int = 1
    transposed: bool = False
    multiplies_bytes: bool = False
    turned: bool = False
    joins_rows: bool = False
    peels_rows: int = 0


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def even_tile(extent: int, most: int, multiple: int) -> int:
    """The smallest tile that covers `extent` in as few pieces as one of `most` does."""
    pieces = max(1, -(-extent // most))
    return max(multiple, round_up(-(-extent // pieces), multiple))


def power_of_two(extent: int, most: int) -> int:
    """The power of two that covers `extent`, up to `most`. DPAS takes 1, 2, 4 or 8 rows."""
    return min(most, 1 << max(extent - 1, 0).bit_length())


def power_of_two_within(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def worth_trying(sizes: Iterable[int], extent: int) -> list[int]:
    """The sizes that `extent` would fill more than half of."""
    return [size for size in sizes if size < 2 * extent]


def even_tiles(extent: int, limits: Iterable[int], multiple: int) -> list[int]:
    return [even_tile(extent, round_up(most, multiple), multiple) for most in limits]
