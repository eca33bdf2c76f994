"""A stretch of a chain, as the districts that it drew. A step costs only what it changed."""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.partition import Partition, partition, write_runs


class Spells(NamedTuple):
    """One row for each spell in which a district kept its shape, ordered by first step.

    A spell lasts until its district's next row. The first rows are the whole first plan, in
    district order, so a stretch stands alone.
    """

    first_step: Array
    district: Array  # from 0
    offset: Array  # row i's runs are runs[offset[i]:offset[i + 1]]
    runs: Array  # start, stop, start, stop, ...: the units in [start, stop)


class Log(NamedTuple):
    """Room for spells as a chain records them."""

    spells: Spells
    rows: Array  # one number
    latest: Array  # by district: its current row, or -1


def empty_log(units: int, districts: int, rows: int, runs: int) -> Log:
    """Room for about that many rows and run bounds, and always for one whole plan."""
    rows, runs = rows + districts, runs + 2 * units
    spells = Spells(
        first_step=np.empty(rows, np.int64),
        district=np.empty(rows, np.uint16),
        offset=np.zeros(rows + 1, np.int32),
        runs=np.empty(runs, np.int32),
    )
    return Log(spells, np.zeros(1, np.int64), np.full(districts, -1, np.int64))


@kernel
def has_room(log: Log, plan: Partition) -> bool:
    rows, spells = log.rows[0], log.spells
    has_rows = rows + len(log.latest) <= len(spells.district)
    return has_rows and spells.offset[rows] + 2 * len(plan.district) <= len(spells.runs)


@kernel
def record(log: Log, plan: Partition, step: int) -> None:
    """Start a spell for each district that differs from the last recorded plan."""
    spells = log.spells
    for district in plan.redrawn[: plan.redrawn[-1]]:
        plan.is_redrawn[district] = False
        row, previous = log.rows[0], log.latest[district]
        at = u64(spells.offset[row])
        spells.offset[row + 1] = write_runs(plan, u32(district), spells.runs, at)
        if previous >= 0 and _same_runs(spells, row, previous):  # restored between two records
            continue
        spells.first_step[row], spells.district[row] = step, district
        log.latest[district] = row
        log.rows[0] = row + 1
    plan.redrawn[-1] = 0


@kernel
def _same_runs(spells: Spells, row: int, other: int) -> bool:
    a, b = spells.offset[row], spells.offset[other]
    size = spells.offset[row + 1] - a
    if size != spells.offset[other + 1] - b:
        return False
    same = 0
    while same < size and spells.runs[a + same] == spells.runs[b + same]:
        same += 1
    return same == size


def close(log: Log) -> Spells:
    rows = int(log.rows[0])
    first_step, district, offset, runs = log.spells
    return Spells(first_step[:rows], district[:rows], offset[: rows + 1], runs[: offset[rows]])


def one_plan(assignment: Array) -> Spells:
    """A plan with districts from 0, as a chain of one step."""
    districts = int(assignment.max()) + 1
    log = empty_log(len(assignment), districts, 0, 0)
    record(log, partition(assignment, districts), 1)
    return close(log)
