"""Graphs to and from networkx, with the measures under GerryChain's names."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from manymaps.geography.columns import UnitTable
from manymaps.geography.graph import DualGraph
from manymaps.geography.readers.tables import Columns
from manymaps.jit import Array


def node_table(graph: nx.Graph, source: str) -> UnitTable:
    nodes = pd.Index(list(graph), dtype=object, tupleize_cols=False)
    return UnitTable(pd.DataFrame([data for _, data in graph.nodes(data=True)], nodes), source)


def measures(graph: nx.Graph) -> dict[str, Any]:
    """The edges and the measures of a `DualGraph`, in the order of the graph's nodes."""
    position = {node: i for i, node in enumerate(graph)}
    edges = [(a, b, data) for a, b, data in nx.Graph(graph).edges(data=True) if a != b]
    nodes = [data for _, data in graph.nodes(data=True)]
    # GerryChain leaves `boundary_perim` out on inner units.
    inner = 0.0 if any("boundary_perim" in data for data in nodes) else None
    outer = [d.get("boundary_perim", None if d.get("boundary_node") else inner) for d in nodes]
    return {
        "area": _numbers([data.get("area") for data in nodes]),
        "outer_border": _numbers(outer, np.inf),
        "edges": np.array([(position[a], position[b]) for a, b, _ in edges], int).reshape(-1, 2),
        "length": _numbers([data.get("shared_perim") for *_, data in edges]),
        "chord": _numbers([data.get("chord") for *_, data in edges]),
        "is_bridge": np.array([data.get("is_bridge") is True for *_, data in edges], bool),
    }


def _numbers(values: list[Any], rounding: float = 1e-6) -> Array:
    """An outer border is computed as a difference, so overlaps can take it well below 0."""
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy(float)
    return np.where(np.isfinite(numbers) & (numbers > -rounding), np.maximum(numbers, 0), np.nan)


def from_networkx(
    graph: nx.Graph, population: str, county: str | None, tallies: Sequence[str]
) -> DualGraph:
    table = node_table(graph, "the graph").with_ids(None)
    fields = unit_fields(table, population, county, tallies)
    return DualGraph(**fields, **measures(graph)).canonical()


def unit_fields(
    table: UnitTable | Columns, population: str | None, county: str | None, tallies: Sequence[str]
) -> dict[str, Any]:
    """The fields of a `DualGraph` that come from columns."""
    return {
        "unit": table.ids,
        "population": table.counts(population) if population else np.full(len(table.ids), np.nan),
        "county": None if county is None else table.labels(county),
        "tallies": {name: table.counts(name) for name in tallies},
    }


def to_networkx(graph: DualGraph) -> nx.Graph:
    by_unit = {
        **graph.tallies,
        "population": graph.population,
        "county": graph.county,
        "area": graph.area,
        "boundary_node": graph.outer_border > 0,
        "boundary_perim": graph.outer_border,
    }
    by_edge = {"shared_perim": graph.length, "chord": graph.chord, "is_bridge": graph.is_bridge}
    result = nx.Graph()
    result.add_nodes_from(zip(graph.unit, _known(by_unit), strict=True))
    result.add_edges_from(zip(*graph.unit[graph.edges.T], _known(by_edge), strict=True))
    return result


def _known(columns: dict[str, Any]) -> list[dict[str, Any]]:
    records = pd.DataFrame(columns).to_dict("records")
    return [{key: value for key, value in row.items() if pd.notna(value)} for row in records]
