"""Records a chain's plans compactly, by keeping only the districts that each step redrew."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.partition import Partition, partition, write_runs


class Changes(NamedTuple):
    """A row for each new shape of a district, in the order of the steps that drew them.

    A row holds until its district's next one. The first rows are the whole first plan, in district
    order, so a segment stands alone.
    """

    first_step: Array
    district: Array  # from 0
    offset: Array  # row i's runs are runs[offset[i]:offset[i + 1]]
    runs: Array  # start, stop, start, stop, ...: the units in [start, stop)


class ChangeLog(NamedTuple):
    """Space in which a chain records its changes."""

    changes: Changes
    rows: Array  # one number
    latest: Array  # by district: its current row, or -1


def empty_log(units: int, districts: int, rows: int, runs: int) -> ChangeLog:
    """A log with space for about that many rows and run bounds, and always for one whole plan."""
    rows, runs = rows + districts, runs + 2 * units
    changes = Changes(
        first_step=np.empty(rows, np.int64),
        district=np.empty(rows, np.uint16),
        offset=np.zeros(rows + 1, np.int32),
        runs=np.empty(runs, np.int32),
    )
    return ChangeLog(changes, np.zeros(1, np.int64), np.full(districts, -1, np.int64))


@kernel
def has_room(log: ChangeLog, plan: Partition) -> bool:
    """Whether the log could take one more plan, even if all its districts changed."""
    rows, changes = log.rows[0], log.changes
    has_rows = rows + len(log.latest) <= len(changes.district)
    return has_rows and changes.offset[rows] + 2 * len(plan.district) <= len(changes.runs)


@kernel
def record(log: ChangeLog, plan: Partition, step: int) -> None:
    """Add a row for each district that differs from the last recorded plan."""
    changes = log.changes
    for district in plan.redrawn[: plan.redrawn[-1]]:
        plan.is_redrawn[district] = False
        row, previous = log.rows[0], log.latest[district]
        at = u64(changes.offset[row])
        changes.offset[row + 1] = write_runs(plan, u32(district), changes.runs, at)
        if previous >= 0 and _same_runs(changes, row, previous):  # restored between two records
            continue
        changes.first_step[row], changes.district[row] = step, district
        log.latest[district] = row
        log.rows[0] = row + 1
    plan.redrawn[-1] = 0


@kernel
def _same_runs(changes: Changes, row: int, other: int) -> bool:
    a, b = changes.offset[row], changes.offset[other]
    size = changes.offset[row + 1] - a
    if size != changes.offset[other + 1] - b:
        return False
    same = 0
    while same < size and changes.runs[a + same] == changes.runs[b + same]:
        same += 1
    return same == size


def close(log: ChangeLog) -> Changes:
    """The changes that a log has recorded."""
    rows = int(log.rows[0])
    first_step, district, offset, runs = log.changes
    return Changes(first_step[:rows], district[:rows], offset[: rows + 1], runs[: offset[rows]])


def one_plan(assignment: Array) -> Changes:
    """A plan with districts from 0, as a chain of one step."""
    districts = int(assignment.max()) + 1
    log = empty_log(len(assignment), districts, 0, 0)
    record(log, partition(assignment, districts), 1)
    return close(log)


def whole_plans(changes: Changes, first_step: int, last_step: int) -> Iterator[Array]:
    """The plan at each step in turn, as each unit's district. The array is reused between steps."""
    plan, row = np.empty(changes.runs.max(), np.uint16), 0
    for step in range(first_step, last_step + 1):
        while row < len(changes.district) and changes.first_step[row] <= step:
            for start, stop in changes.runs[changes.offset[row] : changes.offset[row + 1]].reshape(
                -1, 2
            ):
                plan[start:stop] = changes.district[row]
            row += 1
        yield plan
