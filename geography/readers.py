"""A file of units, as a table with either polygons or a graph."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from manymaps.errors import InputError
from manymaps.geography.columns import UnitTable
from manymaps.geography.exchange import measures, node_table
from manymaps.jit import Array


@dataclass(frozen=True)
class Units:
    table: UnitTable
    measures: dict[str, Array] | None = None  # of a graph
    polygons: Array | None = None
    crs: Any = None


def read_units(path: Path) -> Units:
    try:
        if path.suffix.lower() == ".json":
            document = json.loads(path.read_bytes())
            if "adjacency" in document:
                return _read_graph(document, path.name)
        return _read_polygons(path)
    except InputError:
        raise
    except (ValueError, RuntimeError, OSError, KeyError, TypeError, IndexError) as error:
        raise InputError(
            f"{path.name} cannot be read as polygons or as a GerryChain graph: {error}"
        ) from error


def _read_graph(document: dict[str, Any], source: str) -> Units:
    # networkx would merge nodes that share an id.
    UnitTable(pd.DataFrame({"id": [node["id"] for node in document["nodes"]]}), source).with_ids(
        "id"
    )
    graph = nx.adjacency_graph(document, multigraph=False)
    table = node_table(graph, source)
    table.frame["id"] = table.frame.index
    return Units(table, measures(graph))


def _read_polygons(path: Path) -> Units:
    import geopandas

    is_parquet = path.suffix.lower() in (".parquet", ".geoparquet")
    frame = geopandas.read_parquet(path) if is_parquet else geopandas.read_file(path)
    if not isinstance(frame, geopandas.GeoDataFrame):
        raise InputError(f"{path.name} has no polygons.", "Give polygons or a GerryChain graph.")
    frame = frame.reset_index(drop=frame.index.name in (None, *frame.columns))
    table = pd.DataFrame(frame.drop(columns=frame.geometry.name))
    return Units(UnitTable(table, path.name), polygons=frame.geometry.to_numpy(), crs=frame.crs)
