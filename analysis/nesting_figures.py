"""The figures of Donnay's "3:1 Nesting Rules in Redistricting", for any results.

They set ensembles side by side: nested and unnested, or nested in different House maps. The
paper's convergence checks are `traces`, `settling` and `seats_by_chain` in `figures`.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from manymaps.analysis.draws import Draws, Score, quantiles
from manymaps.analysis.figures import charts
from manymaps.analysis.reference_plans import Plans, find_plans
from manymaps.analysis.results import Results
from manymaps.errors import InputError, suggestion

__all__ = ["ranked_shares_side_by_side", "seats_side_by_side"]
SPAN = 0.84  # of the space between two seat counts or ranks, for all the ensembles


def seats_side_by_side(
    results: Results,
    ensembles: Sequence[str],
    election: str,
    plans: Plans = (),
    exact: pd.DataFrame | None = None,
    log: bool = False,
) -> Figure:
    """The first party's seats in each ensemble. One on a `base` is named with its House seats.

    `exact` is `manymaps.nestings(...).seats()`. `log` shows the tails that chains do not reach.
    """
    chosen, score = _comparable(results, ensembles, election), Score("seats", election)
    figure = charts.panels(1, 1, 3)
    (axes,) = figure.axes
    for draws, place in zip(chosen, _places(len(chosen)), strict=True):
        name = draws.name
        if base := draws.settings.base:
            (house,) = [each for each in find_plans(results, base) if each.state == _state(draws)]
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
    subjects = find_plans(results, plans, _state(chosen[0]))
    fitting = [plan for plan in subjects if any(map(plan.fits, chosen))]
    charts.mark_values(axes, [(plan.name, plan.value(score)) for plan in fitting])
    charts.label(axes, "", chosen[0].seats_title(election), "Share of plans")
    charts.legend(figure)
    return figure


def ranked_shares_side_by_side(results: Results, ensembles: Sequence[str], election: str) -> Figure:
    """Box plots of the districts' vote shares in rank order, for each ensemble."""
    chosen, figure = _comparable(results, ensembles, election), charts.panels(1, 1, 3.8)
    (axes,) = figure.axes
    for draws, place in zip(chosen, _places(len(chosen)), strict=True):
        by_rank = draws.ranked_shares(election, draws.subsample_every).T
        boxes = np.transpose([quantiles(shares[~np.isnan(shares)]) for shares in by_rank])
        charts.boxes(axes, boxes, **place, alpha=0.7, gid=draws.name)
    charts.half_line(axes)
    heading = "Median, middle 50% and 95%"
    heading += ", of even subsamples" * any(draws.subsample_every > 1 for draws in chosen)
    charts.label(axes, heading, charts.RANK, chosen[0].share_title(election))
    charts.legend(figure)
    return figure


def _state(draws: Draws) -> str:
    return str(draws.settings.state)


def _places(count: int) -> list[charts.Style]:
    width = SPAN / count
    return [
        {"shift": (i - (count - 1) / 2) * width, "width": width, "color": colour}
        for i, colour in zip(range(count), cycle(charts.COLOURS))
    ]


def _comparable(results: Results, ensembles: Sequence[str], election: str) -> list[Draws]:
    """Their states may differ, as a House graph does from its precincts, but one axis must do."""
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
