"""Plans, ensembles and graphs as files for other tools. Units keep the order of the state's file."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import shapely

from manymaps.analysis.results import Results
from manymaps.errors import InputError, suggestion
from manymaps.geography.graph import DualGraph
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.store.formats.ensemble_files import BATCH_CELLS, write_ben, write_jsonl
from manymaps.store.formats.plan_csv import new_file, write_plan_csv
from manymaps.store.records import EnsembleRecord
from manymaps.store.scan import shard_plans
from manymaps.store.shards import read_base
from manymaps.study.setup import district_labels

POLYGONS = (".geojson", ".gpkg", ".parquet")
ENSEMBLES = {".ben": write_ben, ".jsonl": write_jsonl}


def export(
    out: str | os.PathLike[str],
    file: str | os.PathLike[str],
    *,
    ensemble: str | None = None,
    chain: int | None = None,
    step: int | None = None,
    plan: str | None = None,
    state: str | None = None,
) -> None:
    """Write what the end of `file`'s name asks for.

    `.csv`, or `.geojson`, `.gpkg` or `.parquet` for district polygons: the named `plan`, or an
    ensemble's plan at `chain` and `step`. `.ben` or `.jsonl`: an ensemble, or one chain of it.
    `.json`: a state's graph, for GerryChain.
    """
    results, suffix = Results(out), Path(file).suffix.lower()
    if suffix not in (".csv", ".json", *POLYGONS, *ENSEMBLES):
        raise InputError(f"{file} must end in .csv, .json, {', '.join([*POLYGONS, *ENSEMBLES])}.")
    if suffix == ".json" or plan is not None:
        if (ensemble, chain, step) != (None, None, None) or suffix in ENSEMBLES:
            raise InputError("a graph or a named plan belongs to a state, and not to an ensemble.")
        found = results.state(_only(state, list(results.manifest.states), "state"))
        if suffix == ".json":
            return _write_graph(found, file)
        return _write_plan(found.graph, found.plans[_only(plan, list(found.plans), "plan")], file)

    manifest = results.manifest
    record = manifest.ensemble(
        _only(ensemble, [each.name for each in manifest.ensembles], "ensemble")
    )
    found = results.state(record.settings.state)
    graph = found.graph
    if (suffix in ENSEMBLES) != (step is None):
        raise InputError("give a step for one plan, and none for .ben or .jsonl.")
    if step is not None:
        districts = next(_plans(results, record, chain or 0, step))[0]
        labels = district_labels(record.settings, found)
        return _write_plan(graph, NamedPlan(districts - 1, labels), file)
    by_row = np.argsort(graph.row)
    with new_file(file) as partial:
        ENSEMBLES[suffix](
            (batch[:, by_row] for batch in _plans(results, record, chain, None)), partial
        )
    return None


def _only(name: str | None, names: list[str], kind: str) -> str:
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        fault = f"name the {kind}." if name is None else f'there is no {kind} "{name}".'
        raise InputError(fault, suggestion(name or "", names))
    return name


def _plans(
    results: Results, record: EnsembleRecord, chain: int | None, step: int | None
) -> Iterator[Array]:
    ledger, base = results.views().ledgers[record.name], read_base(results.out, record)
    shards = [
        shard
        for shard in ledger.shards()
        if chain in (None, shard.chain)
        and (step is None or shard.first_step <= step <= shard.last_step)
    ]
    if not shards:
        raise InputError(
            f'ensemble "{record.name}" has no such plan.',
            f"Its chains count from 0 to {len(ledger.chains) - 1}, and its steps from 1 to"
            f" {max(ledger.steps(), default=0):,}.",
        )
    size = max(1, BATCH_CELLS // results.manifest.states[record.settings.state].units)
    for shard in shards:
        plans = shard_plans(results.out / record.folder / "assignments", shard.file)
        first, last = (shard.first_step, shard.last_step) if step is None else (step, step)
        for start in range(first, last + 1, size):
            batch = plans(np.arange(start, min(start + size, last + 1)))
            yield batch if base is None else batch[:, base]


def _labels(plan: NamedPlan) -> Array:
    """Each district's label: a number if all are plain numbers, and otherwise text."""
    if all(re.fullmatch("0|[1-9][0-9]{0,17}", label) for label in plan.labels):
        return np.array(plan.labels).astype(np.int64)
    return np.array(plan.labels, object)


def _write_plan(graph: DualGraph, plan: NamedPlan, file: str | os.PathLike[str]) -> None:
    if Path(file).suffix.lower() == ".csv":
        rows = pd.DataFrame({"unit": graph.unit, "district": _labels(plan)[plan.assignment]})
        write_plan_csv(rows.iloc[np.argsort(graph.row)], file)
        return
    if graph.polygons is None:
        raise InputError("the state was given as a graph, so it has no polygons.", "Export a .csv.")
    import geopandas

    columns = {"district": plan.assignment, "population": graph.population, **graph.tallies}
    units = geopandas.GeoDataFrame(
        columns, geometry=shapely.from_wkb(graph.polygons), crs=graph.projection
    )
    shapes = units.dissolve("district", aggfunc="sum", as_index=False).to_crs("EPSG:4326")
    shapes["district"] = _labels(plan)[shapes["district"]]
    with new_file(file) as partial:
        if partial.suffix.lower() == ".parquet":
            shapes.to_parquet(partial)
        else:
            shapes.to_file(partial, layer="districts")


def _write_graph(state: State, file: str | os.PathLike[str]) -> None:
    """GerryChain and frcw want nodes that count from 0, so ids go in the attribute `unit`."""
    by_row = np.argsort(state.graph.row)
    graph = state.graph.take(by_row).to_networkx()
    for name, plan in state.plans.items():
        taken = name in ("id", "unit") or any(name in data for _, data in graph.nodes(data=True))
        districts = dict(zip(graph, _labels(plan)[plan.assignment[by_row]].tolist(), strict=True))
        nx.set_node_attributes(graph, districts, f"plan_{name}" if taken else name)
    with new_file(file) as partial:
        numbered = nx.convert_node_labels_to_integers(graph, label_attribute="unit")
        partial.write_text(json.dumps(nx.adjacency_data(numbered)))
