"""Computes the metrics and figures that MLflow shows for a finished ensemble."""

import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from manymaps.analysis.comparison.by_score import compare_with
from manymaps.analysis.diagnostics.convergence import Screening, screen
from manymaps.analysis.draws import QUANTILES, RANKED_SHARE, Draws, Score
from manymaps.analysis.reference_plans import named_plan, start_plan
from manymaps.analysis.results import Results
from manymaps.analysis.wording import subsample, title
from manymaps.store.backends.folder import digest
from manymaps.store.records import EnsembleRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WORST = {"rhat": max, "ess_bulk": min, "ess_tail": min}
STATISTICS = ("mean", "sd", "mcse", *WORST)


class Summary(NamedTuple):
    """An ensemble's metrics, and its figures as PNG files."""

    metrics: dict[str, float]
    images: dict[str, bytes] = {}  # by file name


def summarise(results: Results, record: EnsembleRecord) -> Summary:
    """Summarise an ensemble, from the same subsample that its verdict rests on."""
    from manymaps.analysis.figures.charts import png

    draws = Draws(results, record.name)
    if draws.around:
        return Summary(dict(_p_values(draws, draws.around)))
    screening = screen(draws)
    metrics = {
        key: float(value) for key, value in _metrics(draws, screening) if math.isfinite(value)
    }
    return Summary(metrics, {name: png(figure, 100) for name, figure in _figures(draws, screening)})


def _p_values(draws: Draws, plan: str) -> Iterator[tuple[str, float]]:
    """Yield the plan's p-values. The branches' own means would pass for those of the target."""
    if (centre := start_plan(draws, plan)) is None:
        return
    for row in compare_with(draws, [centre])[0].rows:
        if "p_value" in row and row["rank"] is None:
            prefix = "" if row["election"] is None else f"{metric_name(row['election'])}."
            yield f"{prefix}{row['score']}.p_value", row["p_value"]


def _metrics(draws: Draws, screening: Screening) -> Iterator[tuple[str, float]]:
    yield "converged", bool(screening.verdict.converged)
    yield "more_steps", screening.verdict.more_steps or 0
    yield "subsample.every", screening.every
    yield "subsample.plans", sum(steps // screening.every for steps in draws.steps)
    groups = {"worst": list(screening.rows.values())}
    for score, row in screening.rows.items():
        prefix = "" if score.election is None else f"{metric_name(score.election)}."
        if score.rank is None:
            stem = prefix + metric_name(score.score)
            yield from ((f"{stem}.{name}", row[name]) for name in STATISTICS)
        else:
            groups.setdefault(f"{prefix}{RANKED_SHARE}.worst", []).append(row)
    for group, rows in groups.items():
        for name, worst in WORST.items():
            values = [row[name] for row in rows if not math.isnan(row[name])]
            yield f"{group}.{name}", worst(values, default=math.nan)


def _figures(draws: Draws, screening: Screening) -> "Iterator[tuple[str, Figure]]":
    """Draw the figures. Their margins are fixed, since fitting them would draw each twice."""
    from manymaps.analysis.figures import charts

    def figure(x: str, y: str) -> "Figure":
        made = charts.panels(1, 1, 4, fitted=False)
        made.subplots_adjust(left=0.11, right=0.97, bottom=0.2, top=0.92)
        charts.label(made.axes[0], f"{draws.name}: {subsample(draws.steps, screening.every)}", x, y)
        return made

    if (cut_edges := screening.series.get(Score("cut_edges"))) is None:
        return
    trace = figure("Step", title(*cut_edges.score))
    charts.trace(trace.axes[0], cut_edges, draws.chains)
    yield "trace.png", trace

    # Only the first election's, so that a study of twenty elections costs no more.
    for election in draws.ledger.elections[:1]:
        named = (named_plan(draws.results, draws.settings.state, p) for p in draws.state.plans)
        plans, score = [plan for plan in named if plan.fits(draws)], Score("seats", election)
        seats = figure(draws.seats_title(election), "Share of plans")
        charts.bars(seats.axes[0], screening.series[score].defined())
        charts.mark_values(seats.axes[0], [(plan.name, plan.value(score)) for plan in plans])
        charts.legend(seats)
        yield "seats.png", seats

        ranks = [screening.rows.get(each, {}) for each in draws.ranks() if each.share == election]
        shares = figure(charts.RANK, draws.share_title(election))
        quantiles = np.array([[row.get(name, np.nan) for row in ranks] for name in QUANTILES])
        charts.boxes(shares.axes[0], quantiles)
        charts.mark_ranks(
            shares.axes[0], [(plan.name, plan.ranked(draws, election)) for plan in plans]
        )
        charts.legend(shares)
        yield "ranked_shares.png", shares


def metric_name(text: str) -> str:
    """Return a name as a unique key for MLflow, which refuses most punctuation."""
    safe = re.sub(r"[^\w -]", "_", text)[:100]
    # "worst" begins metrics of our own.
    return safe if safe == text != "worst" else f"{safe}-{digest(text)[:6]}"
