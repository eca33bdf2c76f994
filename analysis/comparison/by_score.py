"""Finds where a reference plan stands among an ensemble's plans, score by score."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from manymaps.analysis.comparison import p_values
from manymaps.analysis.comparison.breaches import Breach, breaches
from manymaps.analysis.diagnostics import mixing
from manymaps.analysis.diagnostics.convergence import Row, Verdict, measure, screen, spread
from manymaps.analysis.draws import Draws, Score, Series, shares_of
from manymaps.analysis.reader import ResultsReader
from manymaps.analysis.reference_plans import PlanSource, ReferencePlan, find_plans
from manymaps.analysis.wording import number, percent, size, title
from manymaps.errors import InputError, counted

SIDES = {"below": -1, "equal": 0, "above": 1}
COLUMNS = [
    *("ensemble", "score", "election", "value", "below", "equal", "above", "mcse"),
    *("median", "low", "high", "plans", "ess", "finding", "contiguous", "converged", "verdict"),
    *("mcse_below", "mcse_equal", "mcse_above", "broken_rules", "forced"),
    *("rank", "around", *p_values.P_VALUES),
]


class Comparison(NamedTuple):
    """The comparison of one plan with one ensemble. It has no rows if they do not match."""

    plan: ReferencePlan
    ensemble: str
    rows: list[Row]
    verdict: Verdict | None
    notes: list[str]


def compare(
    results: ResultsReader,
    plan: PlanSource,
    ensemble: str | None = None,
    state: str | None = None,
    shares: Sequence[str] = (),
) -> list[Comparison]:
    """Compare a plan with each ensemble of its state, and refuse a plan that matches none."""
    ensembles = [Draws(results, name) for name in results.names(ensemble, state)]
    references = find_plans(results, plan, ensembles[0].settings.state if ensemble else state)
    found = [
        each
        for draws, own_shares in zip(ensembles, shares_of(ensembles, shares), strict=True)
        for each in compare_with(draws, references, shares=own_shares)
    ]
    if not any(each.rows for each in found):
        raise InputError(
            f'no ensemble can be compared with plan "{references[0].name}".',
            *(note for each in found for note in each.notes),
            f'Draw one of state "{references[0].state}" with districts = {references[0].districts}.',
        )
    return found


def compare_with(
    draws: Draws,
    references: Sequence[ReferencePlan],
    verdict: Verdict | None = None,
    measured: Sequence[Row] = (),
    shares: Sequence[str] = (),
) -> list[Comparison]:
    """Compare one ensemble with each of the plans that are of its state.

    Passing a diagnosis's `verdict` and rows, as `measured`, saves computing them again. An
    ensemble around a plan also has a row for each rank of each election and of the `shares`.
    """
    references = [each for each in references if each.state == draws.settings.state]
    fitting = {i: each for i, each in enumerate(references) if each.fits(draws) and draws.plans}
    known = {Score(row["score"], row["election"], row["rank"]): row for row in measured}
    standings: dict[tuple[int, Score], Row] = {}
    scores, untested = draws.scores(), {}
    if draws.around:
        circular = p_values.circular_scores(draws)
        scores = [each for each in scores if each not in circular] + draws.ranks(shares)
        untested = {i: p_values.why_no_p_values(draws, each) for i, each in fitting.items()}
    values = {i: each.values(draws, scores) for i, each in fitting.items()}

    def standings_in(series: Series) -> dict[tuple[int, Score], Row]:
        summary = known.get(series.score) or (
            spread(series) if draws.around else measure(series, draws.independent)
        )
        found: dict[tuple[int, Score], Row] = {}
        for i in fitting:
            row = found.setdefault((i, series.score), {})
            if math.isnan(value := values[i][series.score]):
                continue
            row |= _standing(series, summary, value)
            if not draws.around:
                row |= _errors(series, summary, value)
            elif not untested[i]:
                row |= p_values.p_values(series.defined(), value)
        return found

    for each_score in draws.map_series(standings_in, scores if fitting else []):
        standings |= each_score

    comparisons = []
    for i, reference in enumerate(references):
        if i not in fitting:
            comparisons.append(
                Comparison(reference, draws.name, [], None, [_why_not_compared(draws, reference)])
            )
            continue
        verdict = verdict or screen(draws).verdict
        shared = {"ensemble": draws.name, "contiguous": not reference.faults}
        shared |= {"converged": verdict.converged, "verdict": str(verdict), "around": draws.around}
        broken = breaches(draws, reference)
        scored = {score: standings[i, score] for score in scores if (i, score) in standings}
        rows = [shared | row | _finding(shared | row, broken) for row in scored.values() if row]
        notes = _notes(draws, reference, broken) + [
            f'Plan "{reference.name}" has no {score}.' for score, row in scored.items() if not row
        ]
        if why := untested.get(i):
            notes.append(why)
        comparisons.append(Comparison(reference, draws.name, rows, verdict, notes))
    return comparisons


def table(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Return the rows of the comparisons as one DataFrame."""
    frame = pd.DataFrame([row for each in comparisons for row in each.rows], columns=COLUMNS)
    return frame.astype({"rank": "Int32", "converged": "boolean"})


