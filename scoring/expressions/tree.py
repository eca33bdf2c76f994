"""`Expression`, the parsed form of a formula, and the functions that build one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from manymaps.sampler.core.program import Op

TOTAL, LARGEST = "total", "largest"  # the two aggregates, of which the others are made
CONSTANT, INPUT = "constant", "input"
GIVE_TRUTH = {Op.LESS, Op.AT_MOST, Op.EQUAL, Op.AND, Op.OR, Op.IS_NULL}
GIVE_WHOLE = {Op.RINT, Op.FLOOR, Op.ROUND, Op.SIGN}
KEEP_WHOLE = {Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.ABS, Op.MODULO, TOTAL}
PICK_ONE = {Op.IF, Op.COALESCE, Op.GREATEST, Op.LEAST, LARGEST}


class Level(IntEnum):
    """What an expression has one value for."""

    ANY, DISTRICT, PLAN = range(3)


class Kind(IntEnum):
    """What an expression's values are known to be, from the most that can be known to the least."""

    TRUTH, WHOLE, NUMBER = range(3)


class Input(NamedTuple):
    """A measure that an expression reads, such as a tally or the count of split counties."""

    source: str
    name: Any


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """One node of a formula. Equal formulas are the same object, so shared parts are computed once."""

    op: Op | str
    operands: tuple["Expression", ...]
    value: Any  # of a constant, where None is NULL; or an `Input`
    level: Level
    kind: Kind
    height: int


Operand = Expression | float | None
_known: WeakValueDictionary[tuple[Any, ...], Expression] = WeakValueDictionary()


def _node(
    op: Op | str, operands: tuple[Expression, ...], value: Any, level: Level, kind: Kind
) -> Expression:
    height = max((each.height + 1 for each in operands), default=0)
    node = Expression(op, operands, value, level, kind, height)
    return _known.setdefault((op, operands, value, level, kind), node)


def constant(value: float | None) -> Expression:
    """A number, a truth value, or for None, NULL."""
    kind = {bool: Kind.TRUTH, type(None): Kind.TRUTH, int: Kind.WHOLE}.get(type(value), Kind.NUMBER)
    return _node(CONSTANT, (), None if value is None else float(value), Level.ANY, kind)


def measured(source: Input, level: Level, kind: Kind = Kind.NUMBER) -> Expression:
    """An expression that is just one input."""
    return _node(INPUT, (), source, level, kind)


def apply(op: Op | str, *given: Operand) -> Expression:
    """An operation or an aggregate of operands. Plain numbers stand for constants."""
    operands = tuple(each if isinstance(each, Expression) else constant(each) for each in given)
    level = Level.PLAN if op in (TOTAL, LARGEST) else max(each.level for each in operands)
    kind = max(each.kind for each in (operands[1:] if op == Op.IF else operands))
    if op in GIVE_TRUTH:
        kind = Kind.TRUTH
    elif op in GIVE_WHOLE:
        kind = Kind.WHOLE
    elif op in KEEP_WHOLE:
        kind = max(kind, Kind.WHOLE)
    elif op not in PICK_ONE:
        kind = Kind.NUMBER
    return _node(op, operands, None, level, kind)


def fold(op: Op, operands: Sequence[Expression]) -> Expression:
    """An operation of two operands, applied to many as a balanced tree."""
    if len(operands) == 1:
        return operands[0]
    half = (len(operands) + 1) // 2
    return apply(op, fold(op, operands[:half]), fold(op, operands[half:]))


def negative(operand: Expression) -> Expression:
    """Minus the operand."""
    return apply(Op.SUBTRACT, 0, operand)


def is_false(operand: Expression) -> Expression:
    """SQL's NOT."""
    return apply(Op.EQUAL, operand, 0)


def count_if(condition: Expression) -> Expression:
    """How many districts a condition is true of."""
    return apply(TOTAL, apply(Op.IF, condition, 1, 0))


def smallest(operand: Expression) -> Expression:
    """The least value over the districts, leaving out NULLs."""
    return negative(apply(LARGEST, negative(operand)))


def in_order(
    roots: Iterable[Expression], descend: Callable[[Expression], bool] = lambda _: True
) -> list[Expression]:
    """Each distinct node at or below the roots, after its operands. `descend` can stop at a node."""
    found = dict.fromkeys(roots)
    waiting = list(found)
    while waiting:
        node = waiting.pop()
        new = [each for each in node.operands if each not in found] if descend(node) else []
        found |= dict.fromkeys(new)
        waiting += new
    return sorted(found, key=lambda node: node.height)


def inputs_of(roots: Iterable[Expression]) -> list[Input]:
    """The inputs that some expressions read."""
    return list(dict.fromkeys(node.value for node in in_order(roots) if node.op == INPUT))


def is_aggregate(node: Expression) -> bool:
    """Whether the node turns a value for each district into one for the plan."""
    return node.op in (TOTAL, LARGEST)


def by_level(
    plan_roots: Sequence[Expression], district_roots: Sequence[Expression] = ()
) -> tuple[list[Expression], list[Expression]]:
    """The nodes that are computed for each district, and then those computed for the plan."""
    of_plan = in_order(plan_roots, lambda node: not is_aggregate(node))
    terms = [node.operands[0] for node in of_plan if is_aggregate(node)]
    return in_order([*district_roots, *terms]), of_plan
