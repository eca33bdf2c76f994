"""Applies a proposed split unless it breaks a rule, and keeps a search's best plan.

Rules, goals and the energy are all expressions, which `formulas` evaluates.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32
from manymaps.sampler.core.formulas import (
    OLD,
    OLD_OVERLAPS,
    Formulas,
    Values,
    combine,
    empty_values,
    evaluate,
    outdate,
    set_sums,
    set_term,
)
from manymaps.sampler.core.merged_pair import MergedPair, split, undo_split
from manymaps.sampler.core.partition import Partition, link_runs
from manymaps.sampler.core.streams import uniform

# Why a proposal failed. A count for each rule follows these.
REASONS = (
    "no balanced cut",
    "frozen",
    "not adjacent",
    "seam",
    "not connected",
    "tilt",
    "hierarchy",
    "not accepted",
)
NO_CUT, FROZEN, NOT_ADJACENT, SEAM, NOT_CONNECTED, TILT, HIERARCHY, DECLINED, FIRST_RULE = range(9)
REJECTED, REPEATED, MOVED = range(3)
# A plan's outputs. A search maximizes the merit, which is made from its goal, and reports the goal.
# It never lets the floor fall: that holds the first goal while a second one breaks ties.
FLOOR, MERIT, GOAL, ENERGY = range(4)
# The rows of outputs: for the present plan, the one before it, and a search's best.
PRESENT, BEFORE, BEST = range(3)
# The entries of `RuleState.heat`: the temperature; and for the proposals that would lower the merit,
# the sum of the logarithms of those falls, and their number.
TEMPERATURE, LOG_FALL_SUM, FALL_COUNT = range(3)


class Climb(NamedTuple):
    """How a search treats a proposal that lowers the merit."""

    burst: int = 0  # it goes back to its best plan after so many steps; 0 for never
    accept_worse: float = 1.0
    temperature: float = 0.0  # at `first_step`; if not 0, it replaces `accept_worse`
    cooling: float = 0.0  # how far the logarithm of the temperature falls at each step
    first_step: int = 0


class Rules(NamedTuple):
    """What a chain's proposals must keep, and what a search climbs."""

    formulas: Formulas
    conditions: Array  # the registers that must be true, one for each rule
    outputs: Array  # the registers of FLOOR, MERIT, GOAL and ENERGY
    frozen: Array  # by district
    retry: bool  # or else a rejected proposal is a step that stays
    is_idle: bool  # whether there is nothing to evaluate
    searches: bool = False
    climb: Climb = Climb()


class RuleState(NamedTuple):
    """The rules, with their values for the plan that a chain is on."""

    rules: Rules
    values: Values
    outputs: Array  # [row, output]
    best: Array  # the assignment of a search's best plan
    heat: Array
    was_old: Array  # whether the two districts of the last split were waiting to be measured
    rejections: Array  # by reason, then by rule


def rule_state(
    rules: Rules, plan: Partition, best: Partition | None = None, step: int = 0
) -> RuleState:
    """The rules' state for a plan. A search also gives its best plan so far, and its step."""
    ruled = RuleState(
        rules,
        values=empty_values(rules.formulas, plan),
        outputs=np.zeros((3, 4)),
        best=(best or plan).district.copy(),
        heat=np.array([temperature(rules.climb, step) if rules.searches else 0.0, 0, 0]),
        was_old=np.zeros(2, np.bool_),
        rejections=np.zeros(FIRST_RULE + len(rules.conditions), np.int64),
    )
    if not rules.is_idle:
        evaluate(rules.formulas, ruled.values, plan)
        ruled.outputs[:] = ruled.values.registers[rules.outputs]
        if best:
            ruled.outputs[BEST] = rule_state(rules, best).outputs[PRESENT]
    return ruled


@kernel
def temperature(climb: Climb, step: int) -> float:
    """The temperature of an annealing search at a step."""
    return climb.temperature * np.exp(climb.cooling * (climb.first_step - step))


@kernel
def is_frozen(ruled: RuleState, a: int, b: int) -> bool:
    """Whether either district is frozen, which then counts as a rejection."""
    frozen = ruled.rules.frozen[a] | ruled.rules.frozen[b]
    ruled.rejections[FROZEN] += frozen
    return frozen


@kernel
def energy(ruled: RuleState) -> float:
    """The energy of the present plan; 0 if the ensemble has none."""
    return ruled.outputs[PRESENT, ENERGY]


@kernel
def try_split(ruled: RuleState, merged: MergedPair, plan: Partition, a: int, b: int) -> int:
    """Apply the merged pair's split and return MOVED, unless it is REPEATED or a rule REJECTED it."""
    if not split(merged, plan, a, b):
        return REPEATED
    rules, values = ruled.rules, ruled.values
    if rules.is_idle:
        return MOVED
    for side, district in enumerate((u32(a), u32(b))):
        ruled.was_old[side] = values.age[district] == OLD
        _save_terms(values, side, district)
        outdate(values, district, OLD)
    evaluate(rules.formulas, values, plan)
    for output in range(len(rules.outputs)):
        ruled.outputs[BEFORE, output] = ruled.outputs[PRESENT, output]
        ruled.outputs[PRESENT, output] = values.registers[rules.outputs[output]]
    if _keeps_rules(ruled):
        return MOVED
    take_back(ruled, merged, plan, a, b)
    return REJECTED


