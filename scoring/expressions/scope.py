"""The names that a state's expressions can use, and `Formula`, an expression with its text.

The built-in columns are read from the files in `sql/`, so each has one definition.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from manymaps.errors import InputError, listing, suggestion
from manymaps.geography.state import State
from manymaps.sampler.core.overlaps import MOST, PAIRS, SPLIT
from manymaps.sampler.core.program import Op
from manymaps.scoring.engine import definition
from manymaps.scoring.expressions import inputs
from manymaps.scoring.expressions.parser import Names, Parser
from manymaps.scoring.expressions.syntax import parse, select_list
from manymaps.scoring.expressions.tree import (
    LARGEST,
    TOTAL,
    Expression,
    Input,
    Kind,
    Level,
    apply,
    fold,
    in_order,
    measured,
    smallest,
)

# Of an expression, with the scores that it names written out.
MAX_OPERATIONS, MAX_HEIGHT = 2000, 200
MAX_SCORES = 200  # of one state
KEYS = (
    "ensemble",
    "state",
    "plan",
    "chain",
    "step",
    "district",
    "label",
    "first_step",
    "last_step",
)
REGION_MEASURES = {"split": SPLIT, "pairs": PAIRS, "most": MOST}
AGGREGATES: dict[str, Callable[[Expression], Expression]] = {
    "total": partial(apply, TOTAL),
    "largest": partial(apply, LARGEST),
    "smallest": smallest,
}
DISTRICT_COUNT = measured(Input(inputs.DISTRICTS, "districts"), Level.ANY, Kind.WHOLE)
Find = Callable[[list[str]], Expression]


@dataclass(frozen=True)
class Formula:
    """A parsed expression, with its text and the names of the state's that it rests on."""

    text: str
    expression: Expression
    # Pairs such as ("plan", "cut_edges"), ("district", "minority") and ("election", "GOV20").
    uses: frozenset[tuple[str, str]] = frozenset()


class _Query:
    """The columns of a file in `sql/` as expressions. `source` gives the names that it reads."""

    def __init__(self, name: str, level: Level, source: Find) -> None:
        self.nodes, self._level, self._source = select_list(definition(name)), level, source
        self._found: dict[str, Expression] = {}
        self._reading: list[str] = []

    def get(self, name: str) -> Expression:
        if name not in self._found:
            self._reading.append(name)
            try:
                self._found[name] = Parser("", self).read(self.nodes[name], self._level)
            finally:
                self._reading.pop()
        return self._found[name]

    def column(self, path: list[str], level: Level) -> Expression:
        if path == ["districts"]:
            return DISTRICT_COUNT
        is_earlier = len(path) == 1 and path[0] in self.nodes and path[0] not in self._reading
        return self.get(path[0]) if is_earlier else self._source(path)

    def holds(self, units: list[str]) -> Expression:
        raise NotImplementedError("no built-in score names units")


