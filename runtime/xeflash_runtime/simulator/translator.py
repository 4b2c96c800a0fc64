"""Prepares a kernel to run: an operation for each instruction, and a lifetime for each value."""

from collections import defaultdict
from functools import partial

from xeflash_runtime.simulator import control_flow
from xeflash_runtime.simulator.control_flow import Place
from xeflash_runtime.simulator.declarations import Declarations, Decoration, Definition
from xeflash_runtime.simulator.decoder import Instruction, literal_integer, literal_string
from xeflash_runtime.simulator.errors import Unsupported, blaming
from xeflash_runtime.simulator.executor import RETURN, Block, Edge, Function, Step, call
from xeflash_runtime.simulator.instructions import BUILDERS
from xeflash_runtime.simulator.operation import Operation, Site

_LEAVING = ("OpReturn", "OpReturnValue", "OpUnreachable")


class Translation:
    """A kernel and the functions it calls. `variables` are those that they name."""

    def __init__(self, module: Declarations, name: str) -> None:
        self._module, self._name, self._kernel = module, name, module.kernels[name]
        self._functions: dict[int, Function | None] = {}
        self.variables: set[int] = set()
        with blaming(f"kernel {name}"):
            self.entry = self._function(self._kernel.function)

    def _function(self, number: int) -> Function:
        if number not in self._functions:
            definition = self._module.functions[number]
            if not definition.blocks:
                linkage = self._module.decorations[number][Decoration.LINKAGE]
                raise Unsupported(f"the imported function {literal_string(linkage)}")
            self._functions[number] = None
            self._functions[number] = self._translate(definition)
        function = self._functions[number]
        if function is None:
            raise Unsupported("recursion")
        return function

    def _translate(self, definition: Definition) -> Function:
        entry = next(iter(definition.blocks))
        cases = {label: self._cases(body[-1]) for label, body in definition.blocks.items()}
        successors = {label: [target for _, target in each] for label, each in cases.items()}
        places = control_flow.place_blocks(entry, successors)
        phis = {
            label: [each for each in body if each.name == "OpPhi"]
            for label, body in definition.blocks.items()
        }
        blocks = {}
        for label in sorted(places, key=places.__getitem__):
            *body, terminator = definition.blocks[label]
            block = blocks[label] = Block(phis=[phi.result for phi in phis[label]])
            if terminator.name == "OpUnreachable":
                body.append(terminator)
            block.steps = [self._step(each) for each in body if each.name != "OpPhi"]
            if terminator.name in _LEAVING:
                block.edges.append(Edge(None, 0, RETURN, terminator.operands))
            elif len(cases[label]) > 1:
                block.selector = terminator.operands[0]
            for case, target in cases[label]:
                place = control_flow.waiting_place(places[label], places[target])
                arguments = [_incoming(phi, label) for phi in phis[target]]
                block.edges.append(Edge(case, target, place, arguments))
        outliving, read = _plan_lifetimes(blocks, places)
        self.variables |= read & self._module.variables.keys()
        return Function(definition.parameters, entry, blocks, outliving)

    def _cases(self, terminator: Instruction) -> list[tuple[int | None, int]]:
        """Each value of the selector with its target, and last the default."""
        operands = terminator.operands
        if terminator.name in _LEAVING:
            return []
        if terminator.name == "OpBranch":
            return [(None, operands[0])]
        if terminator.name == "OpBranchConditional":
            return [(True, operands[1]), (None, operands[2])]
        if terminator.name != "OpSwitch":
            raise ValueError(f"a block ends with {terminator}")
        words = -(-self._module.type_of[operands[0]].size // 4)
        cases = [
            (literal_integer(operands[start : start + words]), operands[start + words])
            for start in range(2, len(operands), words + 1)
        ]
        return [*cases, (None, operands[1])]

    def _step(self, instruction: Instruction) -> Step:
        name, _, result, operands, _ = instruction
        with blaming(f"kernel {self._name}, {instruction}"):
            if name == "OpFunctionCall":
                operation = Operation(partial(call, self._function(operands[0])), operands[1:])
            elif name in BUILDERS:
                site = Site(self._module, self._kernel.subgroup_size, result, operands)
                operation = BUILDERS[name](site)
            else:
                raise Unsupported("this instruction")
        return Step(instruction, *operation)


def _incoming(phi: Instruction, source: int) -> int:
    return dict(zip(phi.operands[1::2], phi.operands[::2], strict=True))[source]


def _plan_lifetimes(
    blocks: dict[int, Block], places: dict[int, Place]
) -> tuple[set[int], set[int]]:
    """Free values after their last use. Return those read after their loop, and all those read.

    `blocks` are in the order of their places. A long kernel would otherwise hold gigabytes.
    """
    defined: dict[int, Place] = {}
    uses: dict[int, list[tuple[Place, Step | Block]]] = defaultdict(list)
    for label, block in blocks.items():
        place = places[label]
        defined |= dict.fromkeys(block.phis, place)
        for step in block.steps:
            if step.instruction.name != "OpVariable":
                defined[step.instruction.result] = place
            for value in step.reads:
                uses[value].append((place, step))
        for value in {block.selector}.union(*(edge.arguments for edge in block.edges)) - {0}:
            uses[value].append((place, block))
    outliving = set()
    for value in defined.keys() & uses.keys():
        last_place, last_user = uses[value][-1]
        if control_flow.leaves_loop(defined[value], last_place):
            outliving.add(value)
        elif not control_flow.leaves_loop(last_place, defined[value]):
            last_user.frees.append(value)
    return outliving, set(uses)
