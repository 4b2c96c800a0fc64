"""Compare a compiled program's outputs with the interpreter's."""

from collections.abc import Sequence

from xeflash_lowering.interpreter import interpret
from xeflash_lowering.ir.program import Function
from xeflash_runtime.dtypes import HostArray
from xeflash_runtime.errors import Error

from ..bench.accuracy import Agreement, compare, relative_error

_ROUNDING_MARGIN = 4


def check(
    function: Function, inputs: Sequence[HostArray], outputs: Sequence[HostArray]
) -> list[Agreement]:
    """The reference is float64, except where the program's own types keep it from that."""
    if len(outputs) != len(function.outputs):
        raise Error(f"@{function.name} has {len(function.outputs)} outputs, not {len(outputs)}")
    exact = interpret(function, inputs, wide=True)
    agreements = [
        compare(actual, expected, str(tensor.dtype))
        for actual, expected, tensor in zip(outputs, exact, function.outputs, strict=True)
    ]
    if all(agreement.holds for agreement in agreements):
        return agreements
    as_written = interpret(function, inputs)
    return list(map(_allow_rounding, agreements, outputs, exact, as_written))


def _allow_rounding(
    agreement: Agreement, actual: HostArray, exact: HostArray, as_written: HostArray
) -> Agreement:
    if agreement.holds:
        return agreement
    own_error = relative_error(as_written, exact)
    if own_error >= 1:  # An overflow, say: float64 computes another function.
        return Agreement(relative_error(actual, as_written), agreement.tolerance)
    return Agreement(agreement.error, max(agreement.tolerance, _ROUNDING_MARGIN * own_error))
