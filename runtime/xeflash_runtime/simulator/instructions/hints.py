"""Instructions that only tell the driver's compiler something. Promises are checked."""

from xeflash_runtime.simulator.batch import Batch
from xeflash_runtime.simulator.errors import Fault
from xeflash_runtime.simulator.operation import Builder, Operation, Site, no_effect
from xeflash_runtime.simulator.values import Array


def _unreachable(site: Site) -> Operation:
    def run(batch: Batch) -> None:
        raise Fault("code marked unreachable was reached", int(batch.mask.lanes[0]))

    return Operation(run, ())


def _assume(site: Site) -> Operation:
    def run(batch: Batch, condition: Array) -> None:
        batch.forbid(~condition, "an assumption is false")

    return Operation(run, site.operands)


BUILDERS: dict[str, Builder] = {
    "OpUnreachable": _unreachable,
    "OpAssumeTrueKHR": _assume,
    **dict.fromkeys(("OpNop", "OpLine", "OpNoLine", "OpLoopMerge", "OpSelectionMerge"), no_effect),
    **dict.fromkeys(("OpLifetimeStart", "OpLifetimeStop", "OpMemoryBarrier"), no_effect),
}
