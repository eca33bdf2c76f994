"""A state: its graph, its elections and its named plans."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from pyproj import CRS
from pyproj.exceptions import CRSError

from manymaps.errors import InputError
from manymaps.geography.columns import UnitTable
from manymaps.geography.exchange import dual_graph
from manymaps.geography.graph import DualGraph
from manymaps.geography.plans import NamedPlan, named_plan, read_plan
from manymaps.geography.polygons import measure_polygons
from manymaps.geography.readers import Units, read_units
from manymaps.geography.settings import StateSettings


@dataclass(frozen=True, eq=False)
class State:
    graph: DualGraph
    elections: dict[str, dict[str, str]] = field(default_factory=dict)  # party -> its tally
    plans: dict[str, NamedPlan] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)


def read_state(settings: StateSettings, folder: Path) -> State:
    """Read and check a state's files, whose paths are relative to `folder`."""
    units = read_units(folder / settings.file)
    table = units.table.with_ids(settings.id)
    if len(table.frame) < 2:
        raise InputError(f"{table.source} has fewer than two units.")
    repairs: list[str] = []
    if units.polygons is None:
        measured = units.measures or {}
    else:
        # Repairs and sums of lengths go by position, so the rows' order must not reach them.
        by_id = np.argsort(table.frame.index.to_numpy(str))
        table = UnitTable(table.frame.iloc[by_id], table.source)
        measured, repairs = measure_polygons(
            units.polygons[by_id], _crs(units, settings), table.frame.index.to_numpy(), table.source
        )
    graph = dual_graph(
        table, measured, settings.population, settings.county, settings.summed_columns()
    ).canonical()
    plans = {
        name: named_plan(pd.Series(table.labels(plan), table.frame.index), graph, f'plan "{name}"')
        if isinstance(plan, str)
        else read_plan(folder / plan.file, graph)
        for name, plan in settings.plans.items()
    }
    return State(graph, settings.elections, plans, repairs)


def _crs(units: Units, settings: StateSettings) -> CRS:
    try:
        crs = units.crs if settings.crs is None else CRS(settings.crs)
    except CRSError as error:
        raise InputError(f'crs = "{settings.crs}" is not a coordinate system.') from error
    if crs is None or crs.geodetic_crs is None:
        raise InputError(
            f"{units.table.source} does not say which coordinate system it is in.",
            'Give it in the state\'s table, as crs = "EPSG:...". Degrees are often "EPSG:4326".',
        )
    return crs
