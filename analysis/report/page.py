"""Renders the report: one HTML file with the findings, figures, convergence and methods."""

import base64
import shlex
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from manymaps.analysis import figures, wording
from manymaps.analysis.comparison.by_score import (
    Comparison,
    beyond_all,
    compare_with,
    keeps_all_cores,
)
from manymaps.analysis.diagnostics import convergence
from manymaps.analysis.diagnostics.agreement import agreements
from manymaps.analysis.diagnostics.convergence import Diagnosis, Row
from manymaps.analysis.draws import Draws, shares_of
from manymaps.analysis.figures import charts
from manymaps.analysis.reader import ResultsReader
from manymaps.analysis.reference_plans import Plans, ReferencePlan, as_list, find_plans, named_plan
from manymaps.analysis.report import definitions, methods
from manymaps.errors import counted
from manymaps.geography.settings import StateSettings

REPORT = "report.html"
HISTOGRAMS = 8  # in one figure
WIDE_TOLERANCE = 0.1  # above it, the fraction may have been meant as a percentage


class CaptionedFigure(NamedTuple):
    """A figure as an image to embed in the page, with its caption."""

    png: str  # in base 64
    caption: str


class Section(NamedTuple):
    """The diagnostics, comparisons and figures that the report shows for one ensemble."""

    draws: Draws
    diagnosis: Diagnosis
    comparisons: list[Comparison]
    outcomes: list[CaptionedFigure]
    checks: list[CaptionedFigure]


def render(
    results: ResultsReader,
    plans: Plans | None,
    ensemble: str | None,
    shares: Sequence[str],
    state: str | None,
) -> str:
    """Return the report as HTML. The arguments are those of `Results.report`."""
    manifest = results.manifest
    ensembles = [Draws(results, name) for name in results.names(ensemble, state)]
    states = {draws.settings.state: draws.state for draws in ensembles}
    named = [named_plan(results, own, name) for own in states for name in states[own].plans]
    chosen = ensembles[0].settings.state if ensemble else state
    plans = as_list(plans)
    references = [
        each for each in find_plans(results, plans or named, chosen) if each.state in states
    ]
    # The command line cannot be given a plan that is in memory.
    options = [("--plan", each.name) for each in references if plans and not each.is_from_memory]
    if ensemble:
        options.append(("--ensemble", ensemble))
    if state:
        options.append(("--state", state))
    options += [("--share", share) for share in shares]
    sections = [
        _section(draws, references, own_shares)
        for draws, own_shares in zip(ensembles, shares_of(ensembles, shares), strict=True)
    ]
    maps = [
        _captioned(figures.plan_map(results, each), f'Plan "{each.name}" of {each.state}.')
        for each in references
        if states[each.state].projection
    ]
    return _template().render(
        results=results,
        manifest=manifest,
        states=states,
        references=references,
        sections=sections,
        meanings={name: definitions.stored_meanings(ensembles, name) for name in states},
        agreements=agreements(
            results,
            [draws.name for draws in ensembles],
            shares,
            [section.diagnosis.verdict for section in sections],
        ),
        maps=maps,
        command=shlex.join(["manymaps", "report", "out", *map("=".join, options)]),
        densities=_densities(results, ensembles, references),
    )


