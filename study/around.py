"""Refuses to draw around a plan that the target does not allow, and says what would admit it."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np
import pandas as pd

from manymaps.errors import InputError
from manymaps.geography.plans import NamedPlan, pieces_fault
from manymaps.jit import Array
from manymaps.sampler.core.graph import Bounds
from manymaps.scoring.expressions.inputs import CORES
from manymaps.scoring.expressions.tree import inputs_of
from manymaps.study.rules import BOUNDS, HAS_ENERGY, Requirements


def refuse_impossible_plan(
    plan: NamedPlan, requirements: Requirements, population: Array, bounds: Bounds
) -> None:
    """Raise an `InputError` with every reason but the hierarchy that a plan has probability 0."""
    districts, wanted = len(plan.labels), requirements.settings.districts
    if districts != wanted:
        raise InputError(
            f"it has {districts} districts, not {wanted}.", f"Give districts = {districts}."
        )
    if fault := pieces_fault(plan, requirements.state.graph):
        raise InputError(
            *fault, "No target allows that. Move those units, or join them by an edge."
        )
    if _is_its_own_reference(plan, requirements):
        raise InputError(
            "a rule or the energy reads core retention, which is measured against that very plan.",
            "A target that is built on a plan cannot test it. Give `cores` another plan.",
        )
    if lines := [*_population_fault(plan, population, bounds), *_rule_faults(plan, requirements)]:
        raise InputError("the target does not allow it.", *lines)


def _is_its_own_reference(plan: NamedPlan, requirements: Requirements) -> bool:
    """Whether the target measures core retention against the plan's own districts."""
    read = inputs_of(formula.expression for formula in requirements.formulas())
    references = (requirements.state.plans[name] for source, name in read if source == CORES)
    own = pd.factorize(plan.assignment)[0]
    return any(np.array_equal(pd.factorize(each.assignment)[0], own) for each in references)


def _population_fault(plan: NamedPlan, population: Array, bounds: Bounds) -> Iterator[str]:
    people = np.zeros(len(plan.labels), np.int64)
    np.add.at(people, plan.assignment, population)
    if bounds.least <= people.min() and people.max() <= bounds.most:
        return
    total = int(people.sum())
    excess = [int(each) * len(people) - total for each in people]
    worst = excess.index(max(excess, key=abs))
    enough = Context(2, ROUND_CEILING).divide(abs(excess[worst]), total)
    yield (
        f"District {plan.labels[worst]} is {100 * excess[worst] / total:+.3g}% from the ideal"
        " population. "
        + (
            f"It needs tolerance = {enough:f} or more."
            if enough < 1
            else "No tolerance allows that."
        )
    )


def _rule_faults(plan: NamedPlan, requirements: Requirements) -> Iterator[str]:
    for rule in requirements.rules:
        is_kept, figure = rule.check(requirements.state, plan.assignment)
        if is_kept == 1:
            continue
        key = rule.name.split(" = ")[0]
        if rule.name == HAS_ENERGY:
            yield "Its energy is NULL. Give the energy a value there, as with coalesce(..., 0)."
        elif np.isnan(figure):
            yield f"It breaks the rule {rule.name}. Remove that rule."
        elif key in BOUNDS:
            floor = Context(3, ROUND_FLOOR).plus(Decimal(repr(float(figure))))
            enough = f"{int(figure)} or more" if key.startswith("max") else f"{floor:f} or less"
            yield f"It breaks the rule {rule.name}. It needs {key} = {enough}."
        else:
            yield f"It breaks the rule {rule.name}. Loosen that to allow {figure:.15g}, or remove it."
