"""Renumbers another tool's plans, so that their districts count from 0 and their units are ours."""

import numpy as np

from manymaps.jit import Array, frozen, kernel


def renumbered(batch: Array, labels: Array, position: Array) -> Array:
    """Return a batch's plans, up to the first whose districts are not just the sorted `labels`.

    Each label becomes its place in `labels`, and column i becomes column position[i].
    """
    plans, size = np.empty(batch.shape, np.uint16), np.zeros(len(labels), np.int64)
    given = frozen(batch, np.int32), frozen(labels, np.int32), frozen(position, np.uint32)
    return plans[: _renumber(*given, plans, size)]


@kernel
def _renumber(batch: Array, labels: Array, position: Array, plans: Array, size: Array) -> int:
    """Fill `plans`, and return how many are right. Only the units that move are looked up."""
    for plan in range(len(batch)):
        given, given_before, ours = batch[plan], batch[max(plan - 1, 0)], plans[plan]
        ours_before = plans[max(plan - 1, 0)]
        for unit in range(len(ours)):
            ours[unit] = ours_before[unit]
        for column in range(len(given)):
            if plan and given[column] == given_before[column]:
                continue
            district = np.searchsorted(labels, given[column])
            if district == len(labels) or labels[district] != given[column]:
                return plan
            if plan:
                size[ours[position[column]]] -= 1
            size[district] += 1
            ours[position[column]] = district
        for units in size:
            if units == 0:
                return plan
    return len(batch)
