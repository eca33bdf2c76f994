"""Compiles an ensemble's rules, energy and goals into the programs that its chains run."""

from typing import NamedTuple

import numpy as np

from manymaps.errors import InputError, listing
from manymaps.geography.state import State
from manymaps.jit import Array, frozen
from manymaps.sampler.core.program import Op
from manymaps.sampler.core.rules import Rules
from manymaps.sampler.problem import Steering
from manymaps.sampler.settings import EnsembleSettings
from manymaps.scoring.expressions import inputs
from manymaps.scoring.expressions.inputs import StateInputs
from manymaps.scoring.expressions.nearness import credit, shortfall
from manymaps.scoring.expressions.to_program import compile_formulas
from manymaps.scoring.expressions.tree import (
    Expression,
    Input,
    apply,
    constant,
    inputs_of,
    negative,
)
from manymaps.study.rules import Requirements

WORST = -1e300  # the merit of a plan whose goal is NULL
ZERO = constant(0)


class CompiledRules(NamedTuple):
    """An ensemble's requirements, as its `Problem` holds them."""

    rules: Rules
    names: list[str]
    steering: Steering
    tie_breaking: Rules | None


def compile_rules(wanted: Requirements, base: Array | None) -> CompiledRules:
    """Compile the requirements for plans on the state's units, or with `base` on a House map's."""
    settings, state = wanted.settings, StateInputs(wanted.state)
    for source in inputs_of(each.expression for each in wanted.formulas()):
        _refuse_unusable(source, state, base)
    still = frozen(_frozen_districts(settings, wanted.state), np.bool_)
    conditions = [rule.formula.expression for rule in wanted.rules]
    energy = wanted.energy.expression if wanted.energy else ZERO

    def compiled(
        kept: list[Expression], outputs: list[Expression], searches: bool
    ) -> tuple[Rules, Array]:
        formulas, registers = compile_formulas([*kept, *outputs], state, settings.districts, base)
        results = registers[len(kept) :]
        is_idle = not kept and not searches
        retry = settings.invalid == "retry"
        return Rules(
            formulas, registers[: len(kept)], results[:4], still, retry, is_idle, searches
        ), results[4:]

    # Steering keeps no rule, and climbs towards keeping them all.
    merit = ZERO
    for condition in conditions:
        merit = apply(Op.SUBTRACT, merit, shortfall(condition))
    figures = [rule.figure for rule in wanted.rules]
    rules, shown = compiled([], [ZERO, merit, ZERO, ZERO, *conditions, *figures], bool(conditions))
    steering = Steering(rules._replace(retry=True), *np.split(shown, 2))

    names = [rule.name for rule in wanted.rules]
    if wanted.goal is None:
        return CompiledRules(
            compiled(conditions, [ZERO, ZERO, ZERO, energy], False)[0], names, steering, None
        )
    goal, rising = wanted.goal.expression, bool(settings.maximize)
    value = merit = _merit(goal, rising)
    if near := credit(goal, rising):
        merit = apply(Op.ADD, value, near)
    tie_breaking = None
    if wanted.second_goal:
        second = _merit(wanted.second_goal.expression, bool(settings.then_maximize))
        tie_breaking = compiled(conditions, [value, second, goal, energy], True)[0]
    rules = compiled(conditions, [ZERO, merit, goal, energy], True)[0]
    return CompiledRules(rules, names, steering, tie_breaking)


def _merit(goal: Expression, rising: bool) -> Expression:
    return apply(Op.COALESCE, goal if rising else negative(goal), WORST)


def _refuse_unusable(source: Input, state: StateInputs, base: Array | None) -> None:
    """A score is NULL where the state lacks a measure, but a rule on it could never be kept."""
    opening = "a rule, goal or energy"
    if source.source == inputs.HULL:
        raise InputError(
            f"{opening} cannot use Reock or the convex hull, which are too slow for that."
        )
    if source.source == inputs.FRAGMENTS and base is not None:
        raise InputError(f"{opening} cannot use county_fragments on a `base`.")
    if source.source == inputs.DISTRICTS or state.values(source) is not None:
        return
    if source.source in (inputs.REGIONS, inputs.FRAGMENTS) or source.name == "county_cut_edges":
        raise InputError(
            f"{opening} needs every unit's county.",
            'Add county = "COLUMN" to the state\'s table, and leave none blank.',
        )
    if source.source == inputs.CORES or source.name == "population":
        raise InputError(f"{opening} needs the units' people.", 'Give population = "COLUMN".')
    raise InputError(
        f"{opening} needs areas and border lengths, which the graph lacks.",
        "Give the state as polygons.",
    )


def _frozen_districts(settings: EnsembleSettings, state: State) -> Array:
    if not (labels := settings.rules.frozen):
        return np.zeros(settings.districts, bool)
    first, *others = [state.plans[name] for name in settings.named_starts()]
    if unknown := set(labels) - set(first.labels):
        raise InputError(
            f"the rule `frozen` names districts that the start plan lacks: {listing(sorted(unknown))}."
        )
    still = np.isin(first.labels, labels)
    if still.sum() > settings.districts - 2:
        raise InputError("the rule `frozen` must leave at least two districts free.")
    for plan in others:
        differ = plan.assignment != first.assignment
        if (still[plan.assignment[differ]] | still[first.assignment[differ]]).any():
            raise InputError("the start plans differ in a frozen district.", "Use one start plan.")
    return still
