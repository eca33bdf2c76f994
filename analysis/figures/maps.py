"""Draws maps of plans."""

import math
from collections.abc import Sequence

import networkx as nx
import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from scipy.spatial import KDTree

from manymaps.analysis.draws import Draws
from manymaps.analysis.figures import charts
from manymaps.analysis.reader import ResultsReader
from manymaps.analysis.reference_plans import PlanSource, ReferencePlan, find_plans
from manymaps.errors import InputError
from manymaps.store.scan import Array

FILLS = ("#BBD5E8", "#F6DDA9", "#BFE3D0", "#E8C6D8", "#D9D9D9", "#D5CCEB", "#EFEFB8")
MOST_LABELS = 40


class StateMap:
    """The polygons of a state's units, prepared for drawing maps of its plans."""

    def __init__(self, results: ResultsReader, state: str) -> None:
        self.state = results.state(state)
        graph = self.state.graph
        if graph.polygons is None:
            raise InputError(
                f'state "{state}" has no polygons, so its plans have no maps.',
                "Give the study a file of polygons in place of the graph.",
            )
        polygons = shapely.from_wkb(graph.polygons)
        self.edges, self.outer = graph.edges, graph.outer_border > 0
        self.centres = shapely.get_coordinates(shapely.point_on_surface(polygons))
        self.bounds = shapely.total_bounds(polygons)
        # Holes must wind against their shells to stay empty.
        parts, unit = shapely.get_parts(shapely.orient_polygons(polygons), return_index=True)
        rings, part = shapely.get_rings(parts, return_index=True)
        self.points, ring = shapely.get_coordinates(rings, return_index=True)
        self.unit = unit[part[ring]]
        self.codes = np.where(np.diff(ring, prepend=-1), Path.MOVETO, Path.LINETO)

    def matched(self, assignment: Array) -> tuple[Array, list[str]]:
        """Return a plan's assignment and labels, under its matching to the reference plan."""
        from manymaps.scoring.cores import matched_plan  # numba is slow to import

        plan = matched_plan(self.state, assignment)
        return plan.assignment, plan.labels

    def figure(self, plans: Sequence[tuple[str, Array, Sequence[str]]]) -> Figure:
        """Draw a map for each plan, given as its title, assignment and districts' labels."""
        west, south, east, north = self.bounds
        columns = min(2, len(plans))
        rows = math.ceil(len(plans) / 2)
        height = charts.WIDTH / columns * (north - south) / (east - west)
        figure = charts.panels(rows, columns, rows * (min(height, 5 / columns) + 0.35))
        for axes in figure.axes:
            axes.set(xlim=(west, east), ylim=(south, north), aspect="equal")
            axes.set_axis_off()
        for axes, (name, assignment, labels) in zip(figure.axes, plans, strict=False):
            self._draw(axes, assignment, 1.5 / columns)
            if len(labels) <= MOST_LABELS:
                self._label(axes, assignment, labels)
            charts.label(axes, name)
        return figure

    def _draw(self, axes: Axes, assignment: Array, line: float) -> None:
        neighbours = nx.Graph(np.unique(assignment[self.edges], axis=0).tolist())
        neighbours.remove_edges_from(list(nx.selfloop_edges(neighbours)))
        colour, by_point = nx.greedy_color(neighbours, "smallest_last"), assignment[self.unit]
        for district in np.unique(assignment):
            path = Path(self.points[by_point == district], self.codes[by_point == district])
            # Filling over the units' strokes leaves only the district's, with no need to dissolve.
            stroke = PathPatch(path, fill=False, color="#333333", linewidth=line, joinstyle="round")
            fill = PathPatch(path, color=FILLS[colour[district] % len(FILLS)], linewidth=line / 6)
            for patch in (stroke, fill):
                axes.add_artist(patch).set(clip_on=False, in_layout=False)

    def _label(self, axes: Axes, assignment: Array, labels: Sequence[str]) -> None:
        """Write each district's label on the unit that lies deepest inside it."""
        cut = self.edges[assignment[self.edges[:, 0]] != assignment[self.edges[:, 1]]]
        border = np.concatenate([self.centres[cut].mean(axis=1), self.centres[self.outer]])
        depth = KDTree(border).query(self.centres)[0]
        for district, name in enumerate(labels):
            x, y = self.centres[np.where(assignment == district, depth, -1).argmax()]
            axes.text(x, y, charts.plain(name), ha="center", va="center", fontsize=8, weight="bold")


def plan_map(
    results: ResultsReader,
    plan: PlanSource | ReferencePlan,
    state: str | None = None,
    *,
    match_cores: bool = False,
) -> Figure:
    """Draw a map of a named plan or an assignment file. The state must have polygons.

    Args:
        results: The results, as `manymaps.open` returns them.
        plan: A plan's name in the study, or the path of an assignment file.
        state: The plan's state. By default, the first state that has the plan.
        match_cores: Whether to give each district the label of the one that it is matched with in
            the reference plan, which the state's `cores` names.

    Returns:
        A Matplotlib figure.
    """
    found = find_plans(results, [plan], state)
    reference = next((each for each in found if each.state == state), found[0])
    name = f'{reference.state}: plan "{reference.name}"'
    state_map, shown = StateMap(results, reference.state), (reference.assignment, reference.labels)
    if match_cores:
        shown = state_map.matched(reference.assignment)
    return state_map.figure([(name, *shown)])


def sampled_maps(results: ResultsReader, ensemble: str, *, match_cores: bool = False) -> Figure:
    """Draw maps of the last plan of each of an ensemble's first four chains.

    The choice is fixed so that no plan is picked for its looks. The state must have polygons.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensemble: The name of an ensemble.
        match_cores: Whether to give each district the label of the one that it is matched with in
            the reference plan, which the state's `cores` names.

    Returns:
        A Matplotlib figure.
    """
    draws = Draws.with_plans(results, ensemble)
    state_map, plans = StateMap(results, draws.settings.state), []
    for chain, steps in zip(draws.chains[:4], draws.steps, strict=False):
        plan = draws.last_plan(chain)
        assignment, labels = state_map.matched(plan) if match_cores else (plan, [])
        plans.append((f"Chain {chain}, step {steps:,}", assignment, labels))
    return state_map.figure(plans)