class Scope:
    """A state's columns of `districts` and `plans`, its own scores among them, as expressions."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._districts = _Query("districts", Level.DISTRICT, self._district_sum)
        self._plans = _Query("plans", Level.PLAN, self._over_districts)
        self._columns: dict[Level, dict[str, Callable[[], Formula]]] = {
            Level.DISTRICT: {
                name: partial(self._built_in, self._districts, name)
                for name in self._districts.nodes
            },
            Level.PLAN: {
                name: partial(self._built_in, self._plans, name) for name in self._plans.nodes
            },
        }
        for name in state.graph.tallies:
            if name.lower() != "population":
                self._columns[Level.DISTRICT][name] = partial(Formula, name, self.tally(name))
        self._uses: set[tuple[str, str]] = set()
        # The columns that the state adds to the views, in order.
        self.scores: dict[Level, dict[str, Formula]] = {Level.DISTRICT: {}, Level.PLAN: {}}
        for name, formula in self._implied_scores():
            if self._find(name, Level.PLAN) is None and name not in state.scores:
                self._add(name, formula, Level.PLAN)
        if len(state.district_scores) + len(state.scores) > MAX_SCORES:
            raise InputError(f"a state can have at most {MAX_SCORES} scores of its own.")
        for level, texts in ((Level.DISTRICT, state.district_scores), (Level.PLAN, state.scores)):
            for name, text in texts.items():
                if name.lower() in _reserved(level) or self._find(name, level):
                    raise InputError(
                        f'a score cannot be called "{name}": the views have a column so named.',
                        "Give it another name.",
                    )
                self._add(name, self.parse(text, level, f'score "{name}"'), level)

    def parse(self, text: str, level: Level, what: str, is_condition: bool = False) -> Formula:
        """Parse a district or a plan expression. `what` names it in an error."""
        self._uses = set()
        expression = read_expression(text, self, level, what, is_condition)
        return Formula(text, expression, frozenset(self._uses))

    def column(self, path: list[str], level: Level) -> Expression:
        """The expression that a name stands for. ELECTION.NAME is a score of that election."""
        if len(path) == 2:
            return self._of_election(path[0], path[1], level)
        name = ".".join(path)
        if (found := self._find(name, level)) is not None:
            formula = self._columns[level][found]()
            self._uses |= {(level.name.lower(), found), *formula.uses}
            return formula.expression
        if name.lower() == "districts":
            return DISTRICT_COUNT
        if level == Level.PLAN and self._find(name, Level.DISTRICT):
            fix = "Put it inside sum, avg, min, max or count_if."
            raise InputError(f'"{name}" has a value for each district.', fix)
        if level == Level.DISTRICT and self._find(name, Level.PLAN):
            raise InputError(
                f'"{name}" is a score of the whole plan, and here one district is meant.'
            )
        if name.lower() in select_list(definition("outcomes")) and self.state.elections:
            election = next(iter(self.state.elections))
            raise InputError(
                f'"{name}" belongs to an election.', f'Name one, as in "{election}".{name}.'
            )
        raise InputError(
            f'there is no column "{name}".',
            suggestion(name, self._columns[level]) + " A tally must be among the state's `tallies`,"
            " and a score must come before those that use it.",
        )

    def holds(self, units: list[str]) -> Expression:
        """How many of these units a district holds."""
        known = pd.Index(self.state.graph.unit)
        if unknown := [unit for unit in units if unit not in known]:
            raise InputError(f"it names units that the state lacks: {listing(unknown)}.")
        return measured(Input(inputs.HOLDS, tuple(units)), Level.DISTRICT, Kind.WHOLE)

    def tally(self, name: str) -> Expression:
        """A district's total of a tally."""
        is_whole = self.state.graph.tallies[name].dtype.kind == "i"
        return measured(
            Input(inputs.TALLY, name), Level.DISTRICT, Kind.WHOLE if is_whole else Kind.NUMBER
        )

    def _find(self, name: str, level: Level) -> str | None:
        return next((each for each in self._columns[level] if each.lower() == name.lower()), None)

    def _add(self, name: str, formula: Formula, level: Level) -> None:
        self.scores[level][name] = formula
        self._columns[level][name] = lambda: formula

    def _built_in(self, query: _Query, name: str) -> Formula:
        return Formula(name, query.get(name))

    def _district_sum(self, path: list[str]) -> Expression:
        (name,) = path
        sources = dict.fromkeys(select_list(definition("unit_terms")), inputs.UNITS)
        sources |= dict.fromkeys(select_list(definition("edge_terms")), inputs.EDGES)
        sources |= {each.name: each.source for each in inputs.HULL_INPUTS}
        is_whole = name in ("cut_edges", "county_cut_edges", "county_fragments") or (
            name == "population" and np.issubdtype(self.state.graph.population.dtype, np.integer)
        )
        source = Input(sources.get(name, inputs.FRAGMENTS), name)
        return measured(source, Level.DISTRICT, Kind.WHOLE if is_whole else Kind.NUMBER)

    def _over_districts(self, path: list[str]) -> Expression:
        group, name = path
        if group == "county":
            return _region_measure(inputs.COUNTY, name)
        return AGGREGATES[group](self._districts.column([name], Level.DISTRICT))

    def _of_election(self, election: str, name: str, level: Level) -> Expression:
        election = find_election(election, self.state.elections)
        self._uses.add(("election", election))
        ours, theirs = map(self.tally, self.state.elections[election].values())
        return election_score(name, ours, theirs, level)

    def _implied_scores(self) -> Iterator[tuple[str, Formula]]:
        """The plan scores that follow from the state's regions, its `cores` and its elections."""
        state = self.state
        for column in state.graph.regions:
            for measure, name in region_scores(column).items():
                yield name, Formula(name, _region_measure(column, measure))
        if state.cores is not None:
            retention = measured(Input(inputs.CORES, state.cores), Level.PLAN)
            yield "core_retention", Formula("core_retention", retention)
        if votes := mean_seats_votes(state.elections, state.composites):
            seats = [
                election_score("seats", self.tally(ours), self.tally(theirs), Level.PLAN)
                for ours, theirs in votes.values()
            ]
            mean = apply(Op.DIVIDE, fold(Op.ADD, seats), len(votes))
            uses = frozenset(("election", name) for name in votes)
            yield "mean_seats", Formula(f"the mean seats of {list(votes)}", mean, uses)


