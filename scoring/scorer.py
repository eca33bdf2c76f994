"""Changes become the rows of `districts`, `plans` and `outcomes`. Named plans take the same path."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from manymaps.errors import InputError
from manymaps.jit import Array
from manymaps.sampler.core.changes import Changes, one_plan
from manymaps.sampler.core.contraction import in_units
from manymaps.sampler.core.graph import fixed_point
from manymaps.sampler.core.sums import COUNTY_SUMS, Terms, make_terms, row_sums
from manymaps.scoring.engine import definition, evaluate
from manymaps.scoring.kernels.hulls import Hulls, row_hulls, unit_hulls
from manymaps.scoring.kernels.over_districts import SHARE_FIELDS, PlanRows, plan_rows
from manymaps.scoring.measures import edges_table, nullable, units_table

if TYPE_CHECKING:  # workers would spend half a second importing the readers
    from manymaps.geography.plans import NamedPlan
    from manymaps.geography.state import State

COUNTS = {"population", "cut_edges", "county_cut_edges", *COUNTY_SUMS}


@dataclass(frozen=True)
class Column:
    position: int  # among a district's sums
    scale: float
    whole: bool

    def read(self, sums: Array) -> Array:
        return sums[self.position] if self.whole else sums[self.position] / self.scale


@dataclass(frozen=True)
class Scorer:
    """All that scoring needs to know of a state, in arrays that workers can share."""

    terms: Terms
    sums: dict[str, Column | None]  # None where the input lacks a measure
    tallies: dict[str, Column]
    elections: dict[str, dict[str, str]]
    hulls: Hulls | None

    def score(
        self, changes: Changes, last_step: int, hulls: bool = False, base: Array | None = None
    ) -> dict[str, pa.Table]:
        """Each table has a row for each change, which holds from `first_step` on.

        With `base`, the changes are of House districts, and it gives each unit's.
        """
        shapes, row = (changes, slice(None)) if base is None else in_units(changes, base)
        by_column = np.ascontiguousarray(row_sums(self.terms, shapes).T[:, row])
        absent = pa.nulls(len(changes.district), pa.float64())
        sums = {name: c.read(by_column) if c else absent for name, c in self.sums.items()}
        outline = row_hulls(self.hulls, shapes)[:, row] if hulls and self.hulls else [absent] * 2
        sums["hull_area"], sums["enclosing_radius"] = outline
        tallies = {name: column.read(by_column) for name, column in self.tallies.items()}

        plans = plan_rows(changes.first_step, changes.district)
        count = int(plans.stop[0])
        first_step = changes.first_step[plans.stop - 1]
        steps = {"first_step": first_step, "last_step": np.r_[first_step[1:] - 1, last_step]}
        measured = pa.table(sums)
        districts = evaluate("districts", {"sums": measured})
        totals = _over_districts("plans", plans, _columns(measured) | _columns(districts))
        counties = len(self.terms.counties.size)
        scores = evaluate("plans", {"over_districts": totals}, districts=count, counties=counties)
        keys = {"first_step": changes.first_step, "district": changes.district.astype(np.int32) + 1}
        shown = {name: values for name, values in tallies.items() if name.lower() != "population"}
        tables = {
            "districts": pa.table(keys | _columns(districts) | shown),
            "plans": pa.table(steps | _columns(scores)),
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
        unused, offset = groups[:, 0], np.arange(len(groups) + 1) * 2 * groups.shape[1]
        shapes, row = in_units(Changes(unused, unused, offset, runs), base)
        sums = row_sums(self.terms, shapes).T[:, row]
        votes = (self.tallies[column].read(sums) for column in self.elections[election].values())
        return _contests(*votes)["won"].to_numpy()

    def score_plan(self, plan: "NamedPlan") -> dict[str, pa.Table]:
        """The same tables for one plan, without steps, and with its own label for each district."""
        tables = {
            name: table.select(
                [c for c in table.column_names if c not in ("first_step", "last_step")]
            )
            for name, table in self.score(one_plan(plan.assignment), 1, hulls=True).items()
        }
        tables["districts"] = tables["districts"].add_column(1, "label", pa.array(plan.labels))
        return tables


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


def make_scorer(state: "State", hulls: bool) -> Scorer:
    graph, units = state.graph, units_table(state.graph)
    fixed: list[Array] = []

    def add(values: Array, whole: bool) -> Column:
        integers, scale = fixed_point(values)
        fixed.append(integers)
        return Column(len(fixed) - 1, scale, whole and values.dtype.kind == "i")

    def add_terms(table: pa.Table) -> dict[str, Column | None]:
        return {
            name: None if column.null_count else add(column.to_numpy(), name in COUNTS)
            for name, column in _columns(table).items()
        }

    tallies = {name: add(values, True) for name, values in graph.tallies.items()}
    sums = add_terms(evaluate("unit_terms", {"units": units}))
    by_unit = len(fixed)
    sums |= add_terms(evaluate("edge_terms", {"edges": edges_table(graph)}))
    county = None
    if not units["county"].null_count:
        county = np.unique(units["county"].to_numpy(), return_inverse=True)[1]
    for position, name in enumerate(COUNTY_SUMS, len(fixed)):
        sums[name] = None if county is None else Column(position, 1, True)
    unit_columns = np.array(fixed[:by_unit], np.int64).reshape(by_unit, len(units))
    return Scorer(
        make_terms(graph.edges, unit_columns, np.array(fixed[by_unit:]), county),
        sums,
        tallies,
        state.elections,
        unit_hulls(graph.polygons) if hulls and graph.polygons is not None else None,
    )


def check_tally_names(state: "State") -> None:
    """Tallies keep their names in the views, where SQL ignores case."""
    taken = {"ensemble", "state", "plan", "chain", "step", "district", "label", "first_step"}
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
