"""The tile sizes that the GPU targets have in common."""

from .nest import Nest
from .tiles import Choices, Schedule, even_tile, even_tiles, power_of_two, worth_trying


def plain_schedule(nest: Nest, lanes: int, lean: bool) -> Schedule:
    """For a kernel with no contraction. A `lean` one leaves more registers for addresses."""
    step = 4 * lanes
    columns = even_tile(nest.size(nest.columns), step, lanes)
    # An elementwise kernel does so little that working out a worker's place would dominate.
    most = 2 if lean else 4 if nest.long_axis else 8 if columns > step // 2 else 16
    rows = power_of_two(nest.size(nest.rows), most)
    return Schedule(rows=rows, columns=columns, keys=step, depth=step, chunk=step, multiple=lanes)


def staged_choices(nest: Nest, default: Schedule) -> Choices:
    """The default's tile is the largest that registers and local memory hold."""
    most = default.rows // default.subgroups
    columns = even_tiles(nest.size(nest.columns), (32, 64, 128), default.multiple)
    return {
        "rows": [default.subgroups * rows for rows in (1, 2, 4, 8) if rows < most],
        "keys": worth_trying((16, 32), nest.size(nest.long_axis)),
        "chunk": (16, 32),
        "columns": [each for each in columns if each < default.columns],
    }
