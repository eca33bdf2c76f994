"""What every method's loop shares: counting steps, recording plans and knowing when to pause."""

from typing import Any

import numpy as np

from manymaps.jit import kernel
from manymaps.sampler.partition import Partition
from manymaps.sampler.spells import Log, has_room, record

Clock = Any  # a record of CLOCK, which kernels change in place
CLOCK = np.dtype(
    [
        ("step", np.int64),  # steps taken in this phase: burn-in, or the stored chain
        ("stop", np.int64),
        ("moves", np.int64),
        ("stop_moves", np.int64),
        ("thin", np.int64),  # 0 records nothing
        ("until_record", np.int64),
        ("effort", np.int64),  # what is left, in nodes visited: a measure of time that replays
        ("trees", np.int64),
    ]
)
NEVER = 2**62


def start_clock(step: int, stop: int, thin: int, effort: int, stop_moves: int = NEVER) -> Clock:
    return np.array([(step, stop, 0, stop_moves, thin, thin, effort, 0)], CLOCK).view(np.recarray)[
        0
    ]


@kernel
def tick(clock: Clock, plan: Partition, log: Log, moved: bool) -> bool:
    """Count a step, and record it if its turn has come. Return whether to take another."""
    clock.step += 1
    clock.moves += moved
    if clock.thin:
        clock.until_record -= 1
        if clock.until_record:
            return True
        clock.until_record = clock.thin
        if plan.redrawn[-1]:
            record(log, plan, clock.step // clock.thin)
            if not has_room(log, plan):
                return False
    return clock.step < clock.stop and clock.moves < clock.stop_moves and clock.effort > 0
