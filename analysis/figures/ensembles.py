"""Draws the distributions of an ensemble's scores, and how well its chains mix."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from manymaps.analysis.draws import Draws, Score, quantiles_by_rank
from manymaps.analysis.figures import charts
from manymaps.analysis.reader import ResultsReader
from manymaps.analysis.reference_plans import Plans, find_plans
from manymaps.analysis.wording import subsample, title
from manymaps.errors import InputError
from manymaps.store.scan import Array

SETTLING_RANKS = 33
DENSITIES = ["cut_edges", "polsby_popper", "split_counties", "total_perimeter"]
DENSITIES += ["conformal_perimeter", "max_deviation"]
Scores = Sequence[str | tuple[str, str]]
ELECTION_DENSITIES = ("efficiency_gap", "mean_median", "declination")


def ranked_shares(results: ResultsReader, ensemble: str, share: str, plans: Plans = ()) -> Figure:
    """Draw box plots of the districts' shares, from each plan's lowest to its highest.

    A box shows the median, the middle 50% and the central 95% of the sampled plans at one rank. A
    large ensemble is subsampled evenly, and the title says so.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensemble: The name of an ensemble.
        share: An election, for its first party's share of the vote; or a district score, or a
            district expression such as `"(black + hisp) / vap"`.
        plans: Plans to mark, each a name from the study or the path of an assignment file. A plan
            of another state or number of districts is left out.

    Returns:
        A Matplotlib figure.
    """
    draws = Draws.with_plans(results, ensemble)
    height = 3.8 if draws.settings.districts <= 50 else 6
    figure, every = charts.panels(1, 1, height), draws.subsample_every
    (axes,) = figure.axes
    name = "sampled plans: median, middle 50% and 95%"
    charts.boxes(axes, quantiles_by_rank(draws.ranked_shares(share, every)), gid=name)
    marks = [
        (plan.name, plan.ranked(draws, share))
        for plan in find_plans(results, plans, draws.settings.state)
        if plan.fits(draws)
    ]
    charts.mark_ranks(axes, marks)
    charts.half_line(axes)
    heading = f"{ensemble}: {subsample(draws.steps, every, draws.around)}"
    charts.label(axes, heading, charts.RANK, draws.share_title(share))
    charts.legend(figure)
    return figure


def seat_histogram(
    results: ResultsReader, ensemble: str, election: str, plans: Plans = ()
) -> Figure:
    """Draw a histogram of the seats that an election's first party wins, over every plan.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensemble: The name of an ensemble.
        election: The name of an election.
        plans: Plans to mark, each a name from the study or the path of an assignment file. A plan
            of another state or number of districts is left out.

    Returns:
        A Matplotlib figure.
    """
    draws, score = Draws.with_plans(results, ensemble), Score("seats", election)
    figure = charts.panels(1, 1, 2.8)
    (axes,) = figure.axes
    charts.bars(axes, draws.one(score).defined(), gid="sampled plans")
    found = find_plans(results, plans, draws.settings.state)
    fitting = [plan for plan in found if plan.fits(draws)]
    charts.mark_values(axes, [(plan.name, plan.value(score)) for plan in fitting])
    heading = f"{ensemble}: {subsample(draws.steps, 1, draws.around)}"
    charts.label(axes, heading, draws.seats_title(election), "Share of plans")
    charts.legend(figure)
    return figure


def score_histograms(
    results: ResultsReader, ensemble: str, scores: Scores, plans: Plans = ()
) -> Figure:
    """Draw a histogram of each score over every plan, such as a count of majority-minority districts.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensemble: The name of an ensemble.
        scores: Columns of the `plans` view, or pairs of a score and an election, such as `("seats",
            "GOV12")`.
        plans: Plans to mark, each a name from the study or the path of an assignment file. A plan
            of another state or number of districts is left out.

    Returns:
        A Matplotlib figure.
    """
    draws, wanted = Draws.with_plans(results, ensemble), _scores(scores)
    if not wanted:
        raise InputError("name at least one score to draw.")
    rows = math.ceil(len(wanted) / 2)
    figure = charts.panels(rows, min(2, len(wanted)), 1.9 * rows + 0.5)
    found = find_plans(results, plans, draws.settings.state)
    fitting = [plan for plan in found if plan.fits(draws)]
    for axes, score in zip(figure.axes, wanted, strict=False):
        name = f"{ensemble}: {subsample(draws.steps, 1, draws.around)}"
        values = draws.one(score).defined()
        charts.histogram(axes, values, name)
        charts.mark_values(axes, [(plan.name, plan.value(score)) for plan in fitting])
        lacking = f"Of the {len(values):,} plans that have it" if len(values) < draws.plans else ""
        charts.label(axes, title(*score), lacking, "Share of plans")
    for unused in figure.axes[len(wanted) :]:
        unused.remove()
    charts.legend(figure)
    return figure


def score_densities(
    results: ResultsReader, ensembles: Sequence[str], scores: Scores = (), plans: Plans = ()
) -> Figure:
    """Draw the distributions of scores, with a panel for each and a curve for each ensemble.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensembles: The names of the ensembles.
        scores: Columns of the `plans` view, or pairs of a score and an election, such as `("seats",
            "GOV12")`. By default, the main scores of shape and of each election.
        plans: Plans to mark, each a name from the study or the path of an assignment file. A plan
            is left out unless it has the state and number of districts of every ensemble.

    Returns:
        A Matplotlib figure.
    """
    every_draws = [Draws.with_plans(results, name) for name in ensembles]
    usual: Scores = [
        *DENSITIES,
        *((s, e) for e in every_draws[0].ledger.elections for s in ELECTION_DENSITIES),
    ]
    wanted = _scores(scores or usual)
    curves: dict[Score, list[tuple[Array, int, str]]] = {score: [] for score in wanted}
    for position, draws in enumerate(every_draws):
        name = f"{draws.name}: {subsample(draws.steps, draws.subsample_every, draws.around)}"
        for series in draws.series(wanted, draws.subsample_every):
            curves[series.score].append((series.defined(), position, name))
    curves = {score: found for score, found in curves.items() if found}
    if not curves:
        raise InputError("no plan of these ensembles has any of these scores.")
    rows = math.ceil(len(curves) / 3)
    figure = charts.panels(rows, min(3, len(curves)), 1.7 * rows + 0.2 * len(ensembles) + 0.3)
    references = find_plans(results, plans, every_draws[0].settings.state)
    fitting = [plan for plan in references if all(map(plan.fits, every_draws))]
    for axes, (score, found) in zip(figure.axes, curves.items(), strict=False):
        for curve in found:
            charts.density(axes, *curve)
        charts.mark_values(axes, [(plan.name, plan.value(score)) for plan in fitting])
        charts.label(axes, title(*score))
        axes.set_ylim(bottom=0)
    for unused in figure.axes[len(curves) :]:
        unused.remove()
    charts.legend(figure)
    return figure


def traces(results: ResultsReader, ensemble: str, scores: Scores = ()) -> Figure:
    """Draw each chain's scores step by step, beside their autocorrelation by lag.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensemble: The name of an ensemble.
        scores: Columns of the `plans` view, or pairs of a score and an election, such as `("seats",
            "GOV12")`. By default, cut edges and the seats in the first two elections.

    Returns:
        A Matplotlib figure.
    """
    draws = Draws.with_plans(results, ensemble)
    scores = scores or ["cut_edges", *(("seats", each) for each in draws.ledger.elections[:2])]
    figure = charts.panels(len(scores), 2, 1.8 * len(scores) + 0.4)
    for score, left, right in zip(
        _scores(scores), figure.axes[::2], figure.axes[1::2], strict=True
    ):
        series = draws.one(score)
        every = charts.trace(left, series, draws.chains)
        charts.label(left, title(*score), f"Step (1 in {every:,} shown)" if every > 1 else "Step")
        charts.autocorrelation(right, series)
        charts.label(right, "Autocorrelation", "Lag, in steps")
    figure.axes[0].get_gridspec().set_width_ratios([2, 1])  # type: ignore[union-attr]
    charts.legend(figure)
    return figure


def settling(results: ResultsReader, ensemble: str, share: str) -> Figure:
    """Draw box plots of ranked shares over the first 10%, 50% and 100% of each chain.

    If the chains are long enough, the three boxes of each rank are alike. Of more than 33
    districts, only the 33 ranks nearest to a share of one half are shown.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensemble: The name of an ensemble.
        share: An election, for its first party's share of the vote; or a district score, or a
            district expression such as `"(black + hisp) / vap"`.

    Returns:
        A Matplotlib figure.
    """
    draws = Draws.with_plans(results, ensemble)
    figure, every = charts.panels(1, 1, 3.4), draws.subsample_every
    (axes,) = figure.axes
    shares, count = draws.ranked_shares(share, every), draws.settings.districts
    crossing = int((shares < 0.5).sum(axis=1).mean())
    skipped = max(0, min(crossing - SETTLING_RANKS // 2, count - SETTLING_RANKS))
    chains = draws.split(shares[:, skipped : skipped + SETTLING_RANKS], every)
    for shift, part, colour in (
        (-0.28, 10, "#F3D9A4"),
        (0, 50, "#A8DCC9"),
        (0.28, 100, charts.FILL),
    ):
        start = np.concatenate([chain[: max(1, len(chain) * part // 100)] for chain in chains])
        charts.boxes(
            axes,
            quantiles_by_rank(start),
            skipped + shift,
            0.24,
            color=colour,
            gid=f"first {part}%",
        )
    heading = f"{ensemble}: {subsample(draws.steps, every, draws.around)}"
    if count > SETTLING_RANKS:
        heading += f", at the {SETTLING_RANKS} ranks nearest to 50%"
    charts.label(axes, heading, charts.RANK, draws.share_title(share))
    charts.legend(figure)
    return figure


def seats_by_chain(results: ResultsReader, ensemble: str, election: str) -> Figure:
    """Draw a histogram of the first party's seats for each chain, up to 12, side by side.

    Args:
        results: The results, as `manymaps.open` returns them.
        ensemble: The name of an ensemble.
        election: The name of an election.

    Returns:
        A Matplotlib figure.
    """
    draws, figure = Draws.with_plans(results, ensemble), charts.panels(1, 1, 2.5)
    (axes,) = figure.axes
    shown = draws.chains[: charts.TRACE_CHAINS]
    chains, width = draws.one(Score("seats", election)).chains, 0.85 / len(shown)
    for i, (chain, values, colour) in enumerate(zip(shown, chains, cycle(charts.COLOURS))):
        shift = (i - (len(shown) - 1) / 2) * width
        charts.bars(axes, values, shift, width, color=colour, gid=f"chain {chain}")
    charts.label(axes, ensemble, draws.seats_title(election), "Share of the chain's plans")
    charts.legend(figure)
    return figure


def _scores(scores: Scores) -> list[Score]:
    listed = [scores] if isinstance(scores, str) else scores
    return [Score(each) if isinstance(each, str) else Score(*each) for each in listed]