def _section(draws: Draws, references: list[ReferencePlan], shares: list[str]) -> Section:
    results, name, elections = draws.results, draws.name, draws.ledger.elections
    diagnosis = convergence.diagnose(draws, shares)
    comparisons = compare_with(draws, references, diagnosis.verdict, diagnosis.rows, shares)
    section = Section(draws, diagnosis, comparisons, [], [])
    if not draws.plans:
        return section
    known = {row["score"] for row in diagnosis.rows if row["rank"] is None and not row["election"]}
    own = [score for score in definitions.own_scores(draws) if score in known]
    for first in range(0, len(own), HISTOGRAMS):
        figure = figures.score_histograms(
            results, name, own[first : first + HISTOGRAMS], references
        )
        section.outcomes.append(
            _captioned(figure, "The study's own scores, as Methods defines them.")
        )
    for share in dict.fromkeys([*elections, *shares]):
        caption = (
            f"{draws.share_title(share)}. Each plan's districts are put in order of that share, and"
            " each box shows the districts in one place of that order."
        )
        figure = figures.ranked_shares(results, name, share, references)
        section.outcomes.append(_captioned(figure, caption))
        if share in elections:
            figure = figures.seat_histogram(results, name, share, references)
            caption = f"{draws.seats_title(share)}. A tied district is nobody's seat."
            section.outcomes.append(_captioned(figure, caption))
    if draws.state.projection:
        caption = f'Plans from ensemble "{name}": the last of each chain shown.'
        section.outcomes.append(_captioned(figures.sampled_maps(results, name), caption))
    if draws.around:
        return section

    caption = (
        "Chains that mix well cover the same range, and their autocorrelation soon falls to 0."
    )
    section.checks.append(_captioned(figures.traces(results, name), caption))
    for election in elections[:1]:
        caption = "Where the chains are long enough, the three boxes of each rank are alike."
        section.checks.append(_captioned(figures.settling(results, name, election), caption))
        caption = "Chains that have forgotten their start plans give the same histogram."
        section.checks.append(_captioned(figures.seats_by_chain(results, name, election), caption))
    return section


def _densities(
    results: ResultsReader, ensembles: list[Draws], references: list[ReferencePlan]
) -> list[CaptionedFigure]:
    """Draw a figure for each state and district count, since scores compare only within those."""

    def chamber(draws: Draws) -> tuple[str, int]:
        return draws.settings.state, draws.settings.districts

    drawn = sorted((draws for draws in ensembles if draws.plans), key=chamber)
    return [
        _captioned(
            figures.score_densities(results, [draws.name for draws in group], plans=references),
            f"Scores of plans of {state} with {districts} districts.",
        )
        for (state, districts), group in groupby(drawn, chamber)
    ]


def _captioned(figure: Figure, caption: str) -> CaptionedFigure:
    return CaptionedFigure(base64.b64encode(charts.png(figure)).decode(), caption)


def _headlines(rows: list[Row], state: StateSettings) -> list[Row]:
    """Keep the rows of the headline scores: election by election, then the state's, then shape."""
    elections = [*dict.fromkeys(row["election"] for row in rows if row["election"]), None]
    scores = [*definitions.headline_scores(state), *wording.HEADLINES]
    return sorted(
        (row for row in rows if row["score"] in scores and not row.get("rank")),
        key=lambda row: (elections.index(row["election"]), scores.index(row["score"])),
    )


def _worst_ranks(rows: list[Row]) -> list[Row]:
    """Keep every score, and of each share's ranks the one that is furthest from converging."""
    brief = []
    for _, group in groupby(rows, lambda row: (row["score"], row["election"], not row["rank"])):
        ranks = list(group)
        remark = f", the worst of {len(ranks)}" if len(ranks) > 1 else ""
        brief.append(max(ranks, key=convergence.shortfall) | {"remark": remark})
    return brief


def _unusual(row: Row) -> bool:
    is_judged = not row["forced"] and not keeps_all_cores(row)
    return is_judged and not row["low"] <= row["value"] <= row["high"]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {
        "brief": _worst_ranks,
        "counted": counted,
        "headlines": _headlines,
        "number": wording.number,
        "p_value": wording.p_value,
        "percent": wording.percent,
        "quoted": shlex.quote,
        "rhat": wording.rhat,
        "score": lambda row: wording.title(row["score"], row["election"], row.get("rank")),
        "share_with_error": wording.share_with_error,
        "size": wording.size,
    }
    environment.filters |= filters
    environment.tests |= {
        "unusual": _unusual,
        "beyond_all": beyond_all,
        "keeping_all_cores": keeps_all_cores,
    }
    environment.globals |= {
        "methods": methods,
        "definitions": definitions,
        "convergence": convergence,
    }
    environment.globals["WIDE_TOLERANCE"] = WIDE_TOLERANCE
    return environment.get_template("report.html.jinja")
