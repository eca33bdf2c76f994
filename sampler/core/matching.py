"""Matches districts to those of a reference plan, for core retention, and keeps that up to date.

This is the Hungarian method by shortest augmenting paths. A changed row is matched again from the
prices that the others left, which costs far less than starting afresh.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel

FREE = -1
FAR = 2**62


class Matching(NamedTuple):
    """A square table of gains, and a best matching of those rows that have not changed since."""

    gain: Array  # [row, column], in integers
    price: Array  # by column: each matched row has the column of its greatest gain less price
    column_of: Array  # by row, or FREE
    row_of: Array  # by column, or FREE
    # Scratch for one search, by column.
    distance: Array
    reached_from: Array
    is_settled: Array


def empty_matching(size: int) -> Matching:
    """A table of zeros with no row matched."""
    return Matching(
        gain=np.zeros((size, size), np.int64),
        price=np.zeros(size, np.int64),
        column_of=np.full(size, FREE, np.int64),
        row_of=np.full(size, FREE, np.int64),
        distance=np.empty(size, np.int64),
        reached_from=np.empty(size, np.int64),
        is_settled=np.empty(size, np.bool_),
    )


@kernel
def clear_row(matching: Matching, row: int) -> None:
    """Set a row's gains to 0 and free it, so that the caller can give it new ones."""
    for column in range(len(matching.price)):
        matching.gain[row, column] = 0
    if matching.column_of[row] != FREE:
        matching.row_of[matching.column_of[row]] = FREE
        matching.column_of[row] = FREE


@kernel
def matched_total(matching: Matching) -> int:
    """Match every free row, and return the greatest total gain."""
    for row in range(len(matching.price)):
        if matching.column_of[row] == FREE:
            _augment(matching, row)
    total = 0
    for row in range(len(matching.price)):
        total += matching.gain[row, matching.column_of[row]]
    return total


@kernel
def _augment(matching: Matching, start: int) -> None:
    """Find the cheapest way to a free column, by Dijkstra's method, and shift the rows along it."""
    gain, price, distance, size = (
        matching.gain,
        matching.price,
        matching.distance,
        len(matching.price),
    )
    for column in range(size):
        distance[column], matching.is_settled[column] = FAR, False
    row, offset, nearest = start, 0, 0
    for _ in range(size):
        least = FAR
        for column in range(size):
            if not matching.is_settled[column]:
                cost = offset + price[column] - gain[row, column]
                if cost < distance[column]:
                    distance[column], matching.reached_from[column] = cost, row
                # Among equals a free column comes first, since it ends the search.
                rank = 2 * distance[column] + (matching.row_of[column] != FREE)
                if rank < least:
                    least, nearest = rank, column
        matching.is_settled[nearest] = True
        row = matching.row_of[nearest]
        if row == FREE:
            break
        offset = distance[nearest] - price[nearest] + gain[row, nearest]
    lowest = FAR
    for column in range(size):
        if matching.is_settled[column]:
            price[column] += distance[nearest] - distance[column]
        lowest = min(lowest, price[column])
    for column in range(size):  # only differences matter, and prices would grow without end
        price[column] -= lowest
    while nearest != FREE:
        row = matching.reached_from[nearest]
        matching.row_of[nearest] = row
        matching.column_of[row], nearest = nearest, matching.column_of[row]
