"""Turns an ensemble's rules, energy and goals, as a study writes them, into expressions."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

from manymaps.errors import InputError, listing, suggestion
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.core.changes import one_plan
from manymaps.sampler.core.program import Op
from manymaps.sampler.rule_settings import DistrictsOver, Goal, RuleSettings
from manymaps.sampler.settings import GOAL_KEYS, EnsembleSettings
from manymaps.scoring.engine import identifier
from manymaps.scoring.expressions.scope import Formula, Scope
from manymaps.scoring.expressions.tree import (
    CONSTANT,
    TOTAL,
    Expression,
    Level,
    apply,
    constant,
    is_false,
)
from manymaps.scoring.plan_values import PlanValues

# The rule keys that take one number, each as the expression that it is a name for.
BOUNDS = {
    "max_split_counties": "split_counties <= {}",
    "max_cut_edges": "cut_edges <= {}",
    "min_polsby_popper": "polsby_popper >= {}",
    "min_district_polsby_popper": "min(polsby_popper) >= {}",
}
HAS_ENERGY = "the energy is not NULL"  # the name of the rule that an energy implies


class Rule(NamedTuple):
    """A condition that every plan must meet, under the name that the study gives it."""

    name: str
    formula: Formula

    @property
    def figure(self) -> Expression:
        """The side of the rule's comparison that varies; NULL if it is not such a comparison."""
        rule = self.formula.expression
        varying = [each for each in rule.operands if each.op != CONSTANT]
        is_bound = rule.op in (Op.LESS, Op.AT_MOST, Op.EQUAL) and len(varying) == 1
        return varying[0] if is_bound else constant(None)

    def check(self, state: State, assignment: Array) -> tuple[float, float]:
        """For one plan: 1 if it keeps the rule, and the plan's `figure`. NaN is NULL."""
        values = PlanValues(state, [self.formula.expression, self.figure])
        is_kept, figure = values.of(one_plan(assignment))[1][:, 0]
        return is_kept, figure


class Requirements:
    """What an ensemble's or a search's settings ask of a plan. Each part is parsed when needed."""

    def __init__(
        self, settings: EnsembleSettings, state: State, scope: Scope | None = None
    ) -> None:
        self.settings, self.state, self.scope = settings, state, scope or Scope(state)

    def one_by_one(self) -> Iterator["Requirements"]:
        """Each rule, goal and energy alone, so that one whose inputs are gone hides no other."""
        keys, given = ("energy", *GOAL_KEYS), self.settings
        bare = given.model_copy(update=dict.fromkeys(keys) | {"rules": RuleSettings()})
        parts: list[dict[str, Any]] = []
        for key in given.rules.model_dump(exclude_defaults=True, exclude={"frozen"}):
            value = getattr(given.rules, key)
            for each in [[entry] for entry in value] if isinstance(value, list) else [value]:
                parts.append({"rules": bare.rules.model_copy(update={key: each})})
        parts += [{key: getattr(given, key)} for key in keys if getattr(given, key)]
        for part in parts:
            yield Requirements(bare.model_copy(update=part), self.state, self.scope)

    def rule_names(self) -> list[str]:
        """What the rules are called, in messages and among the rejections."""
        return [name for name, _ in self._written()]

    @cached_property
    def rules(self) -> list[Rule]:
        """Every rule but `frozen`, in the order in which a chain checks them."""
        return [Rule(name, read()) for name, read in self._written()]

    def _written(self) -> Iterator[tuple[str, Callable[[], Formula]]]:
        """Each rule's name, and a function that parses it."""
        given, parse = (
            self.settings.rules,
            partial(self.scope.parse, level=Level.PLAN, is_condition=True),
        )
        for key, template in BOUNDS.items():
            if (bound := getattr(given, key)) is not None:
                yield (
                    f"{key} = {bound}",
                    partial(parse, template.format(bound), what=f"the rule {key}"),
                )
        for each in given.districts_over:
            name = f"districts_over: {each.at_least} with {each.tally} / {each.of} > {each.over}"
            yield (
                name,
                partial(
                    parse,
                    f"{_districts_over(each)} >= {each.at_least}",
                    what="the rule districts_over",
                ),
            )
        for units in given.apart:
            yield f"apart: {listing(units)}", partial(self._apart, units)
        for text in dict.fromkeys(given.require):
            yield text, partial(parse, text, what="a rule in `require`")
        if self.settings.energy is not None:
            yield HAS_ENERGY, self._has_energy

    @cached_property
    def energy(self) -> Formula | None:
        """The energy of a stated target."""
        text = self.settings.energy
        return None if text is None else self.scope.parse(text, Level.PLAN, "the energy")

    @cached_property
    def goal(self) -> Formula | None:
        """What a search maximizes or minimizes."""
        return self._goal(self.settings.goal, "the goal")

    @cached_property
    def second_goal(self) -> Formula | None:
        """What breaks a search's ties."""
        return self._goal(self.settings.second_goal, "the second goal")

    def formulas(self) -> list[Formula]:
        """The rules and goals together. The energy is within its rule."""
        goals = [goal for goal in (self.goal, self.second_goal) if goal]
        return [rule.formula for rule in self.rules] + goals

    def _has_energy(self) -> Formula:
        assert self.energy
        return Formula("", is_false(apply(Op.IS_NULL, self.energy.expression)), self.energy.uses)

    def _apart(self, units: list[str]) -> Formula:
        """The rule sum(greatest(holds(...) - 1, 0)) <= 0, for a list that may be too long as text."""
        try:
            extra = apply(Op.GREATEST, apply(Op.SUBTRACT, self.scope.holds(units), 1), 0)
        except InputError as error:
            raise InputError(f"the rule `apart` is wrong: {error}") from None
        return Formula("", apply(Op.AT_MOST, apply(TOTAL, extra), 0))

    def _goal(self, goal: Goal | None, what: str) -> Formula | None:
        if goal is None:
            return None
        text = goal.score
        if goal.tally:
            text = _districts_over(goal)
        elif goal.election and goal.party:
            ours, theirs = map(identifier, self._votes(goal.election, goal.party))
            text = f"count_if({ours} > {theirs})"
        return self.scope.parse(text, Level.PLAN, what)

    def _votes(self, election: str, party: str) -> list[str]:
        """The party's column, then its opponent's."""
        elections = self.state.elections
        if election not in elections:
            raise InputError(f'there is no election "{election}".', suggestion(election, elections))
        if party not in (parties := elections[election]):
            raise InputError(f'"{election}" has no party "{party}".', suggestion(party, parties))
        return [parties[each] for each in sorted(parties, key=lambda each: each != party)]


def _districts_over(share: DistrictsOver | Goal) -> str:
    return f"count_if({identifier(str(share.tally))} / {identifier(str(share.of))} > {share.over})"
