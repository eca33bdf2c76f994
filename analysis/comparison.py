"""Where a plan stands among an ensemble's, score by score."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from manymaps.analysis import mixing
from manymaps.analysis.convergence import Row, Verdict, measure, screen
from manymaps.analysis.draws import Draws, Score, Series
from manymaps.analysis.subjects import PlanSource, Subject, find_plans
from manymaps.analysis.wording import number, percent, size, title
from manymaps.errors import InputError, counted

if TYPE_CHECKING:
    from manymaps.analysis.results import Results

COLUMNS = [
    *("ensemble", "score", "election", "value", "below", "equal", "above", "mcse"),
    *("median", "low", "high", "plans", "ess", "finding", "contiguous", "converged", "verdict"),
]


class Comparison(NamedTuple):
    """One plan against one ensemble. There are no rows if they cannot be compared."""

    plan: Subject
    ensemble: str
    rows: list[Row]
    verdict: Verdict | None
    notes: list[str]


def compare(results: "Results", plan: PlanSource, ensemble: str | None = None) -> list[Comparison]:
    """The plan against each ensemble of its state."""
    subjects = find_plans(results, plan)
    ensembles = [Draws(results, name) for name in results.names(ensemble)]
    found = [each for draws in ensembles for each in against(draws, subjects)]
    if not any(each.rows for each in found):
        raise InputError(
            f'no ensemble can be compared with plan "{subjects[0].name}".',
            *(note for each in found for note in each.notes),
            f'Draw one of state "{subjects[0].state}" with districts = {subjects[0].districts}.',
        )
    return found


def against(
    draws: Draws,
    subjects: Sequence[Subject],
    verdict: Verdict | None = None,
    measured: Sequence[Row] = (),
) -> list[Comparison]:
    """Each plan of the ensemble's state against it. A diagnosis can supply the last two."""
    subjects = [each for each in subjects if each.state == draws.settings["state"]]
    fitting = {i: each for i, each in enumerate(subjects) if each.fits(draws) and draws.plans}
    known = {Score(row["score"], row["election"], row["rank"]): row for row in measured}
    scores, standings = draws.scores(), {}
    for series in draws.series(scores if fitting else []):
        summary = known.get(series.score) or measure(series)
        for i, subject in fitting.items():
            standings[i, series.score] = _standing(series, summary, subject.value(series.score))

    comparisons = []
    for i, subject in enumerate(subjects):
        if i not in fitting:
            comparisons.append(Comparison(subject, draws.name, [], None, [_misfit(draws, subject)]))
            continue
        verdict = verdict or screen(draws).verdict
        shared = {"ensemble": draws.name, "contiguous": not subject.faults}
        shared |= {"converged": verdict.converged, "verdict": str(verdict)}
        scored = {score: standings[i, score] for score in scores if (i, score) in standings}
        rows = [shared | row for row in scored.values() if row]
        notes = _broken_rules(draws, subject) + [
            f'Plan "{subject.name}" has no {score}.' for score, row in scored.items() if not row
        ]
        comparisons.append(Comparison(subject, draws.name, rows, verdict, notes))
    return comparisons


def table(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    return pd.DataFrame([row for each in comparisons for row in each.rows], columns=COLUMNS)


def beyond_all(row: Row) -> bool:
    return 1 in (row["below"], row["above"])


def _standing(series: Series, summary: Row, value: float) -> Row:
    """Shares of the plans that have the score. `mcse` is the largest of their three errors."""
    if math.isnan(value):
        return {}
    sides, side = np.sign(series.defined() - value), np.sign(series.matrix() - value)
    counts = {which: np.count_nonzero(sides == which) for which in (-1, 0, 1)}
    seen = [which for which, count in counts.items() if count]
    errors = [
        mixing.mcse(np.where(np.isnan(side), np.nan, side == which))
        for which in (seen if len(seen) == 3 else seen[1:])  # two shares have the same error
    ]
    row = {
        **{key: summary[key] for key in ("score", "election", "median", "low", "high", "plans")},
        "value": value,
        "below": counts[-1] / len(sides),
        "equal": counts[0] / len(sides),
        "above": counts[1] / len(sides),
        # No error can be estimated for a share that no plan fell in, and 0 would claim certainty.
        "mcse": np.fmax.reduce([np.nan, *errors]),
        "ess": min(summary["ess_bulk"], summary["ess_tail"]),
    }
    return row | {"finding": _finding(row)}


def _finding(row: Row) -> str:
    value = f"{title(row['score'], row['election'])}: {number(row['value'])}"
    usual = f"a median of {number(row['median'])}"
    usual += f" and a central 95% range of {number(row['low'])} to {number(row['high'])}"
    if beyond_all(row):
        standing = (
            f"No plan of {row['plans']:,} was as extreme: all were"
            f" {'lower' if row['below'] else 'higher'}. The effective sample size is {size(row['ess'])}."
        )
    else:
        standing = (
            f"Of {counted(row['plans'], 'plan')}, {percent(row['below'])} were lower,"
            f" {percent(row['equal'])} equal and {percent(row['above'])} higher"
        )
        error = f" (Monte Carlo error {percent(row['mcse'])})"
        standing += error * (not math.isnan(row["mcse"])) + "."
    return f"{value}, against {usual}. {standing}"


def _misfit(draws: Draws, subject: Subject) -> str:
    why = f"{draws.settings['districts']} districts, and the plan has {subject.districts}"
    return (
        f'Ensemble "{draws.name}" is not compared with plan "{subject.name}": it has'
        f" {'no plans yet' if subject.fits(draws) else why}."
    )


def _broken_rules(draws: Draws, subject: Subject) -> list[str]:
    """Ways in which no chain could have drawn the plan."""
    notes = []
    if subject.faults:
        notes.append(
            f'Plan "{subject.name}" is not contiguous, unlike the sampled plans:'
            f" {' '.join(subject.faults)}"
        )
    deviation, tolerance = subject.value(Score("max_deviation")), draws.settings.get("tolerance")
    if tolerance is not None and deviation > tolerance:
        notes.append(
            f'Plan "{subject.name}" has a district {deviation:.2%} from the ideal population, where'
            f' ensemble "{draws.name}" allows {100 * tolerance:g}%.'
        )
    return notes
