"""Turns whole plans, as other tools store them, into the changes that shards hold."""

from collections.abc import Iterable, Iterator

import numpy as np

from manymaps.jit import Array, kernel, u32
from manymaps.sampler import chain
from manymaps.sampler.core.changes import ChangeLog, close, empty_log, has_room, record
from manymaps.sampler.core.partition import Partition, link_runs, mark_redrawn, partition

MAX_STEPS = 1_000_000  # in one segment


def segments_of(batches: Iterable[Array], districts: int) -> Iterator[chain.Drawn]:
    """Cut one chain's plans, which come in batches of [plan, unit] districts, into segments."""
    log, step, moves, first, last = None, 0, 0, 0, None
    for batch in batches:
        batch = np.ascontiguousarray(batch, np.uint16)
        while len(batch):
            if log is None:
                plan, first = partition(batch[0] if last is None else last, districts), step
                log = empty_log(batch.shape[1], districts, chain.LOG_ROWS, chain.LOG_RUNS)
            taken, moved = _record_plans(batch, plan, log, step)
            batch, step, moves, last = batch[taken:], step + taken, moves + moved, plan.district
            if len(batch) or step - first >= MAX_STEPS:
                yield chain.Drawn(chain.Checkpoint(plan.district, step, moves), close(log))
                log = None
    if log is not None:
        yield chain.Drawn(chain.Checkpoint(plan.district, step, moves), close(log))


@kernel
def _record_plans(batch: Array, plan: Partition, log: ChangeLog, step: int) -> tuple[int, int]:
    """Record plans until the log is full; return how many, and how many of them were moves."""
    moves = 0
    for taken in range(len(batch)):
        if not has_room(log, plan):
            return taken, moves
        moved = False
        for unit in range(batch.shape[1]):
            if batch[taken, unit] != plan.district[unit]:
                mark_redrawn(plan, u32(plan.district[unit]))
                mark_redrawn(plan, u32(batch[taken, unit]))
                plan.district[unit], moved = batch[taken, unit], True
        if moved:
            link_runs(plan)
            moves += 1
        record(log, plan, step + taken + 1)
    return len(batch), moves
