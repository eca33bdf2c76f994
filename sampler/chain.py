"""Advance a chain by one short stretch, from a checkpoint."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array, frozen
from manymaps.sampler.core.budget import NEVER, Budget, new_budget
from manymaps.sampler.core.changes import ChangeLog, Changes, close, empty_log
from manymaps.sampler.core.frozen import Frozen
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.partition import Partition, partition
from manymaps.sampler.core.rules import (
    REASONS,
    STEER,
    Rules,
    RuleState,
    measure,
    rule_state,
    shortfall,
)
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.methods.recom import ReCom
from manymaps.sampler.methods.reversible.method import Reversible

# A stretch ends after about a second's work, or when its log is full. Neither changes a plan.
EFFORT = 60_000_000
LOG_ROWS, LOG_RUNS = 240_000, 6_000_000
# A chain that has never moved is called frozen after so many steps, or a thousandth of them if it
# ends there. Chains that stay on a rejection are given longer.
PATIENCE, PATIENCE_TO_STAY = 100_000, 20_000_000
STEERING_BURST, STEERING_EFFORT = 5, 400_000_000


class Method(Protocol):
    def random_start(
        self, graph: Graph, districts: int, kept: Frozen | None, stream: Any
    ) -> Array: ...

    def run(
        self,
        graph: Graph,
        plan: Partition,
        ruled: RuleState,
        stream: Any,
        budget: Budget,
        log: ChangeLog,
    ) -> None:
        """Take steps until the budget pauses."""


@dataclass(frozen=True)
class Checkpoint:
    """Random numbers go by the step's number, so there is no generator's state to keep."""

    assignment: Array
    stored: int = 0
    moves: int = 0  # steps that changed the plan, burn-in included
    burned: int = 0  # steps of burn-in; it matters only until one is stored
    best: Array | None = None  # of a search


class Stretch(NamedTuple):
    checkpoint: Checkpoint
    changes: Changes | None  # None during burn-in
    trees: int
    rejections: dict[str, int]  # by reason, after burn-in


@dataclass(frozen=True)
class ChainSpec:
    """What an ensemble's chains have in common. With a graph and a key, it decides their plans."""

    method: Method
    rules: Rules
    rule_names: list[str]
    burn_in: int = 0
    thin: int = 1
    kept: Frozen | None = None

    def weighted(self, graph: Graph, weights: Array) -> Graph:
        if isinstance(self.method, ReCom) and len(self.method.cut.preference):
            return graph._replace(weight=frozen(weights, np.float64))  # surcharges are not scaled
        return graph.weighted(weights)

    def run(
        self,
        graph: Graph,
        at: Checkpoint,
        stream: Any,
        budget: Budget,
        rows: int = 0,
        runs: int = 0,
    ) -> tuple[Partition, RuleState, ChangeLog]:
        districts = len(self.rules.frozen)
        plan = partition(at.assignment, districts)
        ruled = rule_state(
            self.rules, plan, None if at.best is None else partition(at.best, districts)
        )
        log = empty_log(len(at.assignment), districts, rows, runs)
        self.method.run(graph, plan, ruled, stream, budget, log)
        return plan, ruled, log

    def broken_rules(self, assignment: Array) -> list[str]:
        ruled = rule_state(self.rules, partition(assignment, len(self.rules.frozen)))
        return [
            f"{name} (the plan has {measure(ruled, index)[0]:.4g})"
            for index, name in enumerate(self.rule_names)
            if shortfall(ruled, index) > 0
        ]

    def random_start(self, graph: Graph, key: int) -> Array:
        """A random plan, steered by short bursts until it keeps the rules."""
        plan = self.method.random_start(
            graph, len(self.rules.frozen), self.kept, stream_key(key, "start")
        )
        method = ReCom(self.method.bounds) if isinstance(self.method, Reversible) else self.method
        rules = self.rules._replace(
            purpose=STEER, burst=STEERING_BURST, accept_worse=1.0, retry=True
        )
        steering, step, effort = ChainSpec(method, rules, self.rule_names), 0, STEERING_EFFORT
        while broken := self.broken_rules(plan):
            if effort <= 0:
                raise InputError(
                    f"{step:,} steps did not steer a random plan to keep {'; '.join(broken)}.",
                    "Loosen the rule, or name a plan that keeps it as `start`.",
                )
            budget = new_budget(step, step + 100 * STEERING_BURST, 0, effort)
            plan = steering.run(graph, Checkpoint(plan), stream_key(key, "steer"), budget)[1].best
            step, effort = int(budget.step), int(budget.effort) - 100_000
        return plan

    def advance(
        self, graph: Graph, key: int, at: Checkpoint, steps: int, most: int | None = None
    ) -> Stretch:
        """Run on towards `steps` stored steps, storing at most `most` of them in this stretch."""
        effort = EFFORT
        if (budget := self.burn_in_budget(at)) is not None:
            plan, ruled, _ = self.run(graph, at, stream_key(key, "burn-in"), budget)
            at = Checkpoint(plan.district, 0, at.moves + int(budget.moves), int(budget.step))
            effort = int(budget.effort)
            if self.burn_in_budget(at) is not None:
                self._refuse_frozen(at, finished=False)
                return Stretch(at, None, 0, {})

        stop = steps if most is None else min(steps, at.stored + most)
        budget = new_budget(at.stored * self.thin, stop * self.thin, self.thin, effort)
        plan, ruled, log = self.run(graph, at, stream_key(key, "steps"), budget, LOG_ROWS, LOG_RUNS)
        stored = int(budget.step) // self.thin
        at = Checkpoint(plan.district, stored, at.moves + int(budget.moves), at.burned)
        self._refuse_frozen(at, finished=stored == steps)
        counts = zip([*REASONS, *self.rule_names], ruled.rejections.tolist(), strict=True)
        return Stretch(at, close(log), int(budget.trees), {why: n for why, n in counts if n})

    def burn_in_budget(self, at: Checkpoint) -> Budget | None:
        """None once burn-in is over. Reversible ReCom seldom moves, so it counts moves."""
        by_moves = isinstance(self.method, Reversible)
        if at.stored or (at.moves if by_moves else at.burned) >= self.burn_in:
            return None
        if by_moves:
            return new_budget(at.burned, NEVER, 0, EFFORT, self.burn_in - at.moves)
        return new_budget(at.burned, self.burn_in, 0, EFFORT)

    def search(
        self, graph: Graph, key: int, at: Checkpoint, steps: int
    ) -> tuple[Checkpoint, float]:
        """Run a search on towards `steps`. Also gives the merit of its best plan."""
        budget = new_budget(at.stored, steps, 0, EFFORT)
        plan, ruled, _ = self.run(graph, at, stream_key(key, "steps"), budget)
        return Checkpoint(plan.district, int(budget.step), best=ruled.best), float(ruled.merit[1])

    def _refuse_frozen(self, at: Checkpoint, finished: bool) -> None:
        taken = at.burned + at.stored * self.thin
        patience = PATIENCE if self.rules.retry else PATIENCE_TO_STAY
        if not at.moves and taken >= (patience // 1000 if finished else patience):
            raise InputError(
                f"the chain cannot move: all of its {taken:,} steps gave back its start plan.",
                "Raise the tolerance, loosen the rules, or start from another plan.",
            )
