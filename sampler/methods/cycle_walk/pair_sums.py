"""The sums that rules and the energy need for two districts, kept up as units change sides.

A district's sum over its cut edges is that over its edges that leave the pair, which go with their
units, plus that over the seam. All are integers, so they equal those of `district_sums` exactly.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.sums import Terms, empty_sums
from manymaps.sampler.trees.cells import FIRST, OUTSIDE, Cells, units_of
from manymaps.sampler.trees.nested_graph import NestedGraph


class PairSums(NamedTuple):
    """The columns are those of `Terms`, and the two rows are the first side and the second."""

    own: Array  # [column, unit]: what goes with a unit
    held: Array  # [row, column]: the total of that in the present plan
    gain: Array  # by column: how much of it a proposal moves to the first side
    proposed: Array  # [row, column]: the districts' whole sums


def empty_pair_sums(terms: Terms) -> PairSums:
    """Space for the sums of any two districts."""
    own = np.empty(terms.prefix.shape[::-1], np.int64)
    return PairSums(own, empty_sums(terms, 2), empty_sums(terms, 1)[0], empty_sums(terms, 2))


@kernel
def start_sums(nested: NestedGraph, terms: Terms, cells: Cells, sums: PairSums) -> None:
    """Find the sums of a pair that has just been gathered."""
    first, unit_columns = nested.graph.first_neighbour, len(sums.own) - terms.edge.shape[1]
    for column in range(len(sums.own)):
        sums.held[0, column] = sums.held[1, column] = 0
        for unit in units_of(cells):
            if column < unit_columns:
                own = terms.prefix[unit + u64(1), column] - terms.prefix[unit, column]
            else:
                own = 0
                for arrow in nested.unit_arrow[first[unit] : first[unit + u64(1)]]:
                    if cells.was[u32(arrow)] == OUTSIDE:
                        own += terms.edge[arrow >> u64(32), column - unit_columns]
            sums.own[column, unit] = own
            sums.held[u64(cells.was[unit] - FIRST), column] += own


@kernel
def propose_sums(terms: Terms, side: Array, moved: Array, seam: Array, sums: PairSums) -> None:
    """Fill `proposed`, for sides on which these units have moved and that have this seam."""
    unit_columns = u64(len(sums.own) - terms.edge.shape[1])
    for column in range(u64(len(sums.own))):
        gain, shared = 0, 0
        for unit in moved:
            gain += sums.own[column, unit] * (1 if side[unit] == FIRST else -1)
        if column >= unit_columns:
            for edge in seam:
                shared += terms.edge[edge, column - unit_columns]
        sums.gain[column] = gain
        sums.proposed[0, column] = sums.held[0, column] + gain + shared
        sums.proposed[1, column] = sums.held[1, column] - gain + shared


@kernel
def adopt_sums(sums: PairSums) -> None:
    """Make the last proposal the present plan."""
    for column in range(len(sums.own)):
        sums.held[0, column] += sums.gain[column]
        sums.held[1, column] -= sums.gain[column]