def read_expression(
    text: str, names: Names, level: Level, what: str, is_condition: bool = False
) -> Expression:
    """Parse a user's text, within the limits on its size. `what` names it in an error."""
    parser = Parser(text, names)
    try:
        expression = (parser.condition if is_condition else parser.read)(parse(text), level)
        if expression.height > MAX_HEIGHT or len(in_order([expression])) > MAX_OPERATIONS:
            raise InputError(
                f"with the scores that it names, it has more than {MAX_OPERATIONS:,} operations"
                f" or nests more than {MAX_HEIGHT}."
            )
    except InputError as error:
        raise InputError(f"{what} is wrong: {error}") from None
    return expression


def find_election(name: str, elections: Collection[str]) -> str:
    """The election of that name, which may be written in another case."""
    if name in elections:
        return name
    for each in elections:
        if each.lower() == name.lower():
            return each
    raise InputError(f'there is no election "{name}".', suggestion(name, elections))


def election_score(name: str, ours: Expression, theirs: Expression, level: Level) -> Expression:
    """A district's or a plan's score in an election, from the two parties' votes in a district."""
    votes = {"ours": ours, "theirs": theirs}
    query = contests = _Query("contests", Level.DISTRICT, lambda path: votes[path[0]])
    known = ["share", "won", "tied", "competitive", "votes"]
    if level == Level.PLAN:
        query = _Query("outcomes", level, lambda path: AGGREGATES[path[0]](contests.get(path[1])))
        known = ["seats", "ties", "competitive_districts", "efficiency_gap", "declination"]
    if name.lower() not in known:
        owner = "a plan" if level == Level.PLAN else "a district"
        raise InputError(
            f'an expression cannot use "{name}" of an election for {owner}.',
            f"It can use {listing(known)}.",
        )
    return query.get(name.lower())


def mean_seats_votes(
    elections: dict[str, dict[str, str]], composites: Collection[str]
) -> dict[str, list[str]]:
    """The elections that `mean_seats` averages, each with its party's column and then the other's.

    Its party is the first of the first election, wherever the others list it. Composites would
    count votes twice. It is empty if there is one election, or if any lacks that party.
    """
    held = {name: parties for name, parties in elections.items() if name not in composites}
    if len(held) < 2:
        return {}
    party = next(iter(next(iter(held.values()))))
    if any(party not in parties for parties in held.values()):
        return {}
    return {
        name: [parties[each] for each in sorted(parties, key=lambda each: each != party)]
        for name, parties in held.items()
    }


def region_scores(column: str) -> dict[str, str]:
    """The names of the scores of a column of regions, by their keys in REGION_MEASURES."""
    names = f"split_{column}", f"{column}_district_pairs", f"{column}_most_districts"
    return dict(zip(REGION_MEASURES, names, strict=True))


def _reserved(level: Level) -> list[str]:
    """The names that no score can take, besides those of the columns that it can use."""
    if level == Level.DISTRICT:
        return [*KEYS, "districts"]
    # Results list a plan's scores beside those of its elections.
    return [*KEYS, "districts", "election", "ranked_share", *select_list(definition("outcomes"))]


def _region_measure(column: str, measure: str) -> Expression:
    return measured(
        Input(inputs.REGIONS, (column, REGION_MEASURES[measure])), Level.PLAN, Kind.WHOLE
    )
