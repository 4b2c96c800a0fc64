"""How a broken rule is reported."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from xeflash_runtime.artifact import Error
from xeflash_runtime.simulator.values import Array


class UndefinedBehaviour(Error):
    """A kernel did something whose outcome the specifications leave open."""


class Fault(Exception):
    """A broken rule. Code that knows the kernel and instruction makes it `UndefinedBehaviour`."""

    def __init__(self, rule: str, lane: int | None = None) -> None:
        super().__init__(rule)
        self.lane = lane


class Unsupported(Exception):
    """SPIR-V that may be valid, but that the simulator does not run."""


def forbid(broken: Array, lanes: Array, rule: str, *details: Array) -> None:
    """Blame the first lane where `broken` holds. Its `details` fill the `{}` in `rule`."""
    if broken.any():
        broken, *arrays = np.broadcast_arrays(broken, lanes, *details)
        first = int(broken.argmax())
        lane, *numbers = (int(array.flat[first]) for array in arrays)
        raise Fault(rule.format(*numbers) if numbers else rule, lane)


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Turn whatever goes wrong with a module into an `Error` that starts with `place`."""
    try:
        yield
    except Fault as fault:
        raise UndefinedBehaviour(f"{place}: {fault}") from None
    except Unsupported as feature:
        raise Error(f"{place}: the simulator does not support {feature}") from None
    except MemoryError as cause:
        raise Error(f"{place}: the simulator is out of memory. {cause}".strip()) from None
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as cause:
        raise Error(f"{place}: malformed SPIR-V ({cause!r}); check it with spirv-val") from cause
