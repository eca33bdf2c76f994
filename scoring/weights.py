"""λ for each edge, by name or from a user's SQL."""

import re

import duckdb
import numpy as np
import pyarrow as pa

from manymaps.errors import InputError, suggestion
from manymaps.geography.graph import DualGraph
from manymaps.jit import Array
from manymaps.scoring.engine import connect, definition
from manymaps.scoring.expressions.syntax import fault_at, nodes, parse
from manymaps.scoring.measures import edges_table

NAMED_WEIGHTS = {
    name: sql for sql, name in re.findall(r'^ +(.+) AS "(.+)"', definition("weights"), re.MULTILINE)
}
# A λ may call only functions that are quick, and whose results depend on the edges alone.
FUNCTIONS = """
    + - * / // % ^ ** @ abs sign round round_even floor ceil ceiling trunc even sqrt cbrt pow power
    exp ln log log2 log10 mod fmod fdiv pi sin cos tan asin acos atan atan2 sinh cosh tanh degrees
    radians greatest least if ifnull nullif isnan isinf isfinite xor
    ~~ !~~ ~~* !~~* || concat lower upper left right substr substring trim ltrim rtrim length len
    split_part starts_with ends_with prefix suffix contains regexp_matches regexp_full_match
    regexp_extract hash list_value list_contains
    avg mean sum min max count count_star count_if median quantile quantile_cont quantile_disc
    stddev stddev_pop stddev_samp rank dense_rank percent_rank cume_dist ntile
"""


def edge_weights(graph: DualGraph, name: str, sql: str | None = None, mute: float = 0) -> Array:
    """The λ called `name`, or that `sql` gives over the `edges` view, plus `mute`."""
    expression = NAMED_WEIGHTS[name] if sql is None else sql
    edges = edges_table(graph)
    if sql is not None:
        try:
            _check_sql(sql, edges.column_names)
        except InputError as error:
            raise InputError(
                f'λ "{name}" is not an SQL expression over the edges: {error}'
            ) from None
    # Studies are passed between opposing experts, so their SQL gets no access to files.
    with connect(threads=1, temp_directory="") as connection:
        connection.execute("SET enable_external_access = false")
        connection.register("edges", edges.append_column("__row", pa.array(range(len(edges)))))
        try:
            weight = duckdb.SQLExpression(expression).cast(duckdb.dtype("DOUBLE")).alias("__weight")
            rows = connection.view("edges").select(weight, "__row").order("__row")
            weights = rows.to_arrow_table()["__weight"].to_numpy()
        except duckdb.Error as error:
            raise InputError(
                f'λ "{name}" is not an SQL expression over the edges: {error}',
                f"Their columns are {', '.join(edges.column_names)}.",
            ) from error
    if np.isnan(weights).any():
        _refuse_missing_input(graph, name, expression)
    for wrong, fault in ((~np.isfinite(weights), "NULL or not finite"), (weights < 0, "negative")):
        if wrong.any():
            raise InputError(
                f'λ "{name}" is {fault} on {graph.name_edges(wrong)}.',
                "It must be a number, 0 or more, on every edge.",
            )
    return weights + mute


def _check_sql(sql: str, columns: list[str]) -> None:
    """Refuse SQL that might not end, or might give other values on another day."""
    for node in nodes(parse(sql)):
        kind, function = node["class"], node.get("function_name", "").lower()
        if kind == "SUBQUERY":
            fix = "For a figure of all edges, use a window, such as avg(length) OVER ()."
            raise fault_at(sql, node, "it cannot hold a subquery.", fix)
        if kind in ("FUNCTION", "WINDOW") and function not in FUNCTIONS.split():
            fix = "λ must follow from the edges alone, so that a seed gives the same plans."
            raise fault_at(sql, node, f"it cannot call {function}.", fix)
        if kind == "STAR":
            raise fault_at(sql, node, "it must name its columns.")
        if kind == "COLUMN_REF" and (column := node["column_names"][-1]).lower() not in columns:
            raise fault_at(
                sql, node, f'they have no column "{column}".', suggestion(column, columns)
            )


def _refuse_missing_input(graph: DualGraph, name: str, expression: str) -> None:
    words = set(re.findall(r"\w+", expression.lower()))
    if "crosses_county" in words:
        if graph.county is None:
            raise InputError(
                f'λ "{name}" needs counties.', 'Add county = "COLUMN" to the state\'s table.'
            )
        if (blank := np.equal(graph.county, np.array(None))).any():
            raise InputError(
                f'λ "{name}" needs counties, and the county is blank for {graph.name_units(blank)}.',
                "Fill them in.",
            )
    needs = (
        ({"length", "slack"}, graph.length, "border lengths (`shared_perim`)", graph.name_edges),
        ({"chord", "slack", "waist"}, graph.chord, "chords", graph.name_edges),
        ({"density", "waist"}, graph.area, "areas", graph.name_units),
    )
    for columns, values, what, describe in needs:
        if columns & words and (missing := np.isnan(values)).any():
            where = "" if missing.all() else f" for {describe(missing)}"
            raise InputError(
                f'λ "{name}" needs {what}, which the graph lacks{where}.',
                "Give the state as polygons, which have every measure.",
            )
