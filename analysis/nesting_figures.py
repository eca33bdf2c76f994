"""Draws the figures of Donnay's "3:1 Nesting Rules in Redistricting", for any results.

They set ensembles side by side: nested and unnested, or nested in different House maps. The
paper's convergence checks are `traces`, `settling` and `seats_by_chain` in `figures`.
"""

from collections.abc import Sequence
from itertools import cycle

import pandas as pd
from matplotlib.figure import Figure

from manymaps.analysis.draws import Draws, Score, quantiles_by_rank
from manymaps.analysis.figures import charts
from manymaps.analysis.reader import ResultsReader
from manymaps.analysis.reference_plans import Plans, find_plans
from manymaps.errors import InputError, suggestion

__all__ = ["ranked_shares_side_by_side", "seats_side_by_side"]
GROUP_WIDTH = 0.84  # of the space between two seat counts or ranks, for all the ensembles


def seats_side_by_side(
    results: ResultsReader,
    ensembles: Sequence[str],
    election: str,
    plans: Plans = (),
    exact: pd.DataFrame | None = None,
    log: bool = False,
) -> Figure:
    """Draw histograms of the first party's seats in several ensembles, side by side.

    The legend gives the party's House seats for each ensemble that is nested in a `base` plan.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensembles: The names of the ensembles. They must have the same number of districts.
        election: The name of an election.
        plans: Plans to mark, each a name from the study or the path of an assignment file. A plan
            of another state or number of districts is left out.
        exact: The exact counts from `manymaps.nestings(...).seats()`, to draw as points.
        log: Whether to use a logarithmic scale, which shows the tails that chains do not reach.

    Returns:
        A Matplotlib figure.
    """
    chosen, score = _comparable(results, ensembles, election), Score("seats", election)
    figure = charts.panels(1, 1, 3)
    (axes,) = figure.axes
    for draws, place in zip(chosen, _side_by_side(len(chosen)), strict=True):
        name = draws.name
        if base := draws.settings.base:
            (house,) = [
                each for each in find_plans(results, base) if each.state == draws.settings.state
            ]
            name += f" (House: {house.value(score):.0f} of {house.districts})"
        charts.bars(axes, draws.one(score).defined(), **place, gid=name)
    if exact is not None:
        rows = exact[exact["election"] == election]
        if rows.empty:
            raise InputError(f'the exact counts have no election "{election}".')
        counts = [int(count) for count in rows["plans"]]  # which can pass 2⁶⁴
        shares = [count / sum(counts) for count in counts]
        axes.plot(rows["seats"], shares, "ko", markersize=3.5, gid="exact, of all nested plans")
    if log:
        axes.set_yscale("log")
    references = find_plans(results, plans, chosen[0].settings.state)
    fitting = [plan for plan in references if any(map(plan.fits, chosen))]
    charts.mark_values(axes, [(plan.name, plan.value(score)) for plan in fitting])
    charts.label(axes, "", chosen[0].seats_title(election), "Share of plans")
    charts.legend(figure)
    return figure


def ranked_shares_side_by_side(
    results: ResultsReader, ensembles: Sequence[str], election: str
) -> Figure:
    """Draw box plots of the districts' ranked vote shares in several ensembles, side by side.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensembles: The names of the ensembles. They must have the same number of districts.
        election: The name of an election.

    Returns:
        A Matplotlib figure.
    """
    chosen, figure = _comparable(results, ensembles, election), charts.panels(1, 1, 3.8)
    (axes,) = figure.axes
    for draws, place in zip(chosen, _side_by_side(len(chosen)), strict=True):
        boxes = quantiles_by_rank(draws.ranked_shares(election, draws.subsample_every))
        charts.boxes(axes, boxes, **place, alpha=0.7, gid=draws.name)
    charts.half_line(axes)
    heading = "Median, middle 50% and 95%"
    if any(draws.subsample_every > 1 for draws in chosen):
        heading += ", of even subsamples"
    charts.label(axes, heading, charts.RANK, chosen[0].share_title(election))
    charts.legend(figure)
    return figure


def _side_by_side(count: int) -> list[charts.Style]:
    """Return the shift, width and colour of each ensemble's bars or boxes."""
    width = GROUP_WIDTH / count
    return [
        {"shift": (i - (count - 1) / 2) * width, "width": width, "color": colour}
        for i, colour in zip(range(count), cycle(charts.COLOURS))
    ]


def _comparable(results: ResultsReader, ensembles: Sequence[str], election: str) -> list[Draws]:
    """Read the ensembles, and refuse any that do not count the same seats.

    Their states may differ, as a House graph does from its precincts.
    """
    chosen = [Draws.with_plans(results, name) for name in ensembles]
    if not chosen:
        raise InputError("name at least one ensemble.")
    for draws in chosen:
        if election not in draws.ledger.elections:
            raise InputError(
                f'ensemble "{draws.name}" has no election "{election}".',
                suggestion(election, draws.ledger.elections),
            )
        if (own := draws.seats_title(election)) != (first := chosen[0].seats_title(election)):
            raise InputError(
                f'ensembles "{chosen[0].name}" and "{draws.name}" do not count the same seats.',
                f"One has: {first}. The other has: {own}.",
            )
    return chosen
