"""Evaluates expressions for stored plans, in SQL that is written from their trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from manymaps.sampler.core.program import Op
from manymaps.scoring.engine import nullable, run_sql
from manymaps.scoring.expressions.tree import (
    CONSTANT,
    INPUT,
    TOTAL,
    Expression,
    Input,
    Kind,
    by_level,
    is_aggregate,
)
from manymaps.scoring.plan_rows import PlanRows


def _finite(formula: str) -> str:
    return f"CASE WHEN isfinite({formula}) THEN {formula} END"


# Every value is a DOUBLE, and true and false are 1 and 0.
SQL: dict[Op | str, str] = {
    Op.ADD: _finite("{0} + {1}"),
    Op.SUBTRACT: _finite("{0} - {1}"),
    Op.MULTIPLY: _finite("{0} * {1}"),
    Op.DIVIDE: _finite("{0} / nullif({1}, 0)"),
    Op.LESS: "{0} < {1}",
    Op.AT_MOST: "{0} <= {1}",
    Op.EQUAL: "{0} = {1}",
    Op.AND: "{0} = 1 AND {1} = 1",
    Op.OR: "{0} = 1 OR {1} = 1",
    Op.IS_NULL: "{0} IS NULL",
    Op.IF: "CASE WHEN {0} = 1 THEN {1} ELSE {2} END",
    Op.COALESCE: "coalesce({0}, {1})",
    Op.GREATEST: "greatest({0}, {1})",
    Op.LEAST: "least({0}, {1})",
    Op.ABS: "abs({0})",
    Op.SQRT: "CASE WHEN {0} >= 0 THEN sqrt({0}) END",
    Op.RINT: "CASE WHEN abs({0}) < 2 ^ 62 THEN {0}::BIGINT END",
    Op.FLOOR: "floor({0})",
    Op.ROUND: "round({0})",
    Op.SIGN: "sign({0})",
    Op.LN: "CASE WHEN {0} > 0 THEN ln({0}) END",
    Op.LOG10: "CASE WHEN {0} > 0 THEN log10({0}) END",
    Op.LOG2: "CASE WHEN {0} > 0 THEN log2({0}) END",
    Op.EXP: _finite("exp({0})"),
    Op.ATAN: "atan({0})",
    Op.POWER: _finite("pow({0}, {1})"),
    Op.MODULO: "{0} % nullif({1}, 0)",
}
Read = Callable[[Input], Any]  # gives an input's column, by district row or by plan


@dataclass(frozen=True)
class Query:
    """SQL over a table of inputs, with a result column for each of some expressions."""

    sql: str
    inputs: list[Any]  # in the order of the table's columns: an `Input`, or an aggregate's number

    @staticmethod
    def of(nodes: list[Expression], results: Sequence[Expression], shown: int) -> "Query":
        """The query for `results`, whose nodes are given. The first `shown` keep whole numbers whole.

        Each height of the trees is a subquery, as a formula written out could grow exponentially.
        """
        leaves = [node for node in nodes if node.op == INPUT or is_aggregate(node)]
        aggregates = [node for node in leaves if is_aggregate(node)]
        name = {node: f"c{i}::DOUBLE" for i, node in enumerate(leaves)}
        name |= {node: _literal(node.value) for node in nodes if node.op == CONSTANT}
        source = "inputs"
        for _, layer in groupby([n for n in nodes if n not in name], lambda node: node.height):
            columns = []
            for node in layer:
                formula = SQL[node.op].format(*(name[each] for each in node.operands))
                name[node] = f"n{len(name)}"
                columns.append(f"({formula})::DOUBLE AS {name[node]}")
            source = f"(SELECT *, {', '.join(columns)} FROM {source})"
        outputs = [
            f"try_cast({name[node]} AS BIGINT)"
            if i < shown and node.kind != Kind.NUMBER
            else name[node]
            for i, node in enumerate(results)
        ]
        select = ", ".join(f"{output} AS r{i}" for i, output in enumerate(outputs))
        sources = [aggregates.index(node) if is_aggregate(node) else node.value for node in leaves]
        return Query(f"SELECT {select} FROM {source}" if results else "", sources)

    def run(self, read: Callable[[Any], Any], rows: int) -> list[pa.ChunkedArray]:
        """The result columns."""
        if not self.sql:
            return []
        columns = {f"c{i}": read(source) for i, source in enumerate(self.inputs)}
        return run_sql(self.sql, {"inputs": pa.table(columns or {"c": pa.nulls(rows)})}).columns


def _literal(value: float | None) -> str:
    return "NULL::DOUBLE" if value is None else f"'{value!r}'::DOUBLE"


@dataclass(frozen=True)
class Queries:
    """District expressions and plan expressions, ready to evaluate on a shard's rows."""

    district_names: list[str]
    plan_names: list[str]
    district: Query  # gives the district expressions, then each aggregate's terms
    is_total: list[bool]  # by aggregate
    plan: Query

    @staticmethod
    def of(
        by_district: dict[str, Expression], by_plan: dict[str, Expression], whole: bool = True
    ) -> "Queries":
        """Write the SQL for expressions, by their names. With `whole`, counts come as integers."""
        of_district, of_plan = by_level(list(by_plan.values()), list(by_district.values()))
        aggregates = [node for node in of_plan if is_aggregate(node)]
        terms = [node.operands[0] for node in aggregates]
        return Queries(
            list(by_district),
            list(by_plan),
            Query.of(of_district, [*by_district.values(), *terms], len(by_district)),
            [node.op == TOTAL for node in aggregates],
            Query.of(of_plan, list(by_plan.values()), len(by_plan) if whole else 0),
        )

    def run(
        self, plans: PlanRows, of_district: Read, of_plan: Read
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The district expressions' columns, and the plan expressions'."""
        columns, shown = (
            self.district.run(of_district, len(plans.district)),
            len(self.district_names),
        )

        def read(source: Input | int) -> Any:
            if isinstance(source, Input):
                return of_plan(source)
            terms = np.asarray(columns[shown + source].to_numpy(), float)
            return nullable(plans.total(terms) if self.is_total[source] else plans.largest(terms))

        by_plan = self.plan.run(read, len(plans.stop))
        return (
            dict(zip(self.district_names, columns, strict=False)),
            dict(zip(self.plan_names, by_plan, strict=True)),
        )
