"""The measures of each plan that are no sum over its districts: its overlaps, and its ranked shares."""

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
from manymaps.sampler.core.precision import FRACTION

SHARE_FIELDS = ("count", "mean", "median", "above_mean", "asymmetry")


def plan_overlaps(regions: Regions, changes: Changes, stop: Array) -> Array:
    """As [measure, plan]: three measures for each column of regions, then core retention.

    `stop` is one past each plan's last row of changes.
    """
    state = empty_overlaps(regions, int(stop[0]))
    result = np.full((state.measures.size + 1, len(stop)), np.nan)
    if len(regions.piece):
        offset, runs = frozen(changes.offset, np.int32), frozen(changes.runs, np.int32)
        district = frozen(changes.district, np.uint16)
        _overlaps(district, frozen(stop, np.int64), regions, offset, runs, state, result)
    return result


def plan_shares(district: Array, stop: Array, shares: Array) -> dict[str, Array]:
    """SHARE_FIELDS for each plan, as `sql/outcomes.sql` describes them. NaN is a missing value."""
    result = np.full((len(SHARE_FIELDS), len(stop)), np.nan)
    # In fixed point, with a missing share ranked after all others.
    fixed = np.rint(np.where(np.isnan(shares), 2, shares) * FRACTION).astype(np.int64)
    held, ranked = np.full((2, stop[0]), 2 * FRACTION, np.int64)
    _shares(frozen(district, np.uint16), frozen(stop, np.int64), fixed, held, ranked, result)
    return dict(zip(SHARE_FIELDS, result, strict=True))


@kernel
def _overlaps(
    districts: Array,
    stops: Array,
    regions: Regions,
    offset: Array,
    runs: Array,
    state: Overlaps,
    result: Array,
) -> None:
    start = 0
    for plan, stop in enumerate(stops):
        for row in range(start, stop):
            place_district(regions, state, districts[row], runs[offset[row] : offset[row + 1]])
        for column in range(len(state.measures)):
            for measure in range(3):
                result[3 * column + measure, plan] = state.measures[column, measure]
        if regions.cores:
            result[-1, plan] = core_retention(regions, state)
        start = stop


@kernel
def _shares(
    districts: Array, stops: Array, values: Array, held: Array, ranked: Array, result: Array
) -> None:
    one = i64(FRACTION)
    total, count, start = 0, 0, 0
    for plan, stop in enumerate(stops):
        for row in range(u64(start), u64(stop)):
            district = districts[row]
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
