"""The loop that runs any method's chain, one segment at a time.

A segment is about a second's work. Ensembles, searches, `verify` and `Chain` all come through here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array
from manymaps.sampler.core.budget import NEVER, Budget, new_budget
from manymaps.sampler.core.changes import Changes, close, empty_log
from manymaps.sampler.core.partition import partition
from manymaps.sampler.core.rules import (
    BEST,
    FALL_COUNT,
    LOG_FALL_SUM,
    MERIT,
    REASONS,
    Climb,
    Rules,
    rule_state,
)
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.method import ChainState, Method
from manymaps.sampler.methods.recom import ReCom, ReComSettings

# A segment ends when it has spent EFFORT (see `core/budget.py`), or when its log of changes is full.
# Neither changes a plan.
EFFORT = 60_000_000
LOG_ROWS, LOG_RUNS = 240_000, 6_000_000
# A chain that has never moved is called stuck after PATIENCE steps, or after PATIENCE_TO_STAY if a
# rejected proposal counts as a step. For a chain that has finished, a thousandth of that is enough.
PATIENCE, PATIENCE_TO_STAY = 100_000, 20_000_000
# Steering is the search, by short bursts, for a start plan that keeps the rules.
STEERING_BURST, STEERING_EFFORT = 5, 400_000_000
# A hierarchy can leave it no way forward, so after so many steps with no gain it takes a new plan.
STEERING_STALL = 10_000
# Annealing first takes TRIAL_STEPS steps per district, to find how much a worse proposal typically
# lowers the merit. It begins at SHARE_OF_FALL times that temperature, and ends COOLING times cooler.
SHARE_OF_FALL, TRIAL_STEPS, COOLING = 0.5, 20, 50
# The keys of `Checkpoint.saved` that a search uses.
BEST_ASSIGNMENT, BEST_OUTPUTS, FIRST_TEMPERATURE = "best plan", "best outputs", "first temperature"


@dataclass(frozen=True)
class Checkpoint:
    """Where a chain stands. Random numbers go by the step's number, so no generator is kept."""

    assignment: Array
    stored: int = 0  # steps stored so far; for a search, steps taken
    moves: int = 0  # steps that changed the plan, burn-in included
    burned: int = 0  # steps of burn-in; it matters only until one is stored
    saved: dict[str, Array] = field(default_factory=dict)


class Drawn(NamedTuple):
    """What one segment produced."""

    checkpoint: Checkpoint
    changes: Changes | None  # None during burn-in, and in a search
    trees: int = 0
    rejections: dict[str, int] = {}  # by reason, after burn-in
    effort: int = 0  # the work that it took, which only `watch_burn_in` reports


