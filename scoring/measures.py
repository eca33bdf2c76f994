"""The `units` and `edges` tables of a graph."""

import pyarrow as pa

from manymaps.geography.graph import DualGraph
from manymaps.scoring.engine import evaluate, nullable


def units_table(graph: DualGraph) -> pa.Table:
    """A row for each unit, with its population, area, outer border and county."""
    county = [None] * len(graph.unit) if graph.county is None else graph.county
    return pa.table(
        {
            "unit": pa.array(graph.unit, pa.string()),
            "population": nullable(graph.population),
            "area": nullable(graph.area),
            "outer_border": nullable(graph.outer_border),
            "county": pa.array(county, pa.string()),
        }
    )


def edges_table(graph: DualGraph) -> pa.Table:
    """A row for each edge, as `sql/edges.sql` defines it."""
    units = units_table(graph).to_struct_array()
    borders = {
        "a": units.take(graph.edges[:, 0]),
        "b": units.take(graph.edges[:, 1]),
        "length": nullable(graph.length),
        "chord": nullable(graph.chord),
        "is_bridge": graph.is_bridge,
    }
    return evaluate("edges", {"borders": pa.table(borders)})