@kernel
def _keeps_rules(ruled: RuleState) -> bool:
    """Whether the registers keep every rule. The first that they break counts as a rejection."""
    for rule, condition in enumerate(ruled.rules.conditions):
        if ruled.values.registers[condition] != 1:  # false, or NULL
            ruled.rejections[FIRST_RULE + rule] += 1
            return False
    return True


@kernel
def _save_terms(values: Values, side: int, district: int) -> None:
    for aggregate in range(len(values.terms)):
        values.terms[aggregate, len(values.age) + side] = values.terms[aggregate, district]


@kernel
def _restore_terms(formulas: Formulas, values: Values, side: int, district: int) -> None:
    for aggregate in range(len(values.terms)):
        term = values.terms[aggregate, len(values.age) + side]
        set_term(formulas, values, aggregate, district, term)


@kernel
def can_try_sums(ruled: RuleState) -> bool:
    """Whether `try_sums` applies: nothing needs fragments or overlaps, or waits to be measured."""
    formulas = ruled.rules.formulas
    needs_units = formulas.terms.has_counties or len(formulas.regions.piece) > 0
    return not (needs_units or ruled.values.waiting[-1])


@kernel
def try_sums(ruled: RuleState, a: int, b: int, sums: Array) -> tuple[bool, float]:
    """Whether the plan would keep the rules if a and b had these two rows of sums; and its energy."""
    formulas, values = ruled.rules.formulas, ruled.values
    for side, district in enumerate((u32(a), u32(b))):
        _save_terms(values, side, district)
        set_sums(formulas, values, district, sums[side])
    combine(formulas, values)
    for side, district in enumerate((u32(a), u32(b))):
        _restore_terms(formulas, values, side, district)
    return _keeps_rules(ruled), values.registers[ruled.rules.outputs[ENERGY]]


@kernel
def take_back(ruled: RuleState, merged: MergedPair, plan: Partition, a: int, b: int) -> None:
    """Undo the split that `try_split` has just applied."""
    undo_split(merged, plan, a, b)
    formulas, values = ruled.rules.formulas, ruled.values
    if ruled.rules.is_idle:
        return
    for side, district in enumerate((u32(a), u32(b))):
        _restore_terms(formulas, values, side, district)
        if ruled.was_old[side] or len(formulas.regions.piece):
            outdate(values, district, OLD if ruled.was_old[side] else OLD_OVERLAPS)
    _copy(ruled.outputs[BEFORE], ruled.outputs[PRESENT])


@kernel
def propose(
    ruled: RuleState, merged: MergedPair, plan: Partition, a: int, b: int, bits: int
) -> int:
    """As `try_split`, but a search may also decline a worse plan, and that is a step that repeats."""
    outcome = try_split(ruled, merged, plan, a, b)
    if outcome != MOVED or not ruled.rules.searches or _is_taken(ruled, bits):
        return outcome
    ruled.rejections[TILT] += 1
    take_back(ruled, merged, plan, a, b)
    return REPEATED


@kernel
def _is_taken(ruled: RuleState, bits: int) -> bool:
    present, before, heat = ruled.outputs[PRESENT], ruled.outputs[BEFORE], ruled.heat
    if present[FLOOR] != before[FLOOR]:
        return present[FLOOR] > before[FLOOR]
    fall = before[MERIT] - present[MERIT]
    if fall <= 0:
        return True
    heat[LOG_FALL_SUM] += np.log(fall)
    heat[FALL_COUNT] += 1
    if heat[TEMPERATURE]:
        return uniform(bits) < np.exp(-fall / heat[TEMPERATURE])
    return uniform(bits) < ruled.rules.climb.accept_worse


@kernel
def review(ruled: RuleState, plan: Partition, step: int) -> bool:
    """End a step of a search. Return whether the plan was put back to the best so far.

    The best plan is the latest among equals. A search goes back to it when a burst ends.
    """
    if not ruled.rules.searches:
        return False
    climb, present, best = ruled.rules.climb, ruled.outputs[PRESENT], ruled.outputs[BEST]
    if climb.temperature:
        ruled.heat[TEMPERATURE] = temperature(climb, step + 1)
    if (present[FLOOR], present[MERIT]) >= (best[FLOOR], best[MERIT]):
        _copy(present, best)
        _copy(plan.district, ruled.best)
        return False
    if not climb.burst or (step + 1) % climb.burst:
        return False
    _copy(best, present)
    for unit in range(len(plan.district)):
        if plan.district[unit] != ruled.best[unit]:
            outdate(ruled.values, u32(plan.district[unit]), OLD)
            outdate(ruled.values, u32(ruled.best[unit]), OLD)
            plan.district[unit] = ruled.best[unit]
    link_runs(plan)
    return True


@kernel
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]
