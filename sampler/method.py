"""`Method`, the class that every sampler derives from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from manymaps.jit import Array
from manymaps.sampler.core.budget import Budget
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.core.rules import RuleState
from manymaps.sampler.problem import Problem
from manymaps.sampler.settings import EnsembleSettings
from manymaps.sampler.trees.starts import random_plan_around

OwnSettings = TypeVar("OwnSettings", bound=EnsembleSettings)


class ChainState(NamedTuple):
    """Everything that a method changes as it takes steps."""

    plan: Partition
    rules: RuleState
    log: ChangeLog
    # One-dimensional arrays that the method needs besides the plan. They are empty at a chain's
    # start, are stored beside each shard, and come back on a resume.
    saved: dict[str, Array]


class Method(ABC, Generic[OwnSettings]):
    """A way of drawing plans. An instance serves all the chains of one ensemble, on any worker."""

    name: ClassVar[str]  # what a study gives as `method`
    Settings: ClassVar[type[EnsembleSettings]]
    description: ClassVar[str]  # for the report
    # Whether each plan follows from the one before, or is drawn afresh.
    kind: ClassVar[Literal["markov", "independent"]] = "markov"
    caveat: ClassVar[str] = ""  # a sentence that goes with every verdict on its convergence
    remedy: ClassVar[str] = ""  # a sentence on what else to try, if its chains do not converge
    can_search: ClassVar[bool] = False  # true if `advance` calls `review` after each step
    burn_in_counts_moves: bool = False  # for a chain that seldom changes its plan
    steers_itself: bool = False  # true if ReCom's steps would spoil its random start
    keeps_numbers: ClassVar[bool] = False  # true if a redrawn district is still "the same" district

    def __init__(self, settings: OwnSettings, problem: Problem) -> None:
        """Prepare to sample. Raise an `InputError` if the problem does not suit the method."""
        self.settings, self.problem = settings, problem

    @abstractmethod
    def advance(self, state: ChainState, key: Any, budget: Budget) -> None:
        """Take steps, calling `tick` after each, until that returns False.

        A step's random numbers must come from `draw(key, budget.step)`, so that the plans do not
        depend on where a chain pauses.
        """

    def random_start(self, key: Any) -> Array:
        """A random plan, with districts from 0. It need not keep the rules, except `frozen`."""
        problem = self.problem
        return random_plan_around(
            problem.frozen, problem.graph, problem.districts, problem.bounds, key
        )

    def start_fault(self, assignment: Array, labels: Sequence[str] = ()) -> list[str]:
        """Why a valid named plan cannot start this method's chain, and what to do. Usually nothing.

        `labels` are the names of the plan's districts, if they are not 1, 2, ...
        """
        return []
