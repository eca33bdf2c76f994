"""Exports plans, ensembles and graphs as files for other tools."""

import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from manymaps.analysis.results import Results
from manymaps.analysis.stored_plans import (
    choose_ensemble,
    choose_plan,
    choose_state,
    district_frame,
    sampled_plans,
    typed_labels,
)
from manymaps.errors import InputError
from manymaps.geography.graph import DualGraph
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.scoring.cores import CoreMatcher
from manymaps.store.formats.ben_writer import LARGEST, write_ben
from manymaps.store.formats.ensemble_files import write_jsonl
from manymaps.store.formats.plan_csv import new_file, write_plan_csv
from manymaps.store.records import EnsembleRecord

log = logging.getLogger(__name__)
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
    match_cores: bool = False,
) -> None:
    """Write a plan, an ensemble or a state's graph to a file for other tools.

    Units keep the order of the state's input.

    Args:
        out: The study's output folder.
        file: A new file, whose ending chooses what is written. One plan is `.csv` for each unit's
            district, or `.geojson`, `.gpkg` or `.parquet` for district polygons. An ensemble is
            `.ben` or `.jsonl`. A state's graph, for GerryChain, is `.json`.
        ensemble: The name of an ensemble. It may be left out if there is only one.
        chain: A chain, counted from 0. By default, the first for one plan, and all of them for an
            ensemble.
        step: The step of a sampled plan, counted from 1.
        plan: The name of a plan in the study, to write in place of a sampled one.
        state: The state of a named plan or a graph. It may be left out if there is only one.
        match_cores: Whether to give each district the label of the one that it is matched with in
            the reference plan, which the state's `cores` names.
    """
    results, suffix = Results(out), Path(file).suffix.lower()
    if suffix not in (".csv", ".json", *POLYGONS, *ENSEMBLES):
        raise InputError(f"{file} must end in .csv, .json, {', '.join([*POLYGONS, *ENSEMBLES])}.")
    if suffix == ".json" or plan is not None:
        if (ensemble, chain, step) != (None, None, None) or suffix in ENSEMBLES:
            raise InputError("a graph or a named plan belongs to a state, and not to an ensemble.")
    elif (suffix in ENSEMBLES) != (step is None):
        raise InputError("give a step for one plan, and none for .ben or .jsonl.")
    if suffix == ".json" and match_cores:
        raise InputError("a graph keeps its plans' own labels.", "Export a plan to match it.")

    if suffix == ".json":
        _write_graph(choose_state(results, state), file)
    elif suffix in ENSEMBLES:
        _write_ensemble(results, choose_ensemble(results, ensemble), chain, match_cores, file)
    else:
        _write_plan(*choose_plan(results, ensemble, chain, step, plan, state, match_cores), file)


def _write_ensemble(
    results: Results,
    record: EnsembleRecord,
    chain: int | None,
    match_cores: bool,
    file: str | os.PathLike[str],
) -> None:
    state = results.state(record.settings.state)
    by_row, batches = np.argsort(state.graph.row), sampled_plans(results, record, chain, None)
    if match_cores:
        batches = _matched(batches, CoreMatcher(state, record.settings.districts))
    write = ENSEMBLES[Path(file).suffix.lower()]
    with new_file(file) as partial:
        write((batch.take(by_row, axis=1) for batch in batches), partial)


def _matched(batches: Iterator[Array], matcher: CoreMatcher) -> Iterator[Array]:
    """Give plans the reference plan's labels, or their places if a file cannot hold those."""
    numbers = typed_labels(matcher.labels)
    if numbers.dtype.kind != "i" or numbers.max() > LARGEST:
        numbers = np.arange(1, len(numbers) + 1)
        log.warning(
            "An ensemble's file holds small numbers only, so 1, 2, ... stand for districts %s.",
            ", ".join(matcher.labels),
        )
    return (numbers[matcher.renumber(batch - 1)] for batch in batches)


def _write_plan(graph: DualGraph, plan: NamedPlan, file: str | os.PathLike[str]) -> None:
    if Path(file).suffix.lower() == ".csv":
        rows = pd.DataFrame(
            {"unit": graph.unit, "district": typed_labels(plan.labels)[plan.assignment]}
        )
        write_plan_csv(rows.iloc[np.argsort(graph.row)], file)
        return
    shapes = district_frame(graph, plan).to_crs("EPSG:4326")
    with new_file(file) as partial:
        if partial.suffix.lower() == ".parquet":
            shapes.to_parquet(partial)
        else:
            shapes.to_file(partial, layer="districts")


def _write_graph(state: State, file: str | os.PathLike[str]) -> None:
    """Write the graph with nodes that count from 0, as GerryChain and frcw want."""
    by_row = np.argsort(state.graph.row)
    graph = state.graph.take(by_row).to_networkx()
    for name, plan in state.plans.items():
        taken = name in ("id", "unit") or any(name in data for _, data in graph.nodes(data=True))
        districts = dict(
            zip(graph, typed_labels(plan.labels)[plan.assignment[by_row]].tolist(), strict=True)
        )
        nx.set_node_attributes(graph, districts, f"plan_{name}" if taken else name)
    with new_file(file) as partial:
        numbered = nx.convert_node_labels_to_integers(graph, label_attribute="unit")
        partial.write_text(json.dumps(nx.adjacency_data(numbered)))
