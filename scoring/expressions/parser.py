"""Turns DuckDB's syntax tree into an `Expression`, and refuses whatever is outside the subset."""

import math
from collections.abc import Callable
from typing import Protocol

from manymaps.errors import InputError, suggestion
from manymaps.sampler.core.program import Op
from manymaps.scoring.expressions.syntax import Node, fault_at
from manymaps.scoring.expressions.tree import (
    LARGEST,
    TOTAL,
    Expression,
    Kind,
    Level,
    apply,
    constant,
    count_if,
    fold,
    is_false,
    negative,
    smallest,
)

WHOLE_TYPES = {"int", "integer", "bigint", "smallint", "tinyint", "int4", "int8"}
Build = Callable[..., Expression]


def _operation(op: Op) -> Build:
    return lambda *operands: apply(op, *operands)


def _nullif(value: Expression, other: Expression) -> Expression:
    return apply(Op.IF, apply(Op.EQUAL, value, other), None, value)


def _round_to(value: Expression, digits: Expression) -> Expression:
    scale = apply(Op.POWER, 10, digits)
    return apply(Op.DIVIDE, apply(Op.ROUND, apply(Op.MULTIPLY, value, scale)), scale)


def _count(value: Expression) -> Expression:
    return count_if(is_false(apply(Op.IS_NULL, value)))


def _known_total(value: Expression) -> Expression:
    if value.kind == Kind.TRUTH:
        return count_if(value)
    return apply(TOTAL, apply(Op.COALESCE, value, 0))


def _sum(value: Expression) -> Expression:
    return apply(Op.IF, apply(Op.LESS, 0, _count(value)), _known_total(value), None)


# By name and number of arguments.
FUNCTIONS: dict[tuple[str, int], Build] = {
    **{
        (name, 2): _operation(op)
        for op, names in {
            Op.ADD: "+",
            Op.SUBTRACT: "-",
            Op.MULTIPLY: "*",
            Op.DIVIDE: "/",
            Op.MODULO: "% mod",
            Op.POWER: "^ ** pow power",
        }.items()
        for name in names.split()
    },
    **{
        (op.name.lower(), 1): _operation(op)
        for op in (
            Op.ABS,
            Op.SQRT,
            Op.FLOOR,
            Op.ROUND,
            Op.SIGN,
            Op.LN,
            Op.LOG10,
            Op.LOG2,
            Op.EXP,
            Op.ATAN,
        )
    },
    ("+", 1): lambda value: value,
    ("-", 1): negative,
    ("log", 1): _operation(Op.LOG10),
    ("ceil", 1): lambda value: negative(apply(Op.FLOOR, negative(value))),
    ("round", 2): _round_to,
    ("nullif", 2): _nullif,
    ("pi", 0): lambda: constant(math.pi),
}
FUNCTIONS["ceiling", 1] = FUNCTIONS["ceil", 1]
OF_ANY_NUMBER = {"greatest": Op.GREATEST, "least": Op.LEAST}
# As in SQL, these leave out the districts where their argument is NULL.
AGGREGATES: dict[str, Build] = {
    "sum": _sum,
    "avg": lambda value: apply(Op.DIVIDE, _known_total(value), _count(value)),
    "min": smallest,
    "max": lambda value: apply(LARGEST, value),
    "count": _count,
    "count_if": count_if,
}
COMPARISONS: dict[str, Build] = {
    "COMPARE_LESSTHAN": _operation(Op.LESS),
    "COMPARE_LESSTHANOREQUALTO": _operation(Op.AT_MOST),
    "COMPARE_GREATERTHAN": lambda a, b: apply(Op.LESS, b, a),
    "COMPARE_GREATERTHANOREQUALTO": lambda a, b: apply(Op.AT_MOST, b, a),
    "COMPARE_EQUAL": _operation(Op.EQUAL),
    "COMPARE_NOTEQUAL": lambda a, b: is_false(apply(Op.EQUAL, a, b)),
}


class Names(Protocol):
    """What the names in an expression stand for. Each method raises an `InputError` if it cannot say."""

    def column(self, path: list[str], level: Level) -> Expression:
        """The value of a column, whose name may have an election before it."""

    def holds(self, units: list[str]) -> Expression:
        """How many of some units a district holds."""


