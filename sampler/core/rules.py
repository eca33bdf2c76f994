"""Rules that a plan must keep, and goals that a search pursues, judged in compiled code.

The formulas here repeat those of `scoring/sql`, and a test holds the two together.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.merged_pair import MergedPair, split, undo_split
from manymaps.sampler.core.partition import Partition, link_runs, write_runs
from manymaps.sampler.core.streams import uniform
from manymaps.sampler.core.sums import Scratch, Terms, district_sums, empty_scratch, empty_sums

# What a measure computes from columns x, y, z of the district sums.
(
    HALF_TOTAL,  # of x: cut edges
    SPLIT_COUNTIES,  # `level` counties, less the total of x
    MEAN_POLSBY_POPPER,  # of area x and perimeter y + z
    LEAST_POLSBY_POPPER,
    DISTRICTS_OVER,  # how many have x / y over `level`
    SEATS,  # how many have x over y
    CROWDING,  # the total of x beyond one in each district
) = range(7)
MEASURE = np.dtype(
    [
        ("kind", np.int64),
        ("column", np.int64, 3),
        ("scale", np.float64, 3),
        ("level", np.float64),
        ("sign", np.float64),  # 1 for at least the bound, or a maximum; -1 for the reverse
        ("bound", np.float64),
    ]
)

# What the chain is for: sampling; a search for the last measure; a search for a plan that keeps
# the rules.
SAMPLE, SEARCH, STEER = range(3)
# Why a proposal failed. A count for each measure follows these.
REASONS = ("no balanced cut", "frozen", "not adjacent", "seam", "not connected", "tilt")
NO_CUT, FROZEN, NOT_ADJACENT, SEAM, NOT_CONNECTED, TILT, FIRST_RULE = range(7)
REJECTED, REPEATED, MOVED = range(3)


class Rules(NamedTuple):
    terms: Terms
    measures: Array  # of MEASURE
    frozen: Array  # by district
    retry: bool  # or else a rejected proposal is a step that stays
    purpose: int = SAMPLE
    burst: int = 0  # a search returns to its best plan after so many steps; 0 for never
    accept_worse: float = 1.0


class RuleState(NamedTuple):
    rules: Rules
    sums: Array  # by district, and two spare rows
    scratch: Scratch
    runs: Array
    merit: Array  # of the present plan, and of the best
    best: Array  # the best plan's assignment
    best_sums: Array
    rejections: Array


def rule_state(rules: Rules, plan: Partition, best: Partition | None = None) -> RuleState:
    districts, best = len(plan.first_run), best or plan
    ruled = RuleState(
        rules,
        sums=empty_sums(rules.terms, districts + 2),
        scratch=empty_scratch(rules.terms),
        runs=np.empty(2 * len(plan.district), np.int32),
        merit=np.zeros(2),
        best=best.district.copy(),
        best_sums=empty_sums(rules.terms, districts),
        rejections=np.zeros(FIRST_RULE + len(rules.measures), np.int64),
    )
    if len(rules.measures):
        ruled.merit[1] = _sum_all(ruled, best)
        ruled.best_sums[:] = ruled.sums[:-2]
        ruled.merit[0] = _sum_all(ruled, plan)
    return ruled


@kernel
def _sum_all(ruled: RuleState, plan: Partition) -> float:
    for district in range(len(plan.first_run)):
        _sum_district(ruled, plan, u32(district))
    return _merit(ruled)


@kernel
def _sum_district(ruled: RuleState, plan: Partition, district: int) -> None:
    for column in range(ruled.sums.shape[1]):
        ruled.sums[district, column] = 0
    runs = ruled.runs[: write_runs(plan, district, ruled.runs, u64(0))]
    district_sums(ruled.rules.terms, runs, ruled.scratch, ruled.sums[district])


@kernel
def measure(ruled: RuleState, index: int) -> tuple[float, float]:
    """A measure of the present plan, and a hint below 1 of how near it is to rising by one."""
    entry, sums = ruled.rules.measures[index], ruled.sums[:-2]
    kind, level, column, scale = entry["kind"], entry["level"], entry["column"], entry["scale"]
    total, least, near = 0.0, np.inf, 0.0
    for district in range(len(sums)):
        x = sums[district, u64(column[0])] / scale[0]
        if kind in (HALF_TOTAL, SPLIT_COUNTIES):
            total += x
        elif kind == CROWDING:
            total += max(x - 1, 0)
        else:
            y = sums[district, u64(column[1])] / scale[1]
            if kind == SEATS:
                total += x > y
            elif kind == DISTRICTS_OVER:
                share = x / y if y else 0.0
                total += share > level
                near = max(near, share / level if share < level else 0.0)
            else:
                perimeter = y + sums[district, u64(column[2])] / scale[2]
                polsby_popper = 4 * np.pi * x / (perimeter * perimeter)
                total, least = total + polsby_popper, min(least, polsby_popper)
    if kind == HALF_TOTAL:
        return total / 2, 0.0
    if kind == SPLIT_COUNTIES:
        return level - total, 0.0
    if kind == MEAN_POLSBY_POPPER:
        return total / len(sums), 0.0
    return (least if kind == LEAST_POLSBY_POPPER else total), near


@kernel
def shortfall(ruled: RuleState, index: int) -> float:
    """How far the plan is from keeping a rule, as a share of its bound; 0 if it keeps it."""
    entry = ruled.rules.measures[index]
    value, near = measure(ruled, index)
    gap = entry["sign"] * (entry["bound"] - value)
    return 0.0 if gap <= 0 else (gap - near) / (entry["bound"] if entry["bound"] else 1.0)


@kernel
def _merit(ruled: RuleState) -> float:
    measures = ruled.rules.measures
    if ruled.rules.purpose == SEARCH:
        return measures[-1]["sign"] * measure(ruled, len(measures) - 1)[0]
    merit = 0.0
    for index in range(len(measures) if ruled.rules.purpose == STEER else 0):
        merit -= shortfall(ruled, index)
    return merit


@kernel
def is_frozen(ruled: RuleState, a: int, b: int) -> bool:
    frozen = ruled.rules.frozen[a] | ruled.rules.frozen[b]
    ruled.rejections[FROZEN] += frozen
    return frozen


@kernel
def propose(
    ruled: RuleState, merged: MergedPair, plan: Partition, a: int, b: int, bits: int
) -> int:
    """Apply the merged's split, unless it breaks a rule or a tilted run declines it."""
    if not split(merged, plan, a, b):
        return REPEATED
    rules, sums = ruled.rules, ruled.sums
    if not len(rules.measures):
        return MOVED
    _copy(sums[a], sums[-2])
    _copy(sums[b], sums[-1])
    _sum_district(ruled, plan, a)
    _sum_district(ruled, plan, b)
    for index in range(len(rules.measures) if rules.purpose != STEER else 0):
        if shortfall(ruled, index) > 0:
            reason = FIRST_RULE + index
            break
    else:
        merit = _merit(ruled)
        if merit >= ruled.merit[0] or uniform(bits) < rules.accept_worse:
            ruled.merit[0] = merit
            return MOVED
        reason = TILT
    ruled.rejections[reason] += 1
    undo_split(merged, plan, a, b)
    _copy(sums[-2], sums[a])
    _copy(sums[-1], sums[b])
    return REPEATED if reason == TILT else REJECTED


@kernel
def review(ruled: RuleState, plan: Partition, step: int) -> bool:
    """After each step of a search: keep the best plan, the latest among equals, and go back to it
    when a burst ends. Returns whether it went back.
    """
    rules = ruled.rules
    if rules.purpose == SAMPLE:
        return False
    if ruled.merit[0] >= ruled.merit[1]:
        ruled.merit[1] = ruled.merit[0]
        _copy(plan.district, ruled.best)
        for district in range(len(ruled.best_sums)):
            _copy(ruled.sums[district], ruled.best_sums[district])
        return False
    if not rules.burst or (step + 1) % rules.burst:
        return False
    ruled.merit[0] = ruled.merit[1]
    _copy(ruled.best, plan.district)
    for district in range(len(ruled.best_sums)):
        _copy(ruled.best_sums[district], ruled.sums[district])
    link_runs(plan)
    return True


@kernel
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]
