"""Matches the districts of whole plans to those of a reference plan."""

from manymaps.jit import Array, kernel
from manymaps.sampler.core.matching import Matching, clear_row, matched_total


@kernel
def match_plans(
    plans: Array, reference: Array, people: Array, matching: Matching, found: Array
) -> None:
    """Match each plan afresh, with its districts as rows in the order of their first units.

    `plans` is [plan, unit]. `found` gets each district's match, as [plan, district].
    """
    for plan in range(len(plans)):
        for row in range(len(matching.price)):
            clear_row(matching, row)
            matching.price[row] = 0
        row_of, rows = found[plan], 0
        for district in range(len(row_of)):
            row_of[district] = -1
        for unit in range(len(reference)):
            district = plans[plan, unit]
            if row_of[district] < 0:
                row_of[district] = rows
                rows += 1
            matching.gain[row_of[district], reference[unit]] += people[unit]
        matched_total(matching)
        for district in range(len(row_of)):
            found[plan, district] = matching.column_of[row_of[district]]
