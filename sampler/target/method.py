"""`TargetChain`, the base of the Markov chains that draw from a stated target."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

from manymaps.jit import Array
from manymaps.sampler.core.budget import NEVER, Budget
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.core.rules import RuleState, review
from manymaps.sampler.method import ChainState, Method
from manymaps.sampler.problem import Problem
from manymaps.sampler.target.acceptance import Replica, Space, empty_space, replica_of
from manymaps.sampler.target.faults import hierarchy_fault
from manymaps.sampler.target.settings import TargetChainSettings
from manymaps.sampler.target.starts import random_nested_plan
from manymaps.sampler.target.target import Target, compile_target
from manymaps.sampler.target.tempering import temper

OwnSettings = TypeVar("OwnSettings", bound=TargetChainSettings)
STEERING_STEP_EFFORT = 2_000  # what it costs to take one step from Python, in units visited


class TargetChain(Method[OwnSettings]):
    """A chain that keeps nothing between steps but its plan, and what follows from that."""

    # How likely an edge inside a region is to be chosen, relative to one between regions.
    inner_chance: ClassVar[float] = 1.0

    def __init__(self, settings: OwnSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        self.target = compile_target(settings, problem, self.inner_chance)
        self.steers_itself = bool(settings.hierarchy)

    @abstractmethod
    def pair_table(self, plan: Partition) -> Array:
        """The table from which a step chooses two districts of this plan."""

    @abstractmethod
    def walk(
        self,
        target: Target,
        replica: Replica,
        space: Space,
        key: Any,
        steps: int,
        budget: Budget,
        log: ChangeLog,
    ) -> bool:
        """Take so many steps. Return False if the budget paused the chain, at the last or before."""

    def replica(self, space: Space, plan: Partition, ruled: RuleState) -> Replica:
        """A plan that the target allows, made ready for `walk`."""
        return replica_of(self.target, space, plan, ruled, self.pair_table(plan))

    def advance(self, state: ChainState, key: Any, budget: Budget) -> None:
        space = empty_space(self.target)
        if state.rules.rules.searches:
            self._steer(space, state, key, budget)
        elif self.settings.tempering:
            temper(self, self.settings.tempering, space, state, key, budget)
        else:
            replica = self.replica(space, state.plan, state.rules)
            self.walk(self.target, replica, space, key, NEVER, budget, state.log)

    def _steer(self, space: Space, state: ChainState, key: Any, budget: Budget) -> None:
        """Search for a start that keeps the rules, by steps that have neither gamma nor energy."""
        target, replica = self.target._replace(gamma=0.0, beta=0.0), None
        while budget.step < budget.stop and budget.effort > 0:
            if replica is None:
                pairs = self.pair_table(state.plan)
                replica = replica_of(target, space, state.plan, state.rules, pairs)
            self.walk(target, replica, space, key, 1, budget, state.log)
            budget.effort -= STEERING_STEP_EFFORT
            if review(state.rules, state.plan, budget.step - 1):
                replica = None

    def random_start(self, key: Any) -> Array:
        if not self.settings.hierarchy:
            return super().random_start(key)
        return random_nested_plan(self.target, self.problem.districts, self.problem.frozen, key)

    def start_fault(self, assignment: Array, labels: Sequence[str] = ()) -> list[str]:
        return hierarchy_fault(self.settings, self.problem, assignment, labels)
