"""A study's rules and goals, as the columns and measures that compiled code judges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from manymaps.errors import InputError, listing, suggestion
from manymaps.geography.state import State
from manymaps.jit import Array, frozen
from manymaps.sampler.core import rules as kinds
from manymaps.sampler.core.contraction import contract
from manymaps.sampler.core.graph import fixed_point
from manymaps.sampler.core.rules import Rules
from manymaps.sampler.core.sums import COUNTY_SUMS, Terms, make_terms
from manymaps.sampler.rule_settings import DistrictsOver, Goal, RuleSettings
from manymaps.sampler.settings import EnsembleSettings

Column = tuple[str, int]  # "unit", "edge" or "county", and its number among those


class RuleCompiler:
    """Collects only the columns that the rules need, since each is summed at every step."""

    def __init__(self, state: State, base: Array | None) -> None:
        self._state, self._graph, self._base = state, state.graph, base
        self._columns: dict[str, list[tuple[Array, float]]] = {"unit": [], "edge": []}
        self._measures: list[tuple[int, Sequence[Column], float, int, float]] = []
        self._county: Array | None = None
        self.names: list[str] = []

    def add_rules(self, rules: RuleSettings) -> None:
        if (bound := rules.max_split_counties) is not None:
            self._rule(f"max_split_counties = {bound}", *self._split_counties(), -1, bound)
        if (bound := rules.max_cut_edges) is not None:
            self._rule(f"max_cut_edges = {bound}", *self._cut_edges(), -1, bound)
        for name, kind in (
            ("min_polsby_popper", kinds.MEAN_POLSBY_POPPER),
            ("min_district_polsby_popper", kinds.LEAST_POLSBY_POPPER),
        ):
            if (least := getattr(rules, name)) is not None:
                self._rule(f"{name} = {least}", kind, self._shape(), 0, 1, least)
        for rule in rules.districts_over:
            name = f"districts_over: {rule.at_least} with {rule.tally} / {rule.of} > {rule.over}"
            self._rule(name, *self._over(rule), 1, rule.at_least)
        for units in rules.apart:
            position = pd.Index(self._graph.unit).get_indexer(units)
            if unknown := [unit for unit, at in zip(units, position, strict=True) if at < 0]:
                raise InputError(
                    f"the rule `apart` names units that the state lacks: {listing(unknown)}."
                )
            marks = self._column("unit", np.bincount(position, minlength=len(self._graph.unit)))
            self._rule(f"apart: {listing(units)}", kinds.CROWDING, [marks], 0, -1, 0)

    def add_goal(self, goal: Goal, sign: int) -> None:
        """A goal is the last measure, with a bound that every plan meets."""
        if goal.score == "cut_edges":
            measure = self._cut_edges()
        elif goal.score == "polsby_popper":
            measure = kinds.MEAN_POLSBY_POPPER, self._shape(), 0
        elif goal.score == "districts_over":
            measure = self._over(goal)
        else:
            measure = kinds.SEATS, [self._tally(votes) for votes in self._votes(goal)], 0
        self._measures.append((*measure, sign, -sign * np.inf))

    def _rule(
        self, name: str, kind: int, columns: Sequence[Column], level: float, sign: int, bound: float
    ) -> None:
        self.names.append(name)
        self._measures.append((kind, columns, level, sign, bound))

    def _column(self, over: str, values: Array) -> Column:
        self._columns[over].append(fixed_point(values))
        return over, len(self._columns[over]) - 1

    def _tally(self, name: str | None) -> Column:
        tallies = {"population": self._graph.population} | self._graph.tallies
        if name is None or name not in tallies:
            raise InputError(
                f'a rule or goal needs "{name}", which is not among the state\'s `tallies`.',
                suggestion(str(name), tallies),
            )
        return self._column("unit", tallies[name])

    def _votes(self, goal: Goal) -> list[str]:
        """The party's column, then its opponent's."""
        elections, election, party = self._state.elections, str(goal.election), str(goal.party)
        if election not in elections:
            raise InputError(f'there is no election "{election}".', suggestion(election, elections))
        if party not in (parties := elections[election]):
            raise InputError(f'"{election}" has no party "{party}".', suggestion(party, parties))
        return [parties[each] for each in sorted(parties, key=lambda each: each != party)]

    def _over(self, share: DistrictsOver | Goal) -> tuple[int, list[Column], float]:
        return kinds.DISTRICTS_OVER, [self._tally(share.tally), self._tally(share.of)], share.over

    def _cut_edges(self) -> tuple[int, list[Column], float]:
        return kinds.HALF_TOTAL, [self._column("edge", np.ones(len(self._graph.edges)))], 0

    def _shape(self) -> list[Column]:
        graph = self._graph
        measures = [("unit", graph.area), ("edge", graph.length), ("unit", graph.outer_border)]
        if any(np.isnan(values).any() for _, values in measures):
            raise InputError(
                "Polsby-Popper needs areas and border lengths, which the graph lacks.",
                "Give the state as polygons.",
            )
        return [self._column(*each) for each in measures]

    def _split_counties(self) -> tuple[int, list[Column], float]:
        if self._base is not None:
            raise InputError("max_split_counties cannot be a rule of a chain on a `base`.")
        if self._graph.county is None or pd.isna(self._graph.county).any():
            raise InputError(
                "max_split_counties needs every unit's county.",
                'Add county = "COLUMN" to the state\'s table, and leave none blank.',
            )
        self._county, names = pd.factorize(self._graph.county)
        return kinds.SPLIT_COUNTIES, [("county", COUNTY_SUMS.index("whole_counties"))], len(names)

    def arrays(self) -> tuple[Terms, Array]:
        graph, columns = self._graph, self._columns
        node = np.arange(len(graph.unit)) if self._base is None else self._base
        edges, number = contract(graph.edges, node) if self._measures else (graph.edges[:0], node)
        by_unit = np.zeros((len(columns["unit"]), node.max() + 1), np.int64)
        for total, (values, _) in zip(by_unit, columns["unit"], strict=True):
            np.add.at(total, node, values)
        by_edge = np.zeros((len(columns["edge"]), len(edges)), np.int64)
        for total, (values, _) in zip(by_edge, columns["edge"], strict=True):
            np.add.at(total, number[number >= 0], values[number >= 0])

        first = {"unit": 0, "edge": len(by_unit), "county": len(by_unit) + len(by_edge)}
        scales = [scale for each in columns.values() for _, scale in each] + [1.0] * len(
            COUNTY_SUMS
        )
        measures = np.zeros(len(self._measures), kinds.MEASURE)
        for row, (kind, used, *rest) in enumerate(self._measures):
            places = np.resize([first[over] + index for over, index in used], 3)
            measures[row] = (kind, places, np.take(scales, places), *rest)
        return make_terms(edges, by_unit, by_edge, self._county), frozen(measures, kinds.MEASURE)


def compile_rules(
    settings: EnsembleSettings, state: State, base: Array | None
) -> tuple[Rules, list[str]]:
    """The rules, and the name of each."""
    book, given = RuleCompiler(state, base), settings.rules
    book.add_rules(given)
    search: dict[str, Any] = {}
    if settings.goal:
        book.add_goal(settings.goal, 1 if settings.maximize else -1)
        search = {"purpose": kinds.SEARCH, "burst": settings.burst}
        if settings.strategy == "tilted":
            search |= {"burst": 0, "accept_worse": settings.accept_worse}
    still = _frozen_districts(given.frozen, settings, state)
    rules = Rules(*book.arrays(), frozen(still, np.bool_), settings.invalid == "retry")
    return rules._replace(**search), book.names


def _frozen_districts(labels: list[str], settings: EnsembleSettings, state: State) -> Array:
    if not labels:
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