class Parser:
    """Reads one expression. `text` is what the syntax tree came from, for pointing at a fault."""

    def __init__(self, text: str, names: Names) -> None:
        self._text, self._names = text, names

    def read(self, node: Node, level: Level) -> Expression:
        """The expression for a node, which has a value for each district or one for the plan."""
        kind = node["type"]
        if kind == "VALUE_CONSTANT":
            return self._constant(node)
        if kind in ("COLUMN_REF", "VALUE_PARAMETER"):
            path = node.get("column_names") or [node["identifier"]]
            return self._named(node, lambda: self._names.column(path, level))
        if kind == "FUNCTION":
            return self._function(node, level)
        if kind == "CASE_EXPR":
            result = self.read(node["else_expr"], level)
            for check in reversed(node["case_checks"]):
                condition = self.condition(check["when_expr"], level)
                result = apply(Op.IF, condition, self.read(check["then_expr"], level), result)
            return result
        if kind == "OPERATOR_CAST":
            return self._cast(node, self.read(node["child"], level))
        if kind == "OPERATOR_COALESCE":
            return fold(Op.COALESCE, [self.read(each, level) for each in node["children"]])
        return self._test(node, level)

    def condition(self, node: Node, level: Level) -> Expression:
        """The expression for a node that must be true or false."""
        found = self.read(node, level)
        if found.kind != Kind.TRUTH:
            raise self._fault(node, "this must be true or false.", "Compare it, as with > 0.5.")
        return found

    def _test(self, node: Node, level: Level) -> Expression:
        kind, children = node["type"], node.get("children", [])
        if kind in COMPARISONS:
            return COMPARISONS[kind](
                self.read(node["left"], level), self.read(node["right"], level)
            )
        if kind == "COMPARE_BETWEEN":
            low, value, high = (self.read(node[key], level) for key in ("lower", "input", "upper"))
            return apply(Op.AND, apply(Op.AT_MOST, low, value), apply(Op.AT_MOST, value, high))
        if kind in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
            op = Op.AND if kind == "CONJUNCTION_AND" else Op.OR
            return fold(op, [self.condition(each, level) for each in children])
        if kind == "OPERATOR_NOT":
            return is_false(self.condition(children[0], level))
        if kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            is_null = apply(Op.IS_NULL, self.read(children[0], level))
            return is_null if kind == "OPERATOR_IS_NULL" else is_false(is_null)
        if kind == "COMPARE_IN":
            value, *choices = (self.read(each, level) for each in children)
            return fold(Op.OR, [apply(Op.EQUAL, value, each) for each in choices])
        what = {"SUBQUERY": "a subquery", "WINDOW": "a window"}.get(node["class"], "this")
        raise self._fault(node, f"{what} is not among the SQL that an expression may use.")

    def _constant(self, node: Node) -> Expression:
        kind, text = node["literal"]["kind"], node["literal"].get("text", "")
        if kind in ("NULL_LITERAL", "BOOLEAN"):
            return constant(None if kind == "NULL_LITERAL" else text == "true")
        if kind not in ("INTEGER", "NUMERIC"):
            fix = "For a column whose name is not a plain word, use double quotes."
            raise self._fault(node, "an expression holds numbers, and not text.", fix)
        if not math.isfinite(float(text)):
            raise self._fault(node, "this number is too large.")
        return constant(int(text) if kind == "INTEGER" else float(text))

    def _cast(self, node: Node, value: Expression) -> Expression:
        name = node["type_expr"].get("type_name", "").lower()
        if name in WHOLE_TYPES:
            return apply(Op.RINT, value)
        if name in ("double", "float8"):
            return apply(Op.DIVIDE, value, 1)
        raise self._fault(node, "a value can be cast only to INTEGER or DOUBLE.")

    def _function(self, node: Node, level: Level) -> Expression:
        name, arguments = node["function_name"].lower(), node.get("arguments", [])
        given = [each["expression"] for each in arguments]
        if node.get("schema", "main") != "main":  # DuckDB reads x.f(y) as f(x, y)
            raise self._fault(node, f"write {name}(x), and not x.{name}().")
        is_aggregate = name in (*AGGREGATES, "count_star")
        extras = node["distinct"] or "orders" in node["order_bys"] or node["export_state"]
        if (
            extras
            or any("name" in each for each in arguments)
            or ("filter" in node and not is_aggregate)
        ):
            raise self._fault(node, f"{name} takes plain arguments only.")
        if is_aggregate:
            return self._aggregate(node, name, given, level)
        if name == "holds":
            return self._holds(node, given, level)
        if name == "if" and len(given) == 3:
            branches = (self.read(each, level) for each in given[1:])
            return apply(Op.IF, self.condition(given[0], level), *branches)
        if name in OF_ANY_NUMBER and given:
            return fold(OF_ANY_NUMBER[name], [self.read(each, level) for each in given])
        if (name, len(given)) in FUNCTIONS:
            operands = [self.read(each, level) for each in given]
            if name == "round" and len(operands) == 2 and operands[1].kind == Kind.NUMBER:
                raise self._fault(node, "round takes a whole number of digits.")
            return FUNCTIONS[name, len(given)](*operands)
        known = [*(each for each, _ in FUNCTIONS), *OF_ANY_NUMBER, *AGGREGATES, "if", "holds"]
        if name in known:
            raise self._fault(node, f"{name} does not take {len(given)} arguments.")
        hint = suggestion(name, filter(str.isidentifier, known))
        raise self._fault(node, f"an expression cannot call {name}.", hint)

    def _aggregate(self, node: Node, name: str, given: list[Node], level: Level) -> Expression:
        if level == Level.DISTRICT:
            raise self._fault(
                node, f"{name} ranges over all districts, and here one district is meant."
            )
        if name == "count_star":
            name, value = "count_if", constant(True)
        elif len(given) == 1:
            value = (self.condition if name == "count_if" else self.read)(given[0], Level.DISTRICT)
        else:
            hint = "For the larger or smaller of two values, use greatest or least."
            raise self._fault(node, f"{name} takes one argument.", hint)
        if "filter" in node:
            kept = self.condition(node["filter"], Level.DISTRICT)
            counts_all = name == "count_if" and value is constant(True)
            value = kept if counts_all else apply(Op.IF, kept, value, None)
        return AGGREGATES[name](value)

    def _holds(self, node: Node, given: list[Node], level: Level) -> Expression:
        literals = [each.get("literal", {}) for each in given]
        if not given or any(each.get("kind") != "STRING" for each in literals):
            raise self._fault(node, "holds takes unit ids in single quotes, as in holds('A', 'B').")
        if level == Level.PLAN:
            raise self._fault(node, "holds speaks of one district.", "Put it inside sum or max.")
        return self._named(
            node, lambda: self._names.holds([each.get("text", "") for each in literals])
        )

    def _named(self, node: Node, find: Callable[[], Expression]) -> Expression:
        try:
            return find()
        except InputError as error:
            raise self._fault(node, *str(error).split("\n  ", 1)) from None

    def _fault(self, node: Node, fault: str, fix: str = "") -> InputError:
        return fault_at(self._text, node, fault, fix)
