"""Expressions that say how near a plan is to keeping a rule, or to raising a count of districts.

A count changes only when a district crosses its line, so a search that saw the count alone would
wander. These give it a slope to climb.
"""

from manymaps.sampler.core.program import Op
from manymaps.scoring.expressions.tree import (
    CONSTANT,
    LARGEST,
    TOTAL,
    Expression,
    Kind,
    Operand,
    apply,
    constant,
    is_false,
)

LEAST_SHORTFALL, UNKNOWN_SHORTFALL = 1e-12, 1e6


def credit(count: Expression, rising: bool) -> Expression | None:
    """From 0 to below 1: how near the next district is to raising a count, or to lowering it.

    None if the expression is not a count of districts.
    """
    if count.op in (Op.RINT, Op.COALESCE):
        return credit(count.operands[0], rising)
    if count.op == Op.IF and count.operands[2].op == CONSTANT:  # as `sum` is written
        return credit(count.operands[1], rising)
    if count.op == TOTAL and (condition := _counted(count.operands[0])):
        each = _nearness(condition, rising)
        return apply(LARGEST, apply(Op.IF, apply(Op.LESS, each, 1), each, 0))
    if count.op in (Op.ADD, Op.SUBTRACT):
        first, second = count.operands
        parts = credit(first, rising), credit(second, rising == (count.op == Op.ADD))
        return apply(Op.GREATEST, *parts) if all(parts) else parts[0] or parts[1]
    if count.op == (Op.LEAST if rising else Op.GREATEST):  # a count with a cap
        own, cap = sorted(count.operands, key=lambda each: each.op == CONSTANT)
        if cap.op == CONSTANT and (near := credit(own, rising)):
            return apply(Op.IF, apply(Op.EQUAL, count, cap), 0, near)
    return None


def _counted(term: Expression) -> Expression | None:
    """The condition, if a total of this term counts the districts of which one is true."""
    if term.kind == Kind.TRUTH:
        return term
    if term.op == Op.IF and term.operands[1:] == (constant(1), constant(0)):
        return term.operands[0]
    return _counted(term.operands[0]) if term.op in (Op.RINT, Op.COALESCE) else None


def _nearness(condition: Expression, wanted: bool) -> Expression:
    """From 0 to 1: how near a district is to making a condition `wanted`. It is 1 if it does."""
    if condition.op in (Op.LESS, Op.AT_MOST):
        goal, value = condition.operands if wanted else condition.operands[::-1]
        is_ratio = apply(Op.AND, apply(Op.AT_MOST, 0, value), apply(Op.LESS, 0, goal))
        by_gap = apply(Op.DIVIDE, 1, apply(Op.ADD, 2, apply(Op.SUBTRACT, goal, value)))
        short = apply(Op.IF, is_ratio, apply(Op.DIVIDE, value, goal), by_gap)
        return apply(Op.COALESCE, apply(Op.IF, apply(Op.AT_MOST, goal, value), 1, short), 0)
    if condition.op in (Op.AND, Op.OR):
        needs_both = (condition.op == Op.AND) == wanted
        parts = (_nearness(each, wanted) for each in condition.operands)
        return apply(Op.MULTIPLY if needs_both else Op.GREATEST, *parts)
    inner = condition.operands[0] if condition.operands else condition
    if condition.op == Op.COALESCE:
        return _nearness(inner, wanted)
    if inner.kind == Kind.TRUTH and condition is is_false(inner):
        return _nearness(inner, not wanted)
    return apply(Op.IF, apply(Op.EQUAL, condition, wanted), 1, 0)


def shortfall(rule: Expression) -> Expression:
    """How far a plan is from keeping a rule, as a share of the rule's bound; 0 if it keeps it."""
    distance: Operand = 1
    if rule.op in (Op.AND, Op.OR):
        distance = apply(Op.ADD if rule.op == Op.AND else Op.LEAST, *map(shortfall, rule.operands))
    elif rule.op in (Op.LESS, Op.AT_MOST, Op.EQUAL):
        lesser, greater = rule.operands
        gap = apply(Op.ABS, apply(Op.SUBTRACT, lesser, greater))
        if rule.op == Op.LESS and max(lesser.kind, greater.kind) != Kind.NUMBER:
            gap = apply(Op.ADD, gap, 1)
        if rule.op != Op.EQUAL and (near := credit(greater, True) or credit(lesser, False)):
            gap = apply(Op.SUBTRACT, gap, near)
        bounds = [abs(each.value) for each in rule.operands if each.op == CONSTANT and each.value]
        distance = apply(Op.DIVIDE, gap, bounds[0] if bounds else 1)
    known = apply(Op.COALESCE, distance, UNKNOWN_SHORTFALL)
    return apply(Op.IF, rule, 0, apply(Op.GREATEST, known, LEAST_SHORTFALL))
