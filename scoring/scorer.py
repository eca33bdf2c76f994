"""Measures plans, for a shard to hold or for their rows of `districts`, `plans` and `outcomes`."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from manymaps.errors import InputError
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.core.changes import Changes, one_plan
from manymaps.scoring import derived
from manymaps.scoring.derived import Columns, Sums, defined, outcome_column, read_by
from manymaps.scoring.engine import definition, nullable
from manymaps.scoring.expressions import inputs
from manymaps.scoring.expressions.inputs import StateInputs
from manymaps.scoring.expressions.scope import KEYS, REGION_MEASURES, Scope
from manymaps.scoring.expressions.to_sql import Queries
from manymaps.scoring.expressions.tree import Input, Level, inputs_of
from manymaps.scoring.measures import units_table
from manymaps.scoring.measuring import Measurer, Measures
from manymaps.store.records import Derivation
from manymaps.store.shards import row_keys

# A shard with more rows of changes than this for each plan, as a thinned chain's has, also holds
# its plans' scores. They then add little to its size, and would be slow to derive.
MOST_ROWS_TO_DERIVE = 4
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

    @cached_property
    def derivation(self) -> Derivation:
        """What the views need to derive scores from the tables of `to_store`."""
        summing = self.measurer.summing
        sources = {f"sum {each.name}": each for each, whole in self.sums.items() if not whole}
        sources |= {
            f"tally {name}": Input(inputs.TALLY, name)
            for name, whole in self.tallies.items()
            if not whole
        }
        return Derivation(
            formulas=derived.formulas_digest(),
            divisors={
                column: summing.scale[summing.position[source]]
                for column, source in sources.items()
                if source in summing.position and _is_kept_by_district(source)
            },
            votes={name: list(parties.values()) for name, parties in self.elections.items()},
        )

    def to_store(
        self, changes: Changes, hulls: bool = False, base: Array | None = None
    ) -> dict[str, pa.Table]:
        """The tables of a segment's shard, which hold what would be slow to compute again."""
        sums, by_row, by_plan = self._measure(changes, hulls, base)
        if len(sums.rows.district) > MOST_ROWS_TO_DERIVE * len(sums.rows.stop):
            scores = derived.plans(sums, self.derivation, defined("plans"))
            by_plan |= {f"score {name}": values for name, values in scores.items()}
            for election, columns in self._outcomes(sums).items():
                by_plan |= {outcome_column(name, election): columns[name] for name in columns}
        steps = {"first_step": changes.first_step[sums.rows.stop - 1]}
        return {
            "districts": pa.table(row_keys(changes) | by_row),
            "plans": pa.table(steps | by_plan),
        }

    def score(
        self, changes: Changes, last_step: int, hulls: bool = False, base: Array | None = None
    ) -> dict[str, pa.Table]:
        """Every score of a segment, with a row for each change, which holds from `first_step` on.

        With `base`, the changes are of House districts, and it gives each unit's.
        """
        sums = self._measure(changes, hulls, base)[0]
        first_step = changes.first_step[sums.rows.stop - 1]
        steps = {"first_step": first_step, "last_step": np.r_[first_step[1:] - 1, last_step]}
        shown = [name for name in self.tallies if name.lower() != "population"]
        of_district = [*defined("districts"), *shown, *self.own.district_names]
        of_plan = [*defined("plans"), *self.own.plan_names]
        tables = {
            "districts": pa.table(
                row_keys(changes) | derived.districts(sums, self.derivation, of_district)
            ),
            "plans": pa.table(steps | derived.plans(sums, self.derivation, of_plan)),
        }
        outcomes = []
        for election, columns in self._outcomes(sums).items():
            name = pa.DictionaryArray.from_arrays(np.zeros(len(first_step), np.int32), [election])
            outcomes.append(pa.table(steps | {"election": name} | columns))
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
        votes = [
            measures.of_district(Input(inputs.TALLY, name), self.tallies[name])
            for name in self.elections[election].values()
        ]
        return np.asarray(derived.contests(votes, ["won"])["won"])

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

    def _measure(
        self, changes: Changes, hulls: bool, base: Array | None
    ) -> tuple[Sums, Columns, Columns]:
        """A segment's sums and own scores, and the same as columns by row and columns by plan."""
        measures = Measures(self.measurer, changes, base, hulls)
        by_row, by_plan = {}, {}
        for source, whole in self.sums.items():
            if not measures.has(source):
                continue
            if _is_kept_by_district(source):
                by_row[f"sum {source.name}"] = pa.array(measures.of_district(source, whole=True))
            else:
                total = nullable(measures.plans.total(measures.of_district(source, whole)))
                by_plan[f"total {source.name}"] = total.cast(pa.int64()) if whole else total
        for name in self.tallies:
            tally = measures.of_district(Input(inputs.TALLY, name), whole=True)
            by_row[f"tally {name}"] = pa.array(tally)
        for name, source in COUNTY.items():
            if (counts := measures.of_plan(source)).null_count == 0:
                by_plan[f"county {name}"] = counts.cast(pa.int32())
        own = self.own.run(measures.plans, measures.of_district, measures.of_plan)
        for columns, scores in zip((by_row, by_plan), own, strict=True):
            columns |= {f"score {name}": each.combine_chunks() for name, each in scores.items()}
        return Sums(measures.plans, by_row.get, by_plan.get), by_row, by_plan

    def _outcomes(self, sums: Sums) -> dict[str, Columns]:
        found = derived.outcomes(sums, self.derivation, defined("outcomes"), list(self.elections))
        return dict(zip(self.elections, found, strict=True))


def _is_kept_by_district(source: Input) -> bool:
    """Whether a district's scores read this sum. Of any other, a plan's total is all that is kept."""
    return source.source == inputs.TALLY or source.name in read_by("districts")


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
    sums |= {FRAGMENTS: True} | dict.fromkeys(inputs.HULL_INPUTS, False)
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
