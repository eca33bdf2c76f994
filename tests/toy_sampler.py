"""A whole sampler in one file: single-unit flips, with the uniform distribution on valid plans."""

import numpy as np
from pydantic import Field

from manymaps.sampler.core.budget import tick
from manymaps.sampler.core.partition import assign
from manymaps.sampler.core.streams import draw
from manymaps.sampler.method import Method
from manymaps.sampler.methods import register
from manymaps.sampler.settings import EnsembleSettings


class FlipSettings(EnsembleSettings):
    TAKES = ("tolerance", "start", "burn_in", "thin")
    NEEDS = ("districts", "tolerance")

    stride: int = Field(default=1, ge=1, description="How far the scan moves on after each step.")


class Flip(Method):
    name = "flip"
    Settings = FlipSettings
    description = "Flip. A step offers the next unit in turn to a random district."

    def advance(self, state, key, budget):
        graph, (least, most) = self.problem.graph, self.problem.bounds
        # The scan's place is not part of the plan, so it is saved.
        turn = state.saved.setdefault("turn", np.zeros(1, np.int64))
        going = True
        while going:
            plan = state.plan.district.copy()
            plan[turn[0]] = draw(key, budget.step) % self.problem.districts
            turn[0] = (turn[0] + self.settings.stride) % len(plan)
            people = np.bincount(plan, graph.population, self.problem.districts)
            valid = least <= people.min() <= people.max() <= most
            moved = valid and not graph.broken_districts(plan).size and assign(state.plan, plan)
            budget.effort -= 10_000
            going = tick(budget, state.plan, state.log, bool(moved))


register(Flip)
