"""Reads a state's units, as a table of columns with either polygons or a graph."""

import json
import warnings
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import shapely
from pyproj import CRS

from manymaps.errors import InputError
from manymaps.geography.columns import UnitTable, as_text, check_ids, flattened
from manymaps.geography.limits import check_units
from manymaps.geography.messages import name_units
from manymaps.geography.networkx_graphs import measures, node_table
from manymaps.geography.readers.files import files_of
from manymaps.geography.readers.layers import Layer, open_layer
from manymaps.geography.readers.snapshots import Snapshot, is_snapshot, read_snapshot
from manymaps.geography.readers.tables import with_index_column
from manymaps.jit import Array

OUTSIDE = "OUT_OF_STATE"  # in neighbour lists, what lies beyond the state's border
# What the libraries raise for a file that is damaged, or is not in the format that it seems to be.
READ_ERRORS = (
    AttributeError,
    EOFError,
    IndexError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    nx.NetworkXError,
    shapely.errors.ShapelyError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Units:
    """A state's units as they were read, before tables are joined and polygons are measured."""

    table: UnitTable  # indexed by id
    measures: dict[str, Any] | None = None  # of a graph
    polygons: Array | None = None
    crs: Any = None
    rows: Array | None = None  # each unit's place in the file, if the table is in another order
    has_ids: bool = True  # or else the units are known only by their row numbers


def read_units(path: Path, layer: str | None, id_column: str | None) -> Units:
    """Read a state's `file`, in any of its formats. `layer` picks one where it holds several."""
    if is_snapshot(path):
        return _from_snapshot(read_snapshot(path), path.name, id_column)
    try:
        with open_layer(path, layer) as found:
            if found.kind == "graph":
                return _read_graph(found.content, path.name, id_column)
            if found.kind == "neighbours":
                return _read_neighbours(found.path, path.name)
            return _read_polygons(found, path.name, id_column)
    except InputError:
        raise
    except READ_ERRORS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path.name} cannot be read as polygons, a GerryChain graph or neighbour lists: {cause}",
            "Download or export it again. A shapefile needs its .shx and .dbf beside it.",
        ) from error


def _read_graph(document: dict[str, Any], source: str, id_column: str | None) -> Units:
    """Read a GerryChain JSON graph, in either of networkx's two layouts."""
    check_units(len(document["nodes"]), source)
    # networkx would merge nodes that share an id, and invent those that only an edge names.
    nodes = pd.Series([node["id"] for node in document["nodes"]], dtype=object)
    check_ids(as_text(nodes), source)
    if "adjacency" in document:
        if len(document["adjacency"]) != len(nodes):
            raise ValueError("it has not one list of neighbours for each node")
        graph = nx.adjacency_graph(document, multigraph=False)
    else:
        links = "links" if "links" in document else "edges"
        graph = nx.node_link_graph(document, multigraph=False, edges=links)
    _refuse_unknown_neighbours(set(graph) - set(nodes), source)
    if "adjacency" in document and not document.get("directed"):
        _refuse_one_sided(graph, nodes, document["adjacency"], source)
    table = node_table(graph, source)
    table.frame["id"] = table.frame.index
    return Units(UnitTable(flattened(table.frame), source).with_ids(id_column), measures(graph))


def _refuse_one_sided(graph: nx.Graph, nodes: pd.Series, lists: list[Any], source: str) -> None:
    """Refuse an edge that only one of its ends lists.

    The lists are paired with the nodes by position, so moving a node gives it another's neighbours.
    """
    listed = [len({other["id"] for other in others}) for others in lists]
    if (wrong := np.array([len(graph[node]) for node in nodes]) != listed).any():
        raise InputError(
            f"{source} has edges that only one end lists, at {name_units(as_text(nodes)[wrong])}.",
            'List each from both ends, and keep "nodes" in the order of "adjacency".',
        )


