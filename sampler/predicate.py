"""Lets a user's Python function reject any method's proposals, like a GerryChain constraint."""

from collections.abc import Callable
from typing import Any

from manymaps.errors import InputError
from manymaps.jit import Array
from manymaps.sampler.chain import Checkpoint, take_steps
from manymaps.sampler.core.budget import Budget, new_budget, tick
from manymaps.sampler.core.partition import assign
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.method import ChainState, Method

RETRIES = 10_000  # of one step, and of a random start, before the predicate is called impossible
STEP_EFFORT = 10_000  # what a step that passes through Python costs, in units visited


class WithPredicate(Method[Any]):
    """Takes the steps of `inner` one by one. A refused step is drawn again or stays, as rules do."""

    def __init__(self, inner: Method[Any], keeps: Callable[[Array], bool]) -> None:
        super().__init__(inner.settings, inner.problem)
        self._inner, self._keeps = inner, keeps
        self.burn_in_counts_moves = inner.burn_in_counts_moves

    def advance(self, state: ChainState, key: Any, budget: Budget) -> None:
        going = True
        while going:
            after = self._step(state, key, int(budget.step))
            moved = after is not None and assign(state.plan, after.plan.district)
            state.saved.update(after.saved if after else {})
            budget.effort -= STEP_EFFORT
            going = tick(budget, state.plan, state.log, moved)

    def _step(self, state: ChainState, key: Any, step: int) -> ChainState | None:
        """The state after one step; None if the step was refused and stays."""
        # Independent draws must not repeat, or they would cease to be independent.
        retry = self.problem.rules.retry or self._inner.kind == "independent"
        before = Checkpoint(state.plan.district, saved=state.saved)
        for attempt in range(RETRIES):
            stream = stream_key(int(key), "retry", attempt) if attempt else key
            budget = new_budget(step, step + 1, 0, 1)
            after = take_steps(self._inner, before, stream, budget)
            if not budget.moves or self._keeps(after.plan.district):
                return after
            if not retry:
                return None
        raise InputError(
            f"the predicate was false for {RETRIES:,} proposals in a row.", "Loosen it."
        )
