"""Options and value types that several commands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Collection
from typing import Any


def add_func(parser: ArgumentParser) -> None:
    parser.add_argument("--func", metavar="NAME", help="which function, if the file has several")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="one that `xeflash devices` lists (default: auto)"
    )
    parser.add_argument("--target", help="overrides the target that follows from the device")


def add_size(parser_or_group: Any) -> None:
    parser_or_group.add_argument(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="argN.sizeM=SIZE",
        help="a dynamic dimension of the random inputs; may be repeated",
    )


def natural(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def positive(text: str) -> int:
    if natural(text) == 0:
        raise ArgumentTypeError("expected at least 1")
    return int(text)


def _size(text: str) -> tuple[str, int]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected something like arg0.size2=1000, not {text!r}")
    return name, natural(value)


def duration(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")


def names(choices: Collection[str] | None = None) -> Callable[[str], list[str]]:
    """The type of a list with commas between its names."""

    def parse(text: str) -> list[str]:
        given = list(dict.fromkeys(text.split(",")))
        for name in given:
            if choices is not None and name not in choices:
                raise ArgumentTypeError(f"unknown {name!r}; choose from {', '.join(choices)}")
        return given

    return parse
