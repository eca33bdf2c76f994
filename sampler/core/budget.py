"""Counts a chain's steps, records their plans, and says when the chain must pause.

A budget limits steps, moves and effort. Effort is roughly the number of nodes visited. It stands in
for time, but is the same on every machine, so a segment that is drawn again ends at the same step.
"""

from typing import Any

import numpy as np

from manymaps.jit import kernel
from manymaps.sampler.core.changes import ChangeLog, has_room, record
from manymaps.sampler.core.partition import Partition

Budget = Any  # a record of BUDGET, which kernels change in place
BUDGET = np.dtype(
    [
        ("step", np.int64),  # steps taken in this phase: burn-in, or the stored chain
        ("stop", np.int64),
        ("moves", np.int64),
        ("stop_moves", np.int64),
        ("thin", np.int64),  # 0 records nothing
        ("until_record", np.int64),
        ("effort", np.int64),  # how much is left
        ("trees", np.int64),
    ]
)
NEVER = 2**62


def new_budget(step: int, stop: int, thin: int, effort: int, stop_moves: int = NEVER) -> Budget:
    """A budget for steps `step` to `stop`, which records every `thin`-th plan, or none for 0."""
    return np.array([(step, stop, 0, stop_moves, thin, thin, effort, 0)], BUDGET).view(np.recarray)[
        0
    ]


@kernel
def tick(budget: Budget, plan: Partition, log: ChangeLog, moved: bool) -> bool:
    """Count a step, and record it if its turn has come. Return whether to take another."""
    budget.step += 1
    budget.moves += moved
    if budget.thin:
        budget.until_record -= 1
        if budget.until_record:
            return True
        budget.until_record = budget.thin
        if plan.redrawn[-1]:
            record(log, plan, budget.step // budget.thin)
            if not has_room(log, plan):
                return False
    return budget.step < budget.stop and budget.moves < budget.stop_moves and budget.effort > 0
