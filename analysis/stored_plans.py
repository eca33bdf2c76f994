"""Reads sampled and named plans from the results, as arrays or as GeoDataFrames."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import shapely

from manymaps.analysis.reader import ResultsReader
from manymaps.errors import InputError, suggestion
from manymaps.geography.graph import DualGraph
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.scoring.cores import matched_plan
from manymaps.store.formats.ensemble_files import BATCH_CELLS
from manymaps.store.records import EnsembleRecord
from manymaps.store.scan import Array, shard_plans
from manymaps.store.shards import read_base
from manymaps.study.setup import district_labels

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


def choose_state(results: ResultsReader, name: str | None) -> State:
    """Return the state of that name, or the only state if `name` is None."""
    return results.state(_only(name, list(results.manifest.states), "state"))


def choose_ensemble(results: ResultsReader, name: str | None) -> EnsembleRecord:
    """Return the record of the ensemble of that name, or of the only one if `name` is None."""
    manifest = results.manifest
    return manifest.ensemble(_only(name, [each.name for each in manifest.ensembles], "ensemble"))


def choose_plan(
    results: ResultsReader,
    ensemble: str | None,
    chain: int | None,
    step: int | None,
    plan: str | None,
    state: str | None,
    match_cores: bool = False,
) -> tuple[DualGraph, NamedPlan]:
    """Return a state's graph and one plan: the named `plan`, or the one at `chain` and `step`.

    With `match_cores`, its districts have the labels of the state's reference plan.
    """
    if plan is not None:
        if (ensemble, chain, step) != (None, None, None):
            raise InputError("a named plan belongs to a state, and not to an ensemble.")
        found = choose_state(results, state)
        chosen = found.plans[_only(plan, list(found.plans), "plan")]
    else:
        record = choose_ensemble(results, ensemble)
        if step is None:
            raise InputError("give a step for a sampled plan, or the name of a plan.")
        found = results.state(record.settings.state)
        districts = next(sampled_plans(results, record, chain or 0, step))[0]
        chosen = NamedPlan(districts - 1, district_labels(record.settings, found))
    return found.graph, matched_plan(found, chosen.assignment) if match_cores else chosen


def _only(name: str | None, names: list[str], kind: str) -> str:
    """Return `name` if it is among `names`. None stands for the only one."""
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        fault = f"name the {kind}." if name is None else f'there is no {kind} "{name}".'
        raise InputError(fault, suggestion(name or "", names))
    return name


def sampled_plans(
    results: ResultsReader, record: EnsembleRecord, chain: int | None, step: int | None
) -> Iterator[Array]:
    """Yield an ensemble's plans in batches, as [plan, unit], with districts numbered from 1.

    A `chain` or a `step` of None stands for all of them.
    """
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


def typed_labels(labels: list[str]) -> Array:
    """Return each district's label: a number if all are plain numbers, and otherwise text."""
    if all(re.fullmatch("0|[1-9][0-9]{0,17}", label) for label in labels):
        return np.array(labels).astype(np.int64)
    return np.array(labels, object)


def unit_frame(graph: DualGraph, plan: NamedPlan) -> "GeoDataFrame":
    """Return a row for each unit, with its id and its district's label, in the input's order."""
    units = _units(graph, typed_labels(plan.labels)[plan.assignment])
    units.insert(0, "unit", graph.unit)
    return units.iloc[np.argsort(graph.row)].reset_index(drop=True)


def district_frame(graph: DualGraph, plan: NamedPlan) -> "GeoDataFrame":
    """Return a row for each district, with its label, its sums and its units' polygons joined."""
    districts = _units(graph, plan.assignment).dissolve("district", aggfunc="sum", as_index=False)
    districts["district"] = typed_labels(plan.labels)[districts["district"]]
    return districts


def _units(graph: DualGraph, district: Array) -> "GeoDataFrame":
    if graph.polygons is None:
        raise InputError(
            "the state was given as a graph, so it has no polygons.",
            "Export a .csv, which has each unit's district.",
        )
    import geopandas  # slow, and not needed for other exports

    columns = {"district": district, "population": graph.population, **graph.tallies}
    return geopandas.GeoDataFrame(
        columns, geometry=shapely.from_wkb(graph.polygons), crs=graph.projection
    )
