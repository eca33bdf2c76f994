"""Draws a map of where a state was repaired or bridged, and where its plans are in pieces."""

import math

import geopandas
import numpy as np
import pandas as pd
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from manymaps.errors import InputError
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.jit import Array

PANELS_ACROSS = 3


def repair_map(states: dict[str, State]) -> Figure:
    """Draw a panel for each kind of fault in each state, since one unit often has several."""
    panels = [
        (name, state, kind, units)
        for name, state in states.items()
        if state.graph.polygons is not None
        for kind, units in _units_by_fault(state).items()
    ]
    if not panels:
        raise InputError("a map needs polygons, and no state in the study has them.")
    across = min(PANELS_ACROSS, len(panels))
    down = math.ceil(len(panels) / across)
    figure = Figure(figsize=(5 * across, 4.5 * down), dpi=150, layout="constrained")
    for number, (name, state, kind, units) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        _draw(axes, state, units, bridges=kind == "bridge")
        count = f" ({len(units):,} of {len(state.graph.unit):,} units)" if len(units) else ""
        axes.set_title(f"{name}: {kind}{count}", parse_math=False, fontsize=11)
    return figure


def _units_by_fault(state: State) -> dict[str, Array]:
    """Return the positions of the units that have each kind of fault."""
    graph = state.graph
    flagged = {kind: pd.Index(graph.unit).get_indexer(ids) for kind, ids in state.flagged.items()}
    flagged["bridge"] = np.unique(graph.edges[graph.is_bridge])
    for name, plan in state.plans.items():
        flagged[f'cut off in "{name}"'] = _cut_off(plan, state)
    found = {kind: units for kind, units in flagged.items() if len(units)}
    return found or {"no trouble": np.zeros(0, int)}


def _cut_off(plan: NamedPlan, state: State) -> Array:
    """Return the units that lie outside the largest piece of their district."""
    pieces = state.graph.pieces(plan.assignment)
    largest = {plan.assignment[piece[0]]: piece for piece in reversed(pieces)}
    return np.setdiff1d(np.arange(len(plan.assignment)), np.concatenate(list(largest.values())))


def _draw(axes: Axes, state: State, units: Array, bridges: bool) -> None:
    graph = state.graph
    polygons = shapely.from_wkb(graph.polygons)
    geopandas.GeoSeries(polygons).plot(ax=axes, color="#eeeeee", edgecolor="#aaaaaa", linewidth=0.2)
    if len(units):
        marked = geopandas.GeoSeries(polygons[units])
        marked.plot(ax=axes, color="#f2b279", edgecolor="#a04500", linewidth=0.4)
    # Dots, because a city precinct can be smaller than a pixel.
    inside = shapely.get_coordinates(shapely.point_on_surface(polygons))
    axes.scatter(inside[units, 0], inside[units, 1], s=4, color="#a04500", zorder=3)
    if bridges:
        axes.plot(*inside[graph.edges[graph.is_bridge]].T, color="#0060a8", linewidth=1.5)
    axes.set_axis_off()