def beyond_all(row: Row) -> bool:
    """Say whether the plan's score is above, or below, that of every sampled plan."""
    return 1 in (row["below"], row["above"])


def keeps_all_cores(row: Row) -> bool:
    """Say whether the row is the core retention of the plan that it is measured against."""
    return row["score"] == "core_retention" and row["value"] == 1


def _standing(series: Series, summary: Row, value: float) -> Row:
    """Find the shares of sampled plans below, at and above a value."""
    sides = np.sign(series.defined() - value)
    shares = {name: np.count_nonzero(sides == sign) / len(sides) for name, sign in SIDES.items()}
    kept = {key: summary[key] for key in (*Score._fields, "median", "low", "high", "plans")}
    return kept | {"value": value} | shares


def _errors(series: Series, summary: Row, value: float) -> Row:
    """Estimate the errors of those shares, as shares of the distribution that the chains follow."""
    side = np.sign(series.matrix() - value)
    # A share that no plan fell in has no error: none can be estimated, and 0 would claim certainty.
    errors = {
        f"mcse_{name}": mixing.share_error(np.where(np.isnan(side), np.nan, side == sign))
        for name, sign in SIDES.items()
    }
    return {
        **errors,
        "mcse": np.fmax.reduce(list(errors.values())),
        "ess": min(summary["ess_bulk"], summary["ess_tail"]),
    }


def _finding(row: Row, broken: list[Breach]) -> Row:
    """Word a row's finding, so that it rests on no rule that the plan breaks."""
    rules = "; ".join(each.rule for each in broken)
    score = Score(row["score"], row["election"], row["rank"])
    forcing = "; ".join(each.rule for each in broken if score in each.forced)
    finding = f"{title(*score)}: {number(row['value'])}"
    if not row["around"]:
        finding += (
            f", against a median of {number(row['median'])} and a central 95% range of"
            f" {number(row['low'])} to {number(row['high'])}"
        )
    finding += ". "
    if forcing:
        finding += (
            f"The plan breaks a rule that holds the ensemble to such values ({forcing}), so"
            " nothing follows from where it stands."
        )
    elif keeps_all_cores(row):
        finding += (
            "Retention is measured against these very districts, so nothing follows from this."
        )
    else:
        finding += p_values.finding(row) if row["around"] else _ranking(row)
        if broken:
            finding += f" The plan breaks the ensemble's rules ({rules}), which may explain this."
    return {"finding": finding, "broken_rules": rules or None, "forced": bool(forcing)}


def _ranking(row: Row) -> str:
    if beyond_all(row):
        return (
            f"No plan of {row['plans']:,} was as extreme: all were"
            f" {'lower' if row['below'] else 'higher'}. The effective sample size is {size(row['ess'])}."
        )
    words = {"below": "were lower", "equal": "equal", "above": "higher"}
    parts = {name: f"{percent(row[name])} {word}" for name, word in words.items()}
    # The tail is the rarer side or, where no plan lies beyond this one, the plans equal to it.
    tail = min("below", "above", key=lambda name: row[name])
    tail = tail if row[tail] else "equal"
    if not math.isnan(error := row[f"mcse_{tail}"]):
        parts[tail] += f" (Monte Carlo error {percent(error)})"
    plans = counted(row["plans"], "plan")
    return f"Of {plans}, {parts['below']}, {parts['equal']} and {parts['above']}."


def _why_not_compared(draws: Draws, reference: ReferencePlan) -> str:
    why = f"{draws.settings.districts} districts, and the plan has {reference.districts}"
    return (
        f'Ensemble "{draws.name}" is not compared with plan "{reference.name}": it has'
        f" {'no plans yet' if reference.fits(draws) else why}."
    )


def _notes(draws: Draws, reference: ReferencePlan, broken: list[Breach]) -> list[str]:
    notes = [
        f'Plan "{reference.name}" breaks a rule of ensemble "{draws.name}" ({each.rule}): {each.how}.'
        for each in broken
    ]
    if draws.record.predicate:
        notes.append(
            f'The Python predicate {draws.record.predicate} shaped ensemble "{draws.name}". Whether'
            f' plan "{reference.name}" satisfies it has not been checked.'
        )
    if reference.faults:
        notes.append(f'Plan "{reference.name}" is not contiguous: {" ".join(reference.faults)}')
    return notes
