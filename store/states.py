"""Stores a state's graph and polygons in OUT, so that OUT stands without the input files."""

import json

import numpy as np
import pyarrow as pa
from pyproj import CRS

from manymaps.geography.graph import DualGraph
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.store.backends.folder import Folder
from manymaps.store.records import StateRecord
from manymaps.store.scan import shard_plans


def write_graph(folder: Folder, graph: DualGraph, units: pa.Table, edges: pa.Table) -> None:
    """Write a state's graph and polygons. `units` and `edges` are the rows of those views.

    A unit's position in these files is its position in every shard.
    """
    units = units.add_column(0, "position", pa.array(np.arange(len(units), dtype=np.int32)))
    for name, values in graph.tallies.items():
        if name.lower() != "population":
            units = units.append_column(name, pa.array(values))
    folder.write_table("units.parquet", units)
    folder.write_table("input_rows.parquet", pa.table({"row": graph.row}))
    if graph.regions:
        labels = {name: pa.array(values, pa.string()) for name, values in graph.regions.items()}
        folder.write_table("regions.parquet", pa.table(labels))
    for column, ends in zip(("position_a", "position_b"), graph.edges.T, strict=True):
        edges = edges.append_column(column, pa.array(ends, pa.int32()))
    folder.write_table("edges.parquet", edges)
    if graph.polygons is not None:
        column_info = {
            "encoding": "WKB",
            "geometry_types": [],
            "crs": CRS(graph.projection).to_json_dict(),
        }
        geo = {
            "version": "1.0.0",
            "primary_column": "geometry",
            "columns": {"geometry": column_info},
        }
        table = pa.table({"unit": units["unit"], "geometry": pa.array(graph.polygons, pa.binary())})
        folder.write_table(
            "polygons.parquet", table.replace_schema_metadata({"geo": json.dumps(geo)})
        )


def file_names(record: StateRecord) -> list[str]:
    """List every file that a state's folder should have."""
    optional = {"regions": record.settings.regions, "polygons": record.projection}
    names = ["units", "edges", "input_rows", *(name for name in optional if optional[name])]
    tables = ["assignments", "plans", "districts"]
    if record.settings.elections:
        tables.append("outcomes")
    for plan in record.plans.values():
        names += [f"{plan.folder.removeprefix(f'{record.folder}/')}/{table}" for table in tables]
    return [f"{name}.parquet" for name in names]


def read_state(out: Folder, record: StateRecord) -> State:
    """Read a state back from OUT, with its elections and named plans."""
    folder = out / record.folder
    units, edges = _arrays(folder, "units.parquet"), _arrays(folder, "edges.parquet")
    elections = record.settings.elections
    votes = [column for parties in elections.values() for column in parties.values()]
    graph = DualGraph(
        unit=units["unit"],
        population=units["population"],
        area=units["area"],
        outer_border=units["outer_border"],
        edges=np.column_stack([edges["position_a"], edges["position_b"]]).astype(np.int64),
        length=edges["length"],
        chord=edges["chord"],
        is_bridge=edges["is_bridge"],
        county=None if record.settings.county is None else units["county"],
        tallies={
            name: units.get(name, units["population"])
            for name in (*record.settings.tallies, *votes)
        },
        regions=_arrays(folder, "regions.parquet") if record.settings.regions else {},
        row=_arrays(folder, "input_rows.parquet")["row"],
        polygons=_arrays(folder, "polygons.parquet")["geometry"] if record.projection else None,
        projection=record.projection,
    )
    plans = {name: _read_plan(out / plan.folder) for name, plan in record.plans.items()}
    return State.of(record.settings, graph, plans, record.repairs, {})


def _arrays(folder: Folder, name: str) -> dict[str, Array]:
    table = folder.read_table(name)
    return {column: table[column].to_numpy() for column in table.column_names}


def _read_plan(folder: Folder) -> NamedPlan:
    assignment = shard_plans(folder, "assignments.parquet")(np.array([1]))[0] - 1
    labels = folder.read_table("districts.parquet", ["label"])["label"].to_pylist()
    return NamedPlan(assignment.astype(np.uint16), labels)
