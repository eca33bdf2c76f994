"""The rules of an ensemble that a plan breaks, so that no chain could have drawn it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from manymaps.analysis.draws import Draws, Score
from manymaps.analysis.reference_plans import ReferencePlan, start_plan
from manymaps.analysis.wording import number
from manymaps.errors import InputError, counted, listing
from manymaps.scoring.expressions import inputs
from manymaps.scoring.expressions.scope import Formula, Scope
from manymaps.scoring.expressions.tree import Level, inputs_of
from manymaps.store.records import IMPORTED
from manymaps.study.rules import Requirements

# A bound on one score of a family all but sets the others.
COUNTIES = ["split_counties", "county_district_pairs", "county_fragments", "county_cut_edges"]
COUNTIES += ["county_cut_share", "county_most_districts"]
BORDERS = ["cut_edges", "total_perimeter", "conformal_perimeter", "conformal_linear_perimeter"]
BORDERS += ["polsby_popper", "conformal_polsby_popper", "schwartzberg", "conformal_schwartzberg"]
PARTISAN = ["seats", "ties", "competitive_districts", "efficiency_gap", "mean_median"]
PARTISAN += ["partisan_bias", "partisan_gini", "declination"]


class Breach(NamedTuple):
    """A rule that a plan breaks, or that cannot be checked because its inputs left the study."""

    rule: str  # as a study writes it
    how: str  # a clause about the plan
    forced: Collection[Score] = ()  # scores on which the rule alone sets the plan apart


def breaches(draws: Draws, plan: ReferencePlan) -> list[Breach]:
    """Every rule of the ensemble that the plan breaks, its tolerance and nesting included."""
    checks = (_contiguity, _tolerance, _nesting, _rules, _frozen)
    return [breach for check in checks for breach in check(draws, plan)]


def _contiguity(draws: Draws, plan: ReferencePlan) -> Iterator[Breach]:
    """Imported plans, and those on a `base` in pieces, may be in pieces themselves."""
    base = draws.state.plans.get(draws.settings.base or "")
    if plan.faults and draws.settings.method != IMPORTED and not (base and base.faults):
        yield Breach("contiguity", plan.faults[0].rstrip("."))


def _tolerance(draws: Draws, plan: ReferencePlan) -> Iterator[Breach]:
    score, tolerance = Score("max_deviation"), draws.settings.tolerance
    if tolerance is not None and (deviation := plan.value(score)) > tolerance:
        how = f"it has a district {deviation:.2%} from the ideal population"
        how += f", where the ensemble allows {100 * tolerance:g}%"
        yield Breach(f"tolerance = {tolerance}", how, [score])


def _nesting(draws: Draws, plan: ReferencePlan) -> Iterator[Breach]:
    nest, base = draws.settings.nest, draws.settings.base
    if nest is None:
        return
    rule = f'nest = {nest} on base "{base}"' if base else f"nest = {nest}"
    house, senate = np.unique([draws.node, plan.assignment], axis=1)
    if split := int((np.bincount(house) > 1).sum()):
        yield Breach(rule, f"it splits {counted(split, 'House district')}")
    elif (uneven := np.flatnonzero((held := np.bincount(senate)) != nest)).size:
        how = f"district {plan.labels[uneven[0]]} has {counted(held[uneven[0]], 'House district')}"
        yield Breach(rule, how)


def _rules(draws: Draws, plan: ReferencePlan) -> Iterator[Breach]:
    if not (
        draws.settings.rules.model_dump(exclude_defaults=True, exclude={"frozen"})
        or draws.settings.energy
    ):
        return
    state = draws.results.state(plan.state)
    for wanted in Requirements(draws.settings, state).one_by_one():
        try:
            (rule,) = wanted.rules
        except InputError:
            yield Breach(
                wanted.rule_names()[0],
                "it cannot be checked, since what it reads has left the study",
            )
            continue
        is_kept, figure = rule.check(state, plan.assignment)
        if is_kept != 1:
            how = "it is NULL for the plan" if np.isnan(is_kept) else "it is false for the plan"
            how = how if np.isnan(figure) else f"it has {number(figure)}"
            yield Breach(rule.name, how, _forced(rule.formula, wanted.scope))


def _forced(rule: Formula, scope: Scope) -> list[Score]:
    """The scores that rest on what a rule reads."""
    read, elections = _subjects(rule), scope.state.elections
    names = [name for kind, name in rule.uses if kind == "plan"]
    names += [name for name, own in scope.scores[Level.PLAN].items() if _subjects(own) & read]
    for subject, family in (("counties", COUNTIES), ("borders", BORDERS)):
        if subject in read:
            names += family
    forced = [Score(name) for name in names]
    for election, parties in elections.items():
        if {f"tally {column}" for column in parties.values()} & read:
            named = PARTISAN if ("election", election) in rule.uses else ["seats"]
            forced += [Score(name, election) for name in named]
    return forced


def _subjects(formula: Formula) -> set[str]:
    """What a formula is about. Population is left out, since most shares divide by it."""
    found = set()
    for source, name in inputs_of([formula.expression]):
        if source == inputs.REGIONS:
            found.add(f"region {name[0]}" if name[0] != inputs.COUNTY else "counties")
        elif source == inputs.FRAGMENTS or name == "county_cut_edges":
            found.add("counties")
        elif source == inputs.EDGES:
            found.add("borders")
        elif source != inputs.DISTRICTS and name != "population":
            found.add(f"{source} {name}")
    return found


def _frozen(draws: Draws, plan: ReferencePlan) -> Iterator[Breach]:
    if not (labels := draws.settings.rules.frozen):
        return
    rule = f"frozen: {listing(labels)}"
    if (start := start_plan(draws, draws.frozen_start)) is None:
        yield Breach(rule, "it cannot be checked, since the start plan has left the study")
        return
    redrawn = [
        label
        for district, label in enumerate(start.labels)
        if label in labels and plan.district_of(start.assignment == district) is None
    ]
    if redrawn:
        yield Breach(rule, f'it redraws {listing(redrawn)} of plan "{start.name}"')
