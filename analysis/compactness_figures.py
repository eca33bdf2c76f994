"""Draws the figures of Tapp's "Revisiting compactness for district plans", for any results."""

import math
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from manymaps.analysis import figures
from manymaps.analysis.draws import SUBSAMPLE, Draws, Score
from manymaps.analysis.figures import charts
from manymaps.analysis.results import Results
from manymaps.analysis.wording import subsample, title
from manymaps.errors import InputError

__all__ = [
    "compactness_densities",
    "conformal_perimeter_scatter",
    "cut_edge_densities",
    "polsby_popper_scatter",
]
# In the paper's order, from the most geometric to the most discrete.
PERIMETERS = ("total_perimeter", "conformal_perimeter", "conformal_linear_perimeter", "cut_edges")
COMPACTNESS = (*PERIMETERS, "polsby_popper", "conformal_polsby_popper")
CUT_EDGE_MEANS = ("mean_cut_length", "mean_cut_slack", "mean_cut_root_density", "county_cut_share")
SCATTER_POINTS = 3000


def compactness_densities(results: Results, ensembles: Sequence[str] = ()) -> Figure:
    """Draw the distributions of the paper's six compactness scores.

    Each ensemble is a curve. If the ensembles differ in state or number of districts, each such
    group has a column.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensembles: The names of the ensembles. By default, all of them.

    Returns:
        A Matplotlib figure.
    """
    return _densities(results, ensembles, COMPACTNESS)


def cut_edge_densities(results: Results, ensembles: Sequence[str] = ()) -> Figure:
    """Draw the distributions of four scores that describe a plan's cut edges.

    They are the edges' mean length, slack and root density, and the share of them that lie between
    counties. Each ensemble is a curve.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensembles: The names of the ensembles. By default, all of them.

    Returns:
        A Matplotlib figure.
    """
    return _densities(results, ensembles, CUT_EDGE_MEANS)


def polsby_popper_scatter(
    results: Results, ensembles: Sequence[str] = (), by_district: bool = False
) -> Figure:
    """Plot conformal against plain Polsby-Popper, with a panel for each ensemble.

    The points are an even subsample. The correlation in each title is over every plan.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensembles: The names of the ensembles. By default, all of them.
        by_district: Whether each point is one district, in place of a plan's mean.

    Returns:
        A Matplotlib figure.
    """
    view = "districts" if by_district else "plans"
    return _scatter(results, ensembles, view, "polsby_popper", "conformal_polsby_popper")


def conformal_perimeter_scatter(results: Results, ensembles: Sequence[str] = ()) -> Figure:
    """Plot conformal against conformal linear perimeter, with a panel for each ensemble.

    The points are an even subsample. The correlation in each title is over every plan.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensembles: The names of the ensembles. By default, all of them.

    Returns:
        A Matplotlib figure.
    """
    return _scatter(
        results, ensembles, "plans", "conformal_linear_perimeter", "conformal_perimeter"
    )


def _chosen(results: Results, ensembles: Sequence[str]) -> list[Draws]:
    if not (names := ensembles or results.names()):
        raise InputError(f"{results.out} holds no ensemble.")
    return [Draws.with_plans(results, name) for name in names]


def _densities(results: Results, ensembles: Sequence[str], scores: Sequence[str]) -> Figure:
    chosen = _chosen(results, ensembles)
    chamber = {
        each.name: f"{each.settings.state}, {each.settings.districts} districts" for each in chosen
    }
    columns = list(dict.fromkeys(chamber.values()))
    if len(columns) == 1:
        return figures.score_densities(results, list(chamber), scores)

    # A λ keeps its colour across chambers, if it tells the curves of each panel apart.
    curve = {each.name: each.settings.weights or each.settings.method for each in chosen}
    if len({(chamber[name], curve[name]) for name in curve}) < len(curve):
        curve = {name: name for name in curve}
    colours = list(dict.fromkeys(curve.values()))

    figure = charts.panels(len(scores), len(columns), 1.35 * len(scores) + 0.6)
    for draws in chosen:
        column, name = columns.index(chamber[draws.name]), curve[draws.name]
        for series in draws.series(list(map(Score, scores)), draws.subsample_every):
            axes = figure.axes[scores.index(series.score.score) * len(columns) + column]
            charts.density(axes, series.defined(), colours.index(name), name)
    if not any(axes.lines for axes in figure.axes):
        raise InputError(f"no plan of these ensembles has any of {', '.join(scores)}.")
    for place, axes in enumerate(figure.axes):
        row, column = divmod(place, len(columns))
        charts.label(axes, "" if row else columns[column], title(scores[row]))
        axes.set_ylim(bottom=0)
        if not axes.lines:
            axes.set(xticks=[], yticks=[])
            axes.text(0.5, 0.5, "not in the input", ha="center", fontsize=8)
    if any(draws.subsample_every > 1 for draws in chosen):
        note = f"Each curve is from an even subsample of up to {SUBSAMPLE:,} plans."
        figure.suptitle(note, x=0.005, ha="left", fontsize=8)
    charts.legend(figure)
    return figure


def _scatter(results: Results, ensembles: Sequence[str], view: str, x: str, y: str) -> Figure:
    """Plot two columns of a view against each other, with a panel for each ensemble."""
    chosen = _chosen(results, ensembles)
    rows = math.ceil(len(chosen) / 3)
    figure = charts.panels(rows, min(3, len(chosen)), 3 * rows)
    both = f"FROM {view} WHERE ensemble = ? AND {x} IS NOT NULL AND {y} IS NOT NULL"
    names = [title(each) for each in (x, y)]
    if view == "districts":
        names = ["District's " + name.removeprefix("Mean ") for name in names]
    for axes, draws in zip(figure.axes, chosen, strict=False):
        count, r = results.sql(f"SELECT count(*), corr({x}, {y}) {both}", [draws.name]).iloc[0]
        if not count:
            raise InputError(
                f'no plan of ensemble "{draws.name}" has both {x} and {y}.',
                "They need the units' areas and borders. Give the state as polygons.",
            )
        every = min(math.ceil(count / SCATTER_POINTS), max(draws.steps))
        points = results.sql(f"SELECT {x}, {y} {both} AND step % {every} = 0", [draws.name])
        axes.plot(points[x], points[y], ".", color=charts.COLOURS[0], markersize=1.5, alpha=0.5)
        shown = subsample(draws.steps, every).removeprefix("an even subsample of ")
        charts.label(axes, f"{draws.name}: r = {r:.2f}\nshowing {shown}", *names)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4))
            if axis.get_data_interval()[1] >= 10_000:
                axis.set_major_formatter(EngFormatter(sep=""))
    for unused in figure.axes[len(chosen) :]:
        unused.remove()
    return figure
