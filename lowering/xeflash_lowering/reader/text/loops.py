"""The custom syntax of loops, which name the arguments of their region before it starts."""

from collections.abc import Callable

from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from ...ir.dtypes import INDEX
from .parser import Parameter, Parser
from .syntax import DYNAMIC, Node, Type, Value

FORALL_BOUNDS = ("staticLowerBound", "staticUpperBound", "staticStep")


def mixed_list(parser: Parser, delimiter: Parser.Delimiter) -> tuple[list[Value], list[int]]:
    values = []

    def item() -> int:
        if parser.kind is not Kind.PERCENT_IDENT:
            return parser.parse_integer(allow_boolean=False)
        values.append(parser.operand())
        return DYNAMIC

    return values, parser.parse_list(delimiter, item)


def _carried(parser: Parser, keyword: str) -> tuple[list[Parameter], list[Value]]:
    def assignment() -> tuple[str, Value]:
        name = parser.name()
        parser.parse_characters("=")
        return name, parser.operand()

    if not parser.accept(keyword):
        return [], []
    pairs = parser.parse_list(parser.Delimiter.PAREN, assignment)
    inits = [init for _, init in pairs]
    parser.parse_characters("->")
    start = parser.pos
    parser.match_types(inits, parser.types(), start)
    return [(name, init.type) for name, init in pairs], inits


def _for(parser: Parser, node: Node) -> list[Type]:
    counter = parser.name()
    for keyword in ("=", "to", "step"):
        parser.parse_characters(keyword)
        node.operands.append(parser.operand())
    carried, inits = _carried(parser, "iter_args")
    start = parser.pos
    counter_type = parser.type() if parser.accept(":") else Type(INDEX)
    parser.match_types(node.operands, [counter_type] * 3, start)
    node.operands += inits
    node.regions.append(parser.region([(counter, counter_type), *carried]))
    node.attributes |= parser.dictionary()
    return [init.type for init in inits]


def _forall(parser: Parser, node: Node) -> list[Type]:
    parentheses = parser.Delimiter.PAREN
    counters = parser.parse_list(parentheses, parser.name)
    bounds: list[tuple[list[Value], list[int]]] = []
    if parser.accept("in"):
        count = len(counters)
        bounds += [([], [0] * count), mixed_list(parser, parentheses), ([], [1] * count)]
    else:
        for keyword in ("=", "to", "step"):
            parser.parse_characters(keyword)
            bounds.append(mixed_list(parser, parentheses))
    carried, inits = _carried(parser, "shared_outs")
    groups = [*(values for values, _ in bounds), inits]
    node.operands = [value for group in groups for value in group]
    node.regions.append(parser.region([*((name, Type(INDEX)) for name in counters), *carried]))
    node.attributes |= parser.dictionary()
    node.attributes |= zip(FORALL_BOUNDS, (constants for _, constants in bounds), strict=True)
    node.attributes["operandSegmentSizes"] = list(map(len, groups))
    return [init.type for init in inits]


LOOPS: dict[str, Callable[[Parser, Node], list[Type]]] = {
    "scf.for": _for,
    "scf.forall": _forall,
    "scf.parallel": _forall,
}
