"""Conversions between networkx graphs and arrays, with the measures under GerryChain's names."""

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from manymaps.geography.columns import UnitTable
from manymaps.jit import Array


def node_table(graph: nx.Graph, source: str) -> UnitTable:
    """Return the attributes of a graph's nodes as a table, indexed by node."""
    nodes = pd.Index(list(graph), dtype=object, tupleize_cols=False)
    return UnitTable(pd.DataFrame([data for _, data in graph.nodes(data=True)], nodes), source)


def measures(graph: nx.Graph) -> dict[str, Any]:
    """Return the edges and the measures of a `DualGraph`, in the order of the graph's nodes."""
    position = {node: i for i, node in enumerate(graph)}
    simple = graph if type(graph) is nx.Graph else nx.Graph(graph)  # copying is slow
    edges = [(a, b, data) for a, b, data in simple.edges(data=True) if a != b]
    nodes = [data for _, data in graph.nodes(data=True)]
    # GerryChain leaves `boundary_perim` out on inner units.
    inner = 0.0 if any("boundary_perim" in data for data in nodes) else None
    outer = [
        data.get("boundary_perim", None if data.get("boundary_node") else inner) for data in nodes
    ]
    return {
        "area": _as_measure([data.get("area") for data in nodes]),
        # An outer border is computed as a difference, so overlaps can take it well below 0.
        "outer_border": _as_measure(outer, tolerance=np.inf),
        "edges": np.array([(position[a], position[b]) for a, b, _ in edges], int).reshape(-1, 2),
        "length": _as_measure([data.get("shared_perim") for *_, data in edges]),
        "chord": _as_measure([data.get("chord") for *_, data in edges]),
        "is_bridge": np.array([data.get("is_bridge") is True for *_, data in edges], bool),
    }


def _as_measure(values: list[Any], tolerance: float = 1e-6) -> Array:
    """Convert to floats. A negative value within `tolerance` becomes 0, and any other fault NaN."""
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy(float)
    return np.where(np.isfinite(numbers) & (numbers > -tolerance), np.maximum(numbers, 0), np.nan)


def build_networkx(
    ids: Array, edges: Array, by_unit: dict[str, Any], by_edge: dict[str, Any]
) -> nx.Graph:
    """Build a networkx graph from ids, pairs of positions, and columns of attributes for each."""
    graph = nx.Graph()
    graph.add_nodes_from(zip(ids, _attributes(by_unit), strict=True))
    graph.add_edges_from(zip(*ids[edges.T], _attributes(by_edge), strict=True))
    return graph


def _attributes(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn columns into a dictionary for each row, without the missing values."""
    records = pd.DataFrame(columns).to_dict("records")
    return [{key: value for key, value in row.items() if pd.notna(value)} for row in records]
