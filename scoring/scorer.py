"""Computes the rows of `districts`, `plans` and `outcomes`, for sampled and named plans alike."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from manymaps.errors import InputError
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.core.changes import Changes, one_plan
from manymaps.scoring.engine import definition, evaluate
from manymaps.scoring.expressions import inputs
from manymaps.scoring.expressions.inputs import StateInputs
from manymaps.scoring.expressions.scope import KEYS, REGION_MEASURES, Scope
from manymaps.scoring.expressions.to_sql import Queries
from manymaps.scoring.expressions.tree import Input, Level, inputs_of
from manymaps.scoring.kernels.over_districts import SHARE_FIELDS, PlanRows
from manymaps.scoring.measures import nullable, units_table
from manymaps.scoring.measuring import Measurer, Measures

COUNTS = {"population", "cut_edges", "county_cut_edges"}
FRAGMENTS = Input(inputs.FRAGMENTS, "county_fragments")
COUNTY = {name: Input(inputs.REGIONS, (inputs.COUNTY, i)) for name, i in REGION_MEASURES.items()}


@dataclass(frozen=True)
class Scorer:
    """All that scoring needs to know of a state, in a form that workers can share."""

    measurer: Measurer
    sums: dict[Input, bool]  # what the files in `sql/` read of a district, and whether it is whole
    tallies: dict[str, bool]  # and whether each is whole
    elections: dict[str, dict[str, str]]
    own: Queries  # the state's own scores

    def digest(self) -> str:
        """Text that differs whenever a plan would get other scores from the same code."""
        return repr((self.measurer.digest(), self.sums, self.tallies, self.elections, self.own))

    def score(
        self, changes: Changes, last_step: int, hulls: bool = False, base: Array | None = None
    ) -> dict[str, pa.Table]:
        """The tables for a segment. Each has a row for each change, which holds from `first_step` on.

        With `base`, the changes are of House districts, and it gives each unit's.
        """
        measures = Measures(self.measurer, changes, base, hulls)
        plans = measures.plans
        sums = pa.table(
            {each.name: measures.of_district(each, whole) for each, whole in self.sums.items()}
        )
        tallies = {name: self._tally(measures, name) for name in self.tallies}
        districts = evaluate("districts", {"sums": sums})
        totals = _over_districts("plans", plans, _columns(sums) | _columns(districts))
        county = pa.StructArray.from_arrays([*map(measures.of_plan, COUNTY.values())], list(COUNTY))
        totals = totals.append_column("county", county)
        scores = evaluate("plans", {"over_districts": totals}, districts=measures.districts)
        own_districts, own_scores = self.own.run(plans, measures.of_district, measures.of_plan)

        first_step = changes.first_step[plans.stop - 1]
        steps = {"first_step": first_step, "last_step": np.r_[first_step[1:] - 1, last_step]}
        keys = {"first_step": changes.first_step, "district": changes.district.astype(np.int32) + 1}
        shown = {name: values for name, values in tallies.items() if name.lower() != "population"}
        tables = {
            "districts": pa.table(keys | _columns(districts) | shown | own_districts),
            "plans": pa.table(steps | _columns(scores) | own_scores),
        }
        outcomes = []
        for election, parties in self.elections.items():
            ours, theirs = (tallies[column] for column in parties.values())
            name = pa.DictionaryArray.from_arrays(np.zeros(len(first_step), np.int32), [election])
            outcome = _outcomes(plans, ours, theirs)
            outcomes.append(pa.table(steps | {"election": name} | _columns(outcome)))
        if outcomes:
            tables["outcomes"] = pa.concat_tables(outcomes)
        return tables

    def won(self, groups: Array, base: Array, election: str) -> Array:
        """Whether the first party wins each of these groups of House districts."""
        runs = np.stack([groups, groups + 1], axis=-1).ravel()
        unused, offset = (
            np.zeros(len(groups), int),
            np.arange(len(groups) + 1) * 2 * groups.shape[1],
        )
        measures = Measures(self.measurer, Changes(unused, unused, offset, runs), base, hulls=False)
        votes = (self._tally(measures, column) for column in self.elections[election].values())
        return _contests(*votes)["won"].to_numpy()

    def score_plan(self, plan: NamedPlan) -> dict[str, pa.Table]:
        """The same tables for one plan, without steps, and with its own label for each district."""
        tables = {
            name: table.select(
                [c for c in table.column_names if c not in ("first_step", "last_step")]
            )
            for name, table in self.score(one_plan(plan.assignment), 1, hulls=True).items()
        }
        tables["districts"] = tables["districts"].add_column(1, "label", pa.array(plan.labels))
        return tables

    def _tally(self, measures: Measures, name: str) -> Array:
        return measures.of_district(Input(inputs.TALLY, name), self.tallies[name])


def _contests(ours: Array, theirs: Array) -> pa.Table:
    return evaluate("contests", {"returns": pa.table({"ours": ours, "theirs": theirs})})


def _outcomes(plans: PlanRows, ours: Array, theirs: Array) -> pa.Table:
    contests = _contests(ours, theirs)
    totals = _over_districts("outcomes", plans, _columns(contests))
    shares = [nullable(each) for each in plans.shares(contests["share"].to_numpy())]
    totals = totals.append_column("shares", pa.StructArray.from_arrays(shares, SHARE_FIELDS))
    return evaluate("outcomes", {"over_districts": totals}, districts=int(plans.stop[0]))


def _columns(table: pa.Table) -> dict[str, Any]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _over_districts(name: str, plans: PlanRows, columns: dict[str, Any]) -> pa.Table:
    """The `total.x`, `largest.x` and `smallest.x` that `sql/NAME.sql` mentions."""

    def reduced(reduce: Callable[[Array], Array], column: Any) -> pa.Array:
        if column.null_count == len(column):
            return pa.nulls(len(plans.stop), pa.float64())
        return nullable(reduce(column.to_numpy()))

    structs = {}
    for reduce in (plans.total, plans.largest, plans.smallest):
        mentioned = set(re.findall(rf"\b{reduce.__name__}\.(\w+)", definition(name)))
        if fields := [field for field in columns if field in mentioned]:
            arrays = [reduced(reduce, columns[field]) for field in fields]
            structs[reduce.__name__] = pa.StructArray.from_arrays(arrays, fields)
    return pa.table(structs)


def make_scorer(state: State, hulls: bool) -> Scorer:
    """The scorer of a state. With `hulls`, it can also give Reock and the convex hull."""
    found, scores = StateInputs(state), Scope(state).scores
    by_district, by_plan = (
        {name: formula.expression for name, formula in scores[level].items()}
        for level in (Level.DISTRICT, Level.PLAN)
    )
    summed = found.by_unit | found.by_edge
    sums = {
        source: source.name in COUNTS and values.dtype.kind == "i"
        for source, values in summed.items()
        if source.source != inputs.TALLY
    }
    sums |= dict.fromkeys((FRAGMENTS, *inputs.HULL_INPUTS), False)
    needed = [
        *summed,
        *sums,
        *COUNTY.values(),
        *inputs_of([*by_district.values(), *by_plan.values()]),
    ]
    return Scorer(
        Measurer.of(found, (each for each in needed if hulls or each.source != inputs.HULL)),
        sums,
        {name: values.dtype.kind == "i" for name, values in state.graph.tallies.items()},
        state.elections,
        Queries.of(by_district, by_plan),
    )


def check_columns(state: State) -> None:
    """Refuse a wrong score, or a tally whose name the views use. SQL ignores the case of names."""
    taken = set(KEYS) - {"last_step"}
    taken |= {"position", "cut_edges", *units_table(state.graph).column_names}
    taken |= set(re.findall(r"AS (\w+)", definition("districts")))
    for name, values in state.graph.tallies.items():
        if name.lower() == "population" and np.array_equal(values, state.graph.population):
            continue
        if name.lower() in taken:
            raise InputError(
                f'the column "{name}" cannot be summed under that name: the views have one so named.',
                "Rename it in the file, or leave it out of `tallies`.",
            )
        taken.add(name.lower())
    Scope(state)  # which parses its scores
