"""λ for each edge, by name or from a user's SQL."""

import re

import duckdb
import numpy as np
import pyarrow as pa

from manymaps.errors import InputError
from manymaps.geography.graph import DualGraph
from manymaps.jit import Array
from manymaps.scoring.engine import connect, definition
from manymaps.scoring.measures import edges_table

NAMED_WEIGHTS = {
    name: sql for sql, name in re.findall(r'^ +(.+) AS "(.+)"', definition("weights"), re.MULTILINE)
}


def edge_weights(graph: DualGraph, name: str, sql: str | None = None, mute: float = 0) -> Array:
    """The λ called `name`, or that `sql` gives over the `edges` view, plus `mute`."""
    expression = NAMED_WEIGHTS[name] if sql is None else sql
    edges = edges_table(graph)
    # Studies are passed between opposing experts, so their SQL gets no access to files.
    with connect(threads=1, enable_external_access=False) as connection:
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
    if len(weights) != len(edges):
        raise InputError(f'λ "{name}" must give one number for each edge.')
    if np.isnan(weights).any():
        _refuse_missing_input(graph, name, expression)
    for wrong, fault in ((~np.isfinite(weights), "NULL or not finite"), (weights < 0, "negative")):
        if wrong.any():
            raise InputError(
                f'λ "{name}" is {fault} on {graph.name_edges(wrong)}.',
                "It must be a number, 0 or more, on every edge.",
            )
    return weights + mute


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
