"""Turns units, tables and plans that are given as Python objects into the contents of files.

A study treats those files like any others, so hashing, resuming and submitting need no special
case. The same data gives the same bytes in any process. No library is imported just to recognise
its objects: if the caller has not imported it, the value cannot be one of them.
"""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from manymaps.errors import InputError, suggestion
from manymaps.geography.columns import UnitTable, as_text
from manymaps.geography.graph import DualGraph
from manymaps.geography.readers.plain_values import (
    plain_column,
    plain_frame,
    plain_ids,
    plain_value,
)
from manymaps.geography.readers.snapshots import SUFFIX, Snapshot
from manymaps.geography.settings import PlanFile

if TYPE_CHECKING:
    import networkx as nx

# GerryChain adds this attribute to every node of a graph when it makes a Partition.
GERRYCHAIN_NODE_ID = "__networkx_node__"


def is_in_memory(value: object) -> bool:
    """Tell whether a value in a study is data itself, rather than a path, a column or settings.

    A dictionary is a plan, unless it is written like `{"file": "plan.csv"}`.
    """
    if isinstance(value, Mapping):
        return "file" not in value and not set(value) <= set(PlanFile.model_fields)
    return (
        isinstance(value, (pd.DataFrame, pd.Series, DualGraph))
        or _is_graph(value)
        or _is_instance(value, "gerrychain", "Partition")
    )


def units_as_file(value: Any) -> tuple[str, bytes]:
    """Return the suffix and the contents of a file that can be a state's `file`.

    `value` is a GeoDataFrame, a networkx or GerryChain graph, or a `DualGraph`. Unless the state
    names an `id` column, its ids are the frame's index or the graph's node ids. The columns of a
    `DualGraph` are `population`, `county`, and its tallies and regions under their own names.
    """
    return SUFFIX, _units_snapshot(value).to_bytes()


def table_as_file(value: Any) -> tuple[str, bytes]:
    """Return the suffix and the contents of a file that holds a DataFrame for a state's `tables`.

    The index is a column too, under its name, or as `index` if it has none.
    """
    if not isinstance(value, pd.DataFrame):
        raise _wrong_type(value, "a table", "a pandas DataFrame")
    if value.index.names == [None]:
        value = value.rename_axis("index")
    return SUFFIX, Snapshot(plain_frame(value)).to_bytes()


def plan_as_file(value: Any, id_column: str | None = None, units: Any = None) -> tuple[str, bytes]:
    """Return the suffix and the contents of a file that holds a plan.

    `value` is a Series, a dictionary or a GerryChain Partition. `id_column` is the state's `id`,
    and `units` is the state's `file` if that is in memory too. With those, a plan that is keyed by
    node ids, or by a GeoDataFrame's index, is translated to the state's ids.
    """
    if _is_instance(value, "gerrychain", "Partition"):
        keys, districts = _partition_items(value)
        if id_column is not None:
            keys = _ids_of_partition(value, keys, id_column, units)
    else:
        keys, districts = _mapping_items(value)
        is_keyed_by_id = isinstance(value, pd.Series) and value.index.name == id_column
        if id_column is not None and units is not None and not is_keyed_by_id:
            keys = _translated(keys, _ids_by_node(units, id_column), id_column)
    frame = pd.DataFrame({"district": plain_column(districts)}).set_axis(keys)
    return SUFFIX, Snapshot(frame.sort_index(kind="stable")).to_bytes()


