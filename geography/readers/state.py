"""Reads a state's files into a `State`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from pyproj import CRS
from pyproj.exceptions import CRSError

from manymaps.errors import InputError
from manymaps.geography.columns import unit_fields
from manymaps.geography.graph import DualGraph
from manymaps.geography.plans import NamedPlan, labelled_plan
from manymaps.geography.readers.plan_files import read_plan
from manymaps.geography.readers.tables import JoinedColumns, join
from manymaps.geography.readers.units import Units, read_units
from manymaps.geography.repair.bridges import add_bridges
from manymaps.geography.repair.log import RepairLog
from manymaps.geography.repair.polygons import measure_polygons
from manymaps.geography.settings import PlanFile, StateSettings
from manymaps.geography.state import State


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause Python's cycle collector, which would scan a state's many objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def read_state(settings: StateSettings, folder: Path) -> State:
    """Read and check a state's files, whose paths are relative to `folder`.

    Columns and plans come before the polygons, which take longer, so that a fault shows early.
    """
    log = RepairLog()
    units = read_units(folder / settings.file, settings.layer, settings.id)
    ids, source = units.table.ids, units.table.source
    if settings.tables and not units.has_ids:
        raise InputError(
            f"{settings.tables[0].file} is joined by id, and the units of {source} have none.",
            'Add id = "COLUMN" to the state\'s table.',
        )
    columns = join(units.table, settings.tables, folder, log)
    fields = unit_fields(columns, settings.population, settings.county, settings.read_columns())
    _refuse_repeated_votes(settings, columns)
    for name, parts in settings.composites.items():
        for party, column in settings.elections[name].items():
            votes = [fields["tallies"][settings.elections[part][party]] for part in parts]
            fields["tallies"][column] = np.mean(votes, axis=0)
    fields["regions"] = {name: columns.labels(name) for name in settings.regions}
    fields["row"] = np.arange(len(ids)) if units.rows is None else units.rows
    plans = {name: _named_plan(name, settings, columns, folder) for name in settings.plans}
    if units.polygons is None:
        fields |= units.measures or {}
    else:
        crs = _coordinate_system(units, settings, log)
        fields |= measure_polygons(units.polygons, crs, ids, source, log)
    graph = add_bridges(DualGraph(**fields), settings.bridges, source, log).canonical()
    order = pd.Index(ids).get_indexer(graph.unit)
    plans = {name: NamedPlan(plan.assignment[order], plan.labels) for name, plan in plans.items()}
    return State.of(settings, graph, plans, log.sentences, log.flagged)


def _refuse_repeated_votes(settings: StateSettings, columns: JoinedColumns) -> None:
    for election, parties in settings.elections.items():
        ours, theirs = parties.values()
        if election not in settings.composites and columns.is_one_column(ours, theirs):
            raise InputError(
                f'election "{election}" has the column "{ours}" for both parties, so every district'
                " would be a tie.",
                "Give each party its own column.",
            )


def _named_plan(
    name: str, settings: StateSettings, columns: JoinedColumns, folder: Path
) -> NamedPlan:
    """Read one of the state's named plans, from a file or from a column."""
    plan = settings.plans[name]
    if isinstance(plan, PlanFile):
        return read_plan(folder / plan.file, columns.ids, settings.id, plan.id, plan.column)
    if plan.lower().endswith(".csv"):
        raise InputError(f'plan "{name}" is a file, so write it as {{ file = "{plan}" }}.')
    source = f'plan "{name}" (column "{plan}" of {columns.source(plan)})'
    return labelled_plan(columns.labels(plan), columns.ids, source)


def _coordinate_system(units: Units, settings: StateSettings, log: RepairLog) -> CRS:
    """Return the polygons' coordinate system: the study's, or else the file's."""
    try:
        crs = units.crs if settings.crs is None else CRS(settings.crs)
    except CRSError as error:
        raise InputError(
            f'crs = "{settings.crs}" is not a coordinate system.', 'Write it like "EPSG:4326".'
        ) from error
    if crs is None or crs.geodetic_crs is None or crs.name.startswith("Undefined"):
        raise InputError(
            f"{units.table.source} does not say which coordinate system it is in.",
            'Give it in the state\'s table, as crs = "EPSG:...". Degrees are often "EPSG:4326".',
        )
    if units.crs is not None and not crs.equals(units.crs, ignore_axis_order=True):
        log.add(f'Read the coordinates as "{crs.name}", though the file says "{units.crs.name}".')
    return crs
