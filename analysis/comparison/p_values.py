"""Computes the exact p-values of a plan, from the ensemble of branches that was drawn around it."""

from typing import Any

import numpy as np

from manymaps.analysis.diagnostics.branches import has_every_branch
from manymaps.analysis.draws import Draws, Score
from manymaps.analysis.reference_plans import ReferencePlan, partition_key, start_plan
from manymaps.analysis.wording import p_value
from manymaps.errors import counted
from manymaps.scoring.expressions.inputs import CORES
from manymaps.scoring.expressions.scope import Scope
from manymaps.scoring.expressions.tree import Level, inputs_of
from manymaps.store.scan import Array

P_VALUES = ["p_value", "p_low", "p_high"]
# Machines can differ in a score's last digits, and a missed tie would make a p-value too small.
TIE = 1e-12


def why_no_p_values(draws: Draws, plan: ReferencePlan) -> str | None:
    """Say why an ensemble that is around some plan gives this one no p-values. None if it does."""
    assert draws.around
    if (centre := start_plan(draws, draws.around)) is None:
        why = f'plan "{draws.around}", which it is around, has left the study'
    elif partition_key(centre.assignment) != partition_key(plan.assignment):
        why = f'it is around plan "{draws.around}", which has other districts'
    elif not has_every_branch(draws):
        why = "some of its branches have yet to be drawn"
    else:
        return None
    return f'Ensemble "{draws.name}" gives plan "{plan.name}" no p-values, since {why}.'


def circular_scores(draws: Draws) -> list[Score]:
    """List the scores that rest on core retention, if that is measured against the tested plan.

    Such a score singles the plan out however it was drawn, so it has no valid p-value.
    """
    if draws.state.settings.cores is None:
        return []
    state = draws.results.state(draws.settings.state)
    centre, reference = state.plans.get(draws.around or ""), state.plans[state.cores or ""]
    if centre is None or partition_key(centre.assignment) != partition_key(reference.assignment):
        return []
    return [
        Score(name)
        for name, formula in Scope(state).scores[Level.PLAN].items()
        if any(each.source == CORES for each in inputs_of([formula.expression]))
    ]


def p_values(branches: Array, value: float) -> dict[str, float]:
    """Return the two one-sided p-values of a score, and twice the smaller as the two-sided one.

    The plan itself, and each branch that ties with it, counts as at least as extreme on both sides.
    """
    tied = np.isclose(branches, value, rtol=TIE, atol=TIE)
    low, high = (
        (1 + np.count_nonzero(tied | beyond)) / (1 + len(branches))
        for beyond in (branches < value, branches > value)
    )
    return {"p_value": min(1.0, 2 * min(low, high)), "p_low": low, "p_high": high}


def finding(row: dict[str, Any]) -> str:
    """Word where a plan stands among the branches, with its p-value if it has one."""
    lower, equal, higher = (round(row[side] * row["plans"]) for side in ("below", "equal", "above"))
    counts = (
        f"Of {counted(row['plans'], 'branch', 'branches')}, {lower:,} were lower, {equal:,} equal"
        f" and {higher:,} higher."
    )
    if "p_value" not in row:
        return f"{counts} That gives no p-value, and does not say where it stands in the target."
    return f"{counts} The exact two-sided p-value is {p_value(row['p_value'])}."