def _is_instance(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_graph(value: object) -> bool:
    return (
        _is_instance(value, "networkx", "Graph")
        or _is_instance(value, "gerrychain", "Graph")
        or _is_instance(value, "gerrychain.graph.graph", "FrozenGraph")
    )


def _wrong_type(value: object, role: str, choices: str) -> InputError:
    return InputError(
        f"an object of type {type(value).__name__} cannot be {role}.", f"Give a file, or {choices}."
    )


def _units_snapshot(value: Any) -> Snapshot:
    if isinstance(value, DualGraph):
        return _dual_graph_snapshot(value)
    if _is_graph(value):
        return _graph_snapshot(_plain_graph(value))
    if _is_instance(value, "geopandas", "GeoDataFrame"):
        return _polygons_snapshot(value)
    raise _wrong_type(
        value, "a state's units", "a GeoDataFrame, a networkx or GerryChain graph or a DualGraph"
    )


def _polygons_snapshot(polygons: Any) -> Snapshot:
    if polygons.active_geometry_name not in polygons.columns:
        raise InputError(
            "the GeoDataFrame has no geometry column.", "Choose one with set_geometry."
        )
    frame = plain_frame(pd.DataFrame(polygons).drop(columns=polygons.active_geometry_name))
    if polygons.index.names != [None] or not polygons.index.equals(frame.index):
        frame.index = plain_ids(polygons.index)
    shapes = polygons.geometry.to_wkb(byte_order=1).to_numpy(object, na_value=None)
    crs = None if polygons.crs is None else polygons.crs.to_json()
    return Snapshot(frame, {"polygons": shapes}, crs=crs)


def _graph_snapshot(graph: "nx.Graph") -> Snapshot:
    from manymaps.geography.networkx_graphs import measures

    attributes = pd.DataFrame([data for _, data in graph.nodes(data=True)], dtype=object)
    frame = plain_frame(attributes).sort_index(axis=1, kind="stable").set_axis(plain_ids(graph))
    if "id" not in frame:  # as in GerryChain's JSON
        frame["id"] = frame.index
    fields = measures(graph)
    by_unit = {name: fields[name] for name in ("area", "outer_border")}
    return Snapshot(frame, by_unit, _sorted_edges(fields))


def _dual_graph_snapshot(graph: DualGraph) -> Snapshot:
    given = [("population", graph.population), ("county", graph.county)]
    columns: list[pd.Series] = []
    for name, values in [*given, *sorted(graph.tallies.items()), *sorted(graph.regions.items())]:
        if values is None:
            continue
        column = pd.Series(values, name=name)
        # One column of the input can be both a tally and a region, or both a region and the county.
        namesakes = [other for other in columns if other.name == name]
        if not any(as_text(other).equals(as_text(column)) for other in namesakes):
            columns.append(column)
    frame = plain_frame(pd.concat(columns, axis=1)).set_axis(plain_ids(graph.unit))
    by_unit = {"area": graph.area, "outer_border": graph.outer_border, "row": graph.row}
    if graph.polygons is not None:
        by_unit["polygons"] = graph.polygons
    return Snapshot(frame, by_unit, _sorted_edges(vars(graph)), graph.projection)


def _sorted_edges(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the edges' ends and measures, in an order that ignores how the edges were added."""
    a, b = np.sort(fields["edges"], axis=1).astype(np.int64).T
    by_edge = {"a": a, "b": b} | {name: fields[name] for name in ("length", "chord", "is_bridge")}
    order = np.lexsort((b, a))
    return {name: values[order] for name, values in by_edge.items()}


def _plain_graph(value: Any) -> "nx.Graph":
    """Copy any kind of graph to an undirected networkx graph whose attributes are plain values."""
    import networkx as nx

    nodes, edges = _nodes_and_edges(value)
    graph = nx.Graph()
    graph.add_nodes_from((node, plain_value(data)) for node, data in nodes)
    for _, data in graph.nodes(data=True):
        data.pop(GERRYCHAIN_NODE_ID, None)
    for a, b, data in edges:
        attributes = plain_value(data) if isinstance(data, Mapping) else {}
        if graph.has_edge(a, b) and graph.edges[a, b] != attributes:
            raise InputError(
                f"the graph has several edges between {a} and {b}, with different attributes.",
                "Merge them into one.",
            )
        graph.add_edges_from([(a, b, attributes)])
    return graph


def _nodes_and_edges(graph: Any) -> tuple[Any, Any]:
    """List a graph's nodes and edges with their attributes, under the nodes' original ids."""
    if _is_instance(graph, "networkx", "Graph"):
        return graph.nodes(data=True), graph.edges(data=True)
    if graph.is_nx_graph():
        return _nodes_and_edges(graph.get_nx_graph())
    # GerryChain's own conversion drops islands, reorders the nodes and turns integers into floats.
    inner, original = graph.get_rx_graph(), graph.original_nx_node_id_for_internal_node_id
    nodes = [(original(node), inner[node]) for node in inner.node_indices()]
    return nodes, [(original(a), original(b), data) for a, b, data in inner.weighted_edge_list()]


def _partition_items(partition: Any) -> tuple[pd.Index, pd.Series]:
    original = partition.graph.original_nx_node_id_for_internal_node_id
    assignment = partition.assignment.to_dict()
    return _mapping_items({original(node): district for node, district in assignment.items()})


def _mapping_items(plan: Any) -> tuple[pd.Index, pd.Series]:
    if _is_instance(plan, "gerrychain.partition.assignment", "Assignment"):
        raise InputError(
            "a Partition's assignment is keyed by GerryChain's own node numbers, not by ids.",
            "Give the Partition itself.",
        )
    if isinstance(plan, pd.Series):
        return plain_ids(plan.index), plan
    if isinstance(plan, Mapping):
        return plain_ids(plan), pd.Series(list(plan.values()), dtype=object)
    raise _wrong_type(plan, "a plan", "a Series, a dictionary or a GerryChain Partition")


def _ids_of_partition(partition: Any, nodes: pd.Index, id_column: str, units: Any) -> pd.Index:
    """Look up the state's ids in the Partition's graph, or failing that in the state's units."""
    table = _units_snapshot(partition.graph).table("the Partition's graph")
    if table.find(id_column):
        return pd.Index(_id_column(table, id_column)[nodes], object)
    if units is not None:
        return _translated(nodes, _ids_by_node(units, id_column), id_column)
    if not pd.api.types.is_integer_dtype(pd.Index([*_plain_graph(partition.graph)])):
        return nodes  # names, which the reader will match to the state's ids or refuse
    raise InputError(
        f"the state's ids are in the column \"{id_column}\", which the Partition's graph lacks.",
        suggestion(id_column, table.frame.columns),
        "Add that column to the graph, or give the plan as a dictionary keyed by those ids.",
    )


def _ids_by_node(units: Any, id_column: str) -> pd.Series:
    return _id_column(_units_snapshot(units).table("the state's `file`"), id_column)


def _id_column(table: UnitTable, id_column: str) -> pd.Series:
    """Return the ids in a column, indexed by node id or by the frame's index."""
    return pd.Series(table.with_ids(id_column).ids, plain_ids(table.frame.index), object)


def _translated(keys: pd.Index, ids_by_node: pd.Series, id_column: str) -> pd.Index:
    """Return a plan's keys as the state's ids, whether they are node ids or those ids already."""
    if not ids_by_node.index.is_unique or set(keys) != set(ids_by_node.index):
        return keys
    ids = pd.Index(ids_by_node[keys], object)
    if set(ids) == set(keys) and not ids.equals(keys):
        raise InputError(
            f'the plan\'s keys could be node ids, or values of the column "{id_column}", and those'
            " are different plans.",
            f'Give a Series whose index holds that column\'s values and is named "{id_column}".',
        )
    return ids
