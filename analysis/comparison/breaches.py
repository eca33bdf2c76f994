"""The rules of an ensemble that a plan breaks, so that no chain could have drawn it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from manymaps.analysis.draws import Draws, Score
from manymaps.analysis.reference_plans import ReferencePlan, start_plan
from manymaps.analysis.wording import number
from manymaps.errors import counted, listing
from manymaps.store.records import IMPORTED

# A bound on one score of a family all but sets the others.
COUNTIES = ["split_counties", "county_district_pairs", "county_fragments", "county_cut_edges"]
COUNTIES += ["county_cut_share"]
BORDERS = ["cut_edges", "total_perimeter", "conformal_perimeter", "conformal_linear_perimeter"]
BORDERS += ["polsby_popper", "conformal_polsby_popper", "schwartzberg", "conformal_schwartzberg"]
# For each rule that is a bound: the table and column that it bounds, and the scores that it forces.
BOUNDS = {
    "max_split_counties": ("plans", "split_counties", COUNTIES),
    "max_cut_edges": ("plans", "cut_edges", BORDERS),
    "min_polsby_popper": ("plans", "polsby_popper", BORDERS),
    "min_district_polsby_popper": ("districts", "polsby_popper", BORDERS),
}


class Breach(NamedTuple):
    """A rule that a plan breaks, or that cannot be checked because its inputs left the study."""

    rule: str  # as a study writes it
    how: str  # a clause about the plan
    forced: Collection[Score] = ()  # scores on which the rule alone sets the plan apart


def breaches(draws: Draws, plan: ReferencePlan) -> list[Breach]:
    checks = (_contiguity, _tolerance, _nesting, _bounds, _districts_over, _apart, _frozen)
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


def _bounds(draws: Draws, plan: ReferencePlan) -> Iterator[Breach]:
    for key, (table, column, forced) in BOUNDS.items():
        if (bound := getattr(draws.settings.rules, key)) is None:
            continue
        value = plan.tables[table][column].to_numpy().min()
        if not (value <= bound if key.startswith("max") else value >= bound):
            how = f"it has no {column} to check" if np.isnan(value) else f"it has {number(value)}"
            yield Breach(f"{key} = {bound}", how, [Score(each) for each in forced])


def _districts_over(draws: Draws, plan: ReferencePlan) -> Iterator[Breach]:
    districts = plan.tables["districts"].to_pandas()
    elections = draws.state.settings.elections
    for each in draws.settings.rules.districts_over:
        tally, of, over = each.tally, each.of, each.over
        rule = f"districts_over: {each.at_least} with {tally} / {of} > {over}"
        if not {tally, of} <= set(districts):
            yield Breach(rule, "it cannot be checked, since a tally has left the study")
            continue
        count = int(((districts[tally] / districts[of] > over) & (districts[of] != 0)).sum())
        if count < each.at_least:
            seats = [
                Score("seats", name) for name in elections if tally in elections[name].values()
            ]
            yield Breach(rule, f"it has {count}", seats)


def _apart(draws: Draws, plan: ReferencePlan) -> Iterator[Breach]:
    for units in draws.settings.rules.apart:
        ids = draws.views.unit_ids(plan.state).to_pylist()
        districts = pd.Series(plan.assignment, ids)[units]
        if len(together := districts[districts.duplicated(keep=False)]):
            yield Breach(f"apart: {listing(units)}", f"it does not part {listing(together.index)}")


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
