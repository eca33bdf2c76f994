"""`TargetChain`, the base of the Markov chains that draw from a stated target."""

from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

from manymaps.jit import Array
from manymaps.sampler.core.budget import NEVER, Budget
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.core.rules import RuleState
from manymaps.sampler.method import ChainState, Method
from manymaps.sampler.problem import Problem
from manymaps.sampler.target.acceptance import Replica, Space, empty_space, replica_of
from manymaps.sampler.target.settings import TargetChainSettings
from manymaps.sampler.target.starts import random_nested_plan
from manymaps.sampler.target.target import Target, compile_target
from manymaps.sampler.trees.hierarchy import find_breach

OwnSettings = TypeVar("OwnSettings", bound=TargetChainSettings)


class TargetChain(Method[OwnSettings]):
    """A chain that keeps nothing between steps but its plan, and what follows from that."""

    inner_favour: ClassVar[float]  # how much likelier an edge inside a region is to be drawn

    def __init__(self, settings: OwnSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        self.target = compile_target(settings, problem, self.inner_favour)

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
        replica = self.replica(space, state.plan, state.rules)
        self.walk(self.target, replica, space, key, NEVER, budget, state.log)

    def random_start(self, key: Any) -> Array:
        if not self.settings.hierarchy:
            return super().random_start(key)
        return random_nested_plan(self.target, self.problem.districts, self.problem.frozen, key)

    def start_fault(self, assignment: Array) -> list[str]:
        terrain = self.target.terrain
        if (breach := find_breach(terrain.graph, terrain.hierarchy, assignment)) is None:
            return []
        return [
            f"it does not respect the hierarchy at {self.settings.hierarchy[breach.level]}.",
            'Use start = "random", or drop that level of the hierarchy.',
        ]