@dataclass(frozen=True)
class ChainSpec:
    """Everything that decides the plans of an ensemble's chains, or a search's."""

    method: Method[Any]
    identity: tuple[Any, ...]  # with a chain's number, it keys the chain's random streams
    starts: list[Array | None]  # that the chains take in turn; None is a random plan

    def key(self, chain: int) -> int:
        """The key from which all of a chain's random streams derive."""
        return int(stream_key(*self.identity, chain))

    def named_start(self, chain: int) -> Array | None:
        """The chain's start plan, unless that is random."""
        return self.starts[chain % len(self.starts)]

    def start(self, chain: int) -> Checkpoint:
        """The chain before its first step."""
        named = self.named_start(chain)
        return Checkpoint(self.random_start(self.key(chain)) if named is None else named)

    def segments(
        self, chain: int, at: Checkpoint, steps: int, most: int | None = None, effort: int = 0
    ) -> Iterator[Drawn]:
        """Run on to `steps` stored steps, and give each segment that stored some."""
        while at.stored < steps:
            drawn = self.advance(chain, at, steps, most, effort)
            at = drawn.checkpoint
            if drawn.changes is not None:
                yield drawn

    def watch_burn_in(self, chain: int, at: Checkpoint, first: int, last: int, thin: int) -> Drawn:
        """Run one segment of burn-in on towards step `last`, and record it from step `first` on.

        Every `thin`-th plan is recorded. Recording changes no step, so `advance` can go on from here.
        """
        stop, every = (first, 0) if at.burned < first else (last, thin)
        budget = new_budget(at.burned, stop, every, EFFORT)
        at, state = self._burn(chain, at, budget)
        self._refuse_stuck(at, finished=False)
        if not every:
            return Drawn(at, None)
        return Drawn(at, close(state.log), effort=EFFORT - int(budget.effort))

    def advance(
        self, chain: int, at: Checkpoint, steps: int, most: int | None = None, effort: int = 0
    ) -> Drawn:
        """Run one segment on towards `steps` stored steps, and store at most `most` in it.

        `effort` is allowed besides a segment's usual amount.
        """
        key, left, problem = self.key(chain), EFFORT, self.method.problem
        stop = steps if most is None else min(steps, at.stored + most)
        if problem.rules.searches:
            return Drawn(self._search(key, at, stop), None)
        if (budget := self._burn_in_budget(at)) is not None:
            at, left = self._burn(chain, at, budget)[0], int(budget.effort)
            if self._burn_in_budget(at) is not None:
                self._refuse_stuck(at, finished=False)
                return Drawn(at, None)

        thin, stream = self.method.settings.thin, self.method.settings.stream
        budget = new_budget(at.stored * thin, stop * thin, thin, left + effort)
        name = f"steps {stream}" if stream else "steps"
        state = take_steps(self.method, at, stream_key(key, name), budget)
        at = replace(
            at,
            assignment=state.plan.district,
            stored=int(budget.step) // thin,
            moves=at.moves + int(budget.moves),
            saved=state.saved,
        )
        self._refuse_stuck(at, finished=at.stored == steps)
        counts = zip([*REASONS, *problem.rule_names], state.rules.rejections.tolist(), strict=True)
        return Drawn(at, close(state.log), int(budget.trees), {why: n for why, n in counts if n})

    def broken_rules(self, assignment: Array) -> list[str]:
        """The rules that a plan breaks, each with the plan's own figure."""
        problem = self.method.problem
        rules, kept, figures = problem.steering
        values = rule_state(rules, partition(assignment, problem.districts)).values.registers
        return [
            name if np.isnan(figure) else f"{name} (the plan has {figure:.4g})"
            for name, is_kept, figure in zip(
                problem.rule_names, values[kept], values[figures], strict=True
            )
            if is_kept != 1
        ]

    def random_start(self, key: int) -> Array:
        """A random plan, steered by short bursts until it keeps the rules."""
        method, problem = self.method, self.method.problem
        plan = method.random_start(stream_key(key, "start"))
        if not method.can_search and not method.steers_itself:
            method = ReCom(ReComSettings(state=method.settings.state), problem)
        rules = problem.steering.rules._replace(climb=Climb(STEERING_BURST))
        step, effort, merit, gained_at = 0, STEERING_EFFORT, None, 0
        while broken := self.broken_rules(plan):
            if effort <= 0:
                raise InputError(
                    f"{step:,} steps did not steer a random plan to keep {'; '.join(broken)}.",
                    "Loosen the rule, or name a plan that keeps it as `start`.",
                )
            budget = new_budget(step, step + 100 * STEERING_BURST, 0, effort)
            state = take_steps(method, Checkpoint(plan), stream_key(key, "steer"), budget, rules)
            plan, step, effort = (
                state.saved[BEST_ASSIGNMENT],
                int(budget.step),
                int(budget.effort) - 100_000,
            )
            if merit != state.saved[BEST_OUTPUTS][MERIT]:
                merit, gained_at = state.saved[BEST_OUTPUTS][MERIT], step
            elif method.steers_itself and step - gained_at >= STEERING_STALL:
                plan, merit = method.random_start(stream_key(key, "start", step)), None
        return plan

    def _search(self, key: int, at: Checkpoint, stop: int) -> Checkpoint:
        """Run a search on towards step `stop`. With a second goal, that has the second half."""
        problem, settings = self.method.problem, self.method.settings
        rules, first, last = problem.rules, 0, settings.steps
        if problem.tie_breaking and at.stored < settings.steps // 2:
            last = settings.steps // 2
        elif problem.tie_breaking:
            rules, first = problem.tie_breaking, settings.steps // 2
        if at.stored == first:
            at = replace(at, assignment=at.saved.get(BEST_ASSIGNMENT, at.assignment))

        climb = Climb(burst=settings.burst)
        if settings.strategy == "tilted":
            climb = Climb(accept_worse=settings.accept_worse)
        elif settings.strategy == "annealing":
            if at.stored == first:
                given = settings.temperature if rules is problem.rules else None
                warmth = np.array([given or self._first_temperature(key, at, rules)])
                at = replace(at, saved=at.saved | {FIRST_TEMPERATURE: warmth})
            climb = Climb(
                0, 0.0, at.saved[FIRST_TEMPERATURE][0], np.log(COOLING) / (last - first), first
            )
        budget = new_budget(at.stored, min(stop, last), 0, EFFORT)
        rules = rules._replace(climb=climb)
        state = take_steps(self.method, at, stream_key(key, "steps"), budget, rules)
        return Checkpoint(state.plan.district, int(budget.step), saved=state.saved)

    def _first_temperature(self, key: int, at: Checkpoint, rules: Rules) -> float:
        """A temperature in the goal's own units, from a trial that takes every proposal."""
        budget = new_budget(0, TRIAL_STEPS * self.method.problem.districts, 0, STEERING_EFFORT)
        heat = take_steps(self.method, at, stream_key(key, "trial"), budget, rules).rules.heat
        return SHARE_OF_FALL * float(np.exp(heat[LOG_FALL_SUM] / max(heat[FALL_COUNT], 1)))

    def _burn(self, chain: int, at: Checkpoint, budget: Budget) -> tuple[Checkpoint, ChainState]:
        """Take steps of burn-in, which has a random stream of its own."""
        state = take_steps(self.method, at, stream_key(self.key(chain), "burn-in"), budget)
        moves = at.moves + int(budget.moves)
        return Checkpoint(state.plan.district, 0, moves, int(budget.step), state.saved), state

    def _burn_in_budget(self, at: Checkpoint) -> Budget | None:
        """The budget for the next part of burn-in; None once that is over."""
        by_moves, burn_in = self.method.burn_in_counts_moves, self.method.settings.burn_in or 0
        if at.stored or (at.moves if by_moves else at.burned) >= burn_in:
            return None
        if by_moves:
            return new_budget(at.burned, NEVER, 0, EFFORT, burn_in - at.moves)
        return new_budget(at.burned, burn_in, 0, EFFORT)

    def _refuse_stuck(self, at: Checkpoint, finished: bool) -> None:
        taken = at.burned + at.stored * self.method.settings.thin
        patience = PATIENCE if self.method.problem.rules.retry else PATIENCE_TO_STAY
        if not at.moves and taken >= (patience // 1000 if finished else patience):
            raise InputError(
                f"the chain cannot move: all of its {taken:,} steps gave back its start plan.",
                "Raise the tolerance, loosen the rules, or start from another plan.",
            )


def take_steps(
    method: Method[Any], at: Checkpoint, stream: Any, budget: Budget, rules: Rules | None = None
) -> ChainState:
    """Run a method from a checkpoint until its budget is spent, under its own rules or others."""
    districts, rules = method.problem.districts, rules or method.problem.rules
    plan, saved = partition(at.assignment, districts), {k: v.copy() for k, v in at.saved.items()}
    best = partition(saved[BEST_ASSIGNMENT], districts) if BEST_ASSIGNMENT in saved else None
    room = (LOG_ROWS, LOG_RUNS) if budget.thin else (0, 0)
    log = empty_log(len(at.assignment), districts, *room)
    state = ChainState(plan, rule_state(rules, plan, best, int(budget.step)), log, saved)
    method.advance(state, stream, budget)
    if rules.searches:
        saved[BEST_ASSIGNMENT], saved[BEST_OUTPUTS] = state.rules.best, state.rules.outputs[BEST]
    return state
