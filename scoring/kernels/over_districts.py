"""Turns a value for each row of changes into a value for each plan, at the cost of the change alone.

A window in SQL gives the same answers, but takes longer than drawing the plans.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, frozen, i64, kernel, u64
from manymaps.sampler.core.changes import Changes
from manymaps.sampler.core.overlaps import (
    Overlaps,
    Regions,
    core_retention,
    empty_overlaps,
    place_district,
)
from manymaps.sampler.core.totals import FRACTION, add_term, total_value

SHARE_FIELDS = ("count", "mean", "median", "above_mean", "asymmetry")


class PlanRows(NamedTuple):
    """A segment's rows of changes, grouped by the plan that they begin. NaN is a missing value."""

    district: Array  # by row
    stop: Array  # by plan: one past its last new row. The first plan's are all its districts.

    def total(self, values: Array) -> Array:
        """Each plan's sum over its districts; missing if any district's value is."""
        result, held = np.empty(len(self.stop)), np.zeros(self.stop[0])
        _total(self, frozen(values, np.float64), held, np.zeros(3, np.int64), result)
        return result

    def largest(self, values: Array) -> Array:
        """Each plan's largest value among the districts that have one."""
        result, known = np.empty(len(self.stop)), np.where(np.isnan(values), -np.inf, values)
        _largest(self, frozen(known, np.float64), np.full(self.stop[0], -np.inf), result)
        return np.where(result == -np.inf, np.nan, result)

    def smallest(self, values: Array) -> Array:
        """Each plan's smallest value among the districts that have one."""
        return -self.largest(-values)

    def overlaps(self, regions: Regions, changes: Changes) -> Array:
        """As [measure, plan]: three measures for each column of regions, then core retention."""
        state = empty_overlaps(regions, int(self.stop[0]))
        result = np.full((state.measures.size + 1, len(self.stop)), np.nan)
        if len(regions.piece):
            offset, runs = frozen(changes.offset, np.int32), frozen(changes.runs, np.int32)
            _overlaps(self, regions, offset, runs, state, result)
        return result

    def shares(self, values: Array) -> Array:
        """SHARE_FIELDS for each plan, as `sql/outcomes.sql` describes them."""
        result = np.full((len(SHARE_FIELDS), len(self.stop)), np.nan)
        # In fixed point, with a missing share ranked after all others.
        fixed = np.rint(np.where(np.isnan(values), 2, values) * FRACTION).astype(np.int64)
        held, ranked = np.full((2, self.stop[0]), 2 * FRACTION, np.int64)
        _shares(self, fixed, held, ranked, result)
        return result


def plan_rows(first_step: Array, district: Array) -> PlanRows:
    """Group rows of changes by their steps."""
    stop = np.r_[np.flatnonzero(np.diff(first_step)) + 1, len(first_step)]
    return PlanRows(frozen(district, np.uint16), frozen(stop, np.int64))


@kernel
def _total(plan_rows: PlanRows, values: Array, held: Array, total: Array, result: Array) -> None:
    start = 0
    for plan, stop in enumerate(plan_rows.stop):
        for row in range(u64(start), u64(stop)):
            add_term(total, held[plan_rows.district[row]], -1)
            add_term(total, values[row], 1)
            held[plan_rows.district[row]] = values[row]
        result[plan], start = total_value(total), stop


@kernel
def _overlaps(
    plan_rows: PlanRows,
    regions: Regions,
    offset: Array,
    runs: Array,
    state: Overlaps,
    result: Array,
) -> None:
    start = 0
    for plan, stop in enumerate(plan_rows.stop):
        for row in range(start, stop):
            place_district(
                regions, state, plan_rows.district[row], runs[offset[row] : offset[row + 1]]
            )
        for column in range(len(state.measures)):
            for measure in range(3):
                result[3 * column + measure, plan] = state.measures[column, measure]
        if regions.cores:
            result[-1, plan] = core_retention(regions, state)
        start = stop


@kernel
def _largest(plan_rows: PlanRows, values: Array, held: Array, result: Array) -> None:
    best, start = -np.inf, 0
    for plan, stop in enumerate(plan_rows.stop):
        for row in range(u64(start), u64(stop)):
            district = plan_rows.district[row]
            was_best, held[district] = held[district] == best, values[row]
            best = max(best, values[row])
            if was_best and values[row] < best:
                best = -np.inf
                for value in held:
                    best = max(best, value)
        result[plan], start = best, stop


@kernel
def _shares(plan_rows: PlanRows, values: Array, held: Array, ranked: Array, result: Array) -> None:
    one = i64(FRACTION)
    total, count, start = 0, 0, 0
    for plan, stop in enumerate(plan_rows.stop):
        for row in range(u64(start), u64(stop)):
            district = plan_rows.district[row]
            old, new = held[district], values[row]
            _replace(ranked, old, new)
            held[district] = new
            total += new * (new <= one) - old * (old <= one)
            count += i64(new <= one) - i64(old <= one)
        result[0, plan], start = count, stop
        if count:
            # Gaps from the mean are kept times `count`, so that a symmetric plan's cancel exactly.
            half, near, shift = count * one // 2, count * i64(1e-9 * FRACTION), i64(np.log2(count))
            halves, asymmetry = 0, 0
            for i in range(u64(count)):
                low, high = ranked[i] * count - total, ranked[u64(count - 1) - i] * count - total
                halves += i64(low > near) + i64(low >= -near)
                asymmetry += abs(min(max(low, -half), half) + min(max(high, -half), half)) >> shift
            result[1, plan] = total / count / FRACTION
            result[2, plan] = (ranked[(count - 1) // 2] + ranked[count // 2]) / 2 / FRACTION
            result[3, plan] = halves / 2
            result[4, plan] = asymmetry / count * (1 << shift) / count / FRACTION


@kernel
def _replace(ranked: Array, old: int, new: int) -> None:
    """Swap one value for another in a sorted array."""
    position = 0
    for i in range(len(ranked)):
        position += ranked[i] < old
    while position + 1 < len(ranked) and ranked[u64(position + 1)] < new:
        ranked[u64(position)] = ranked[u64(position + 1)]
        position += 1
    while position > 0 and ranked[u64(position - 1)] > new:
        ranked[u64(position)] = ranked[u64(position - 1)]
        position -= 1
    ranked[position] = new
