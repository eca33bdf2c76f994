"""`Partition`, the plan that a chain is on, in a form that is cheap to redraw and to record."""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64

END = 0xFFFFFFFF
CHUNK = 64


class Partition(NamedTuple):
    """Each unit's district, and each district as a linked list of runs.

    A run is a row of consecutive units. Runs are maximal and in ascending order, so the lists
    depend on the plan and not on its history.
    """

    district: Array  # by unit
    first_run: Array  # by district: the unit that starts its first run, or END
    run_stop: Array  # by a run's first unit: one past its last unit
    next_run: Array  # by a run's first unit: the start of its district's next run, or END
    is_redrawn: Array  # by district: since the plan was last recorded
    redrawn: Array  # those districts, as a list; its length is the last entry


def partition(assignment: Array, districts: int) -> Partition:
    """The partition of `assignment`, which numbers districts from 0. All count as redrawn."""
    units = len(assignment)
    plan = Partition(
        district=np.array(assignment, np.uint16),
        first_run=np.empty(districts, np.uint32),
        run_stop=np.empty(units, np.uint32),
        next_run=np.empty(units, np.uint32),
        is_redrawn=np.ones(districts, np.bool_),
        redrawn=np.arange(districts + 1, dtype=np.uint32),
    )
    link_runs(plan)
    return plan


@kernel
def link_runs(plan: Partition) -> None:
    """Build every district's list from `plan.district`."""
    for district in range(len(plan.first_run)):
        plan.first_run[district] = END
    stop = len(plan.district)
    for unit in range(stop - 1, -1, -1):
        if unit == 0 or plan.district[unit - 1] != plan.district[unit]:
            prepend_run(plan, u32(plan.district[unit]), u32(unit), u32(stop))
            stop = unit


@kernel
def prepend_run(plan: Partition, district: int, start: int, stop: int) -> None:
    """Put the units from `start` to before `stop` at the head of a district's list."""
    plan.run_stop[start] = stop
    plan.next_run[start] = plan.first_run[district]
    plan.first_run[district] = start


@kernel
def mark_redrawn(plan: Partition, district: int) -> None:
    """Note that a district has changed since the plan was last recorded."""
    if not plan.is_redrawn[district]:
        plan.is_redrawn[district] = True
        plan.redrawn[plan.redrawn[-1]] = district
        plan.redrawn[-1] += u64(1)


@kernel
def write_runs(plan: Partition, district: int, runs: Array, at: int) -> int:
    """Write a district's starts and stops from `at` on; return where they end."""
    run = plan.first_run[district]
    while run != END:
        runs[at], runs[at + u64(1)] = run, plan.run_stop[run]
        at, run = at + u64(2), plan.next_run[run]
    return at


@kernel
def list_range(start: int, stop: int, numbers: Array, at: int) -> int:
    """Write start to stop - 1 from `at` on, and up to CHUNK more; return where the range ends.

    Runs are short and uneven, so a loop over one mispredicts its end. Whole chunks seldom do, and
    give a list that one long loop can take.
    """
    length = u64(stop) - u64(start)
    for i in range((length | u64(CHUNK - 1)) + u64(1)):
        numbers[at + i] = start + i
    return at + length


def assign(plan: Partition, assignment: Array) -> bool:
    """Change the plan to `assignment`, from Python; return whether any unit moved."""
    moved = plan.district != assignment
    for district in np.union1d(plan.district[moved], assignment[moved]).astype(np.uint32):
        mark_redrawn(plan, district)
    plan.district[:] = assignment
    link_runs(plan)
    return bool(moved.any())
