"""Draws the plans that give a named plan its exact p-values, for an ensemble with the key `around`.

This is the parallel method of Besag and Clifford (1989). A walk of `thin` steps leads from the plan
to a hub, and each stored plan, or branch, is the end of another such walk from that hub. If the plan
was drawn from the target, so was the hub. A reversible walk has the same law backwards, so given the
hub, the plan is one more branch.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from manymaps.jit import Array
from manymaps.sampler.chain import Checkpoint, take_steps
from manymaps.sampler.core.budget import NEVER, Budget, new_budget, tick
from manymaps.sampler.core.partition import assign
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.method import ChainState, Method

BRANCH_EFFORT = 20_000  # what it costs to begin a walk from Python, in units visited


class Around(Method[Any]):
    """Draws branches by the steps of `inner`. All of an ensemble's chains have the same hub."""

    def __init__(self, inner: Method[Any], plan: Array, hub_key: Any) -> None:
        super().__init__(inner.settings, inner.problem)
        self._inner, self._plan, self._hub_key = inner, plan, hub_key

    def start_fault(self, assignment: Array, labels: Sequence[str] = ()) -> list[str]:
        return self._inner.start_fault(assignment, labels)

    @cached_property
    def hub(self) -> Array:
        """The plan from which every branch sets out. It follows from the seed, so is not stored."""
        return self._walk(self._plan, self._hub_key)[0].plan.district

    def advance(self, state: ChainState, key: Any, budget: Budget) -> None:
        going = True
        while going:
            branch = int(budget.step) // self.settings.thin
            end, spent = self._walk(self.hub, stream_key(int(key), "branch", branch))
            assign(state.plan, end.plan.district)
            np.add(state.rules.rejections, end.rules.rejections, out=state.rules.rejections)
            budget.effort -= NEVER - spent.effort + BRANCH_EFFORT
            budget.trees += spent.trees
            budget.moves += spent.moves
            # All but the last of the walk's steps are counted here, and `tick` records that one.
            budget.step += spent.step - 1
            budget.until_record = 1
            going = tick(budget, state.plan, state.log, False)

    def _walk(self, plan: Array, key: Any) -> tuple[ChainState, Budget]:
        """Take `thin` steps, whether or not they move.

        A walk is given nothing but a plan, so no state of `inner` passes from one to another.
        """
        budget = new_budget(0, self.settings.thin, 0, NEVER)
        return take_steps(self._inner, Checkpoint(plan), key, budget), budget