def _read_neighbours(path: Path, source: str) -> Units:
    """Read a JSON object of each unit's neighbours. A mention by either unit makes an edge."""
    lists = json.loads(path.read_bytes(), object_pairs_hook=list)  # a dict would hide repeats
    lists = [(unit, others) for unit, others in lists if unit != OUTSIDE]
    check_units(len(lists), source)
    table = UnitTable(pd.DataFrame(index=[unit for unit, _ in lists]), source).with_ids(None)
    a = np.repeat(np.arange(len(lists)), [len(others) for _, others in lists])
    named = as_text(pd.Series([other for _, others in lists for other in others], dtype=object))
    b = table.frame.index.get_indexer(named)
    _refuse_unknown_neighbours(set(named[b < 0]) - {OUTSIDE}, source)
    edges = np.unique(np.sort(np.column_stack([a, b])[(b >= 0) & (a != b)], axis=1), axis=0)
    by_unit, by_edge = np.full(len(lists), np.nan), np.full(len(edges), np.nan)
    unknown = {"area": by_unit, "outer_border": by_unit, "length": by_edge, "chord": by_edge}
    return Units(table, {"edges": edges, **unknown})


def _refuse_unknown_neighbours(ids: set[Any], source: str) -> None:
    if ids:
        raise InputError(
            f"{source} has no entry for some of the neighbours that it lists, which are"
            f" {name_units(np.array([str(each) for each in ids]))}.",
            "Add those units, or remove them from the lists.",
        )


def _read_polygons(layer: Layer, source: str, id_column: str | None) -> Units:
    import geopandas

    if layer.kind == "parquet":
        frame = geopandas.read_parquet(layer.path)
    else:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's, on faults that are repaired or refused later
            frame = geopandas.read_file(
                layer.path, layer=layer.content, on_invalid="fix", DATE_AS_STRING="YES"
            )
    check_units(len(frame), source)
    if layer.path.suffix.lower() == ".shp":
        _refuse_unpaired(layer.path, source)
    elif layer.path.suffix.lower() in (".geojson", ".json"):
        _refuse_skipped_features(layer.path, len(frame), source)
    table = with_index_column(pd.DataFrame(frame.drop(columns=frame.geometry.name)))
    table = UnitTable(flattened(table), source).with_ids(id_column)
    return _in_id_order(table, frame.geometry.to_numpy(), frame.crs, id_column is not None)


def _in_id_order(table: UnitTable, polygons: Array, crs: CRS | None, has_ids: bool) -> Units:
    """Sort polygons by id, so that the file's order cannot reach repairs or sums of lengths."""
    by_id = np.argsort(table.ids.astype(str))
    return Units(table.rows(by_id), polygons=polygons[by_id], crs=crs, rows=by_id, has_ids=has_ids)


def _from_snapshot(snapshot: Snapshot, source: str, id_column: str | None) -> Units:
    check_units(len(snapshot.frame), source)
    table = snapshot.table(source).with_ids(id_column)
    if not snapshot.by_edge:
        polygons = shapely.from_wkb(snapshot.by_unit["polygons"])
        crs = None if snapshot.crs is None else CRS(snapshot.crs)
        return _in_id_order(table, polygons, crs, snapshot.has_ids or id_column is not None)
    # A DualGraph's polygons were repaired and measured already, so they count among its measures.
    fields = snapshot.by_unit | snapshot.by_edge
    edges, rows = np.column_stack([fields.pop("a"), fields.pop("b")]), fields.pop("row", None)
    return Units(table, {**fields, "edges": edges, "projection": snapshot.crs}, rows=rows)


def _refuse_unpaired(path: Path, source: str) -> None:
    """Refuse a shapefile that has more shapes than rows, or fewer.

    They are paired by position, and GDAL silently stops at the end of the shorter.
    """
    parts = {each.suffix.lower(): each for each in files_of(path)}
    if ".dbf" in parts and ".shx" in parts:
        rows = np.fromfile(parts[".dbf"], "<u4", count=2)[1]  # the second word of its header
        shapes = (parts[".shx"].stat().st_size - 100) // 8  # a header, then 8 bytes a shape
        if rows != shapes:
            raise InputError(
                f"{source} has {shapes:,} shapes, and {rows:,} rows in its .dbf.",
                "Go back to the original, and add columns with `tables`, not by editing the .dbf.",
            )


def _refuse_skipped_features(path: Path, rows: int, source: str) -> None:
    """Refuse GeoJSON with more features than were read: GDAL silently skips one of another type."""
    try:
        # Each object is reduced to its list of features, so that no coordinates are kept.
        features = json.loads(path.read_bytes(), object_hook=lambda each: each.get("features"))
    except ValueError:  # GDAL forgives more, such as a trailing comma
        return
    if len(features or ()) > rows:
        raise InputError(
            f"{source} has {len(features):,} features, and only {rows:,} can be read.",
            'Give each of them "type": "Feature", spelled just so.',
        )
