"""Tracks which districts share each split region, to check a proposal against the hierarchy."""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.partition import END
from manymaps.sampler.trees.cells import BOTH, FIRST, SECOND, Cells, wholes_of
from manymaps.sampler.trees.hierarchy import Hierarchy

PRESENT, PROPOSED = range(2)


class Meetings(NamedTuple):
    """Each pair of a split region and a district in it, for the plan and for a proposal."""

    size: Array  # by PRESENT or PROPOSED
    region: Array  # [PRESENT or PROPOSED, meeting]
    district: Array
    holder: Array  # by region: the first district found in it; END between uses
    leader: Array  # [level, district]: a forest whose trees are the districts that regions link
    group: Array  # by district: its leader at the coarsest level, in the present plan


def meetings_of(hierarchy: Hierarchy, assignment: Array, districts: int) -> Meetings:
    """The meetings of a plan that respects the hierarchy."""
    levels, regions = len(hierarchy.region), len(hierarchy.units)
    pairs = np.unique(hierarchy.region.astype(np.int64) * districts + assignment)
    region, district = np.divmod(pairs, districts)
    is_split = np.bincount(region)[region] > 1
    # A forest has at most 2(k - 1) meetings a level. A proposal can double those of its pair.
    lists = np.zeros((2, 2, 4 * levels * (districts + 1)), np.uint32)
    lists[:, PROPOSED, : is_split.sum()] = region[is_split], district[is_split]
    meetings = Meetings(
        size=np.array([0, is_split.sum()], np.uint64),
        region=lists[0],
        district=lists[1],
        holder=np.full(regions, END, np.uint32),
        leader=np.empty((levels, districts), np.uint32),
        group=np.arange(districts, dtype=np.uint32),
    )
    _link_districts(hierarchy, meetings)
    adopt(meetings)
    return meetings


@kernel
def makes_cycle(
    hierarchy: Hierarchy, cells: Cells, side: Array, a: int, b: int, meetings: Meetings
) -> bool:
    """Whether giving the first side to a and the second to b would make a cycle of districts and regions.

    The sides, which are by cell, must come from cutting a tree that respects the hierarchy.
    """
    if not len(hierarchy.region):
        return False
    region, district, count = meetings.region[PROPOSED], meetings.district[PROPOSED], u64(0)
    for i in range(meetings.size[PRESENT]):
        region[count], district[count] = meetings.region[PRESENT, i], meetings.district[PRESENT, i]
        count += u64((district[count] != a) & (district[count] != b))
    for cell in wholes_of(cells)[:-1]:
        met = u32(cell - len(cells.was))
        is_split = (side[cell] == BOTH) | (cells.units[cell] < hierarchy.units[met])
        for bit, own in ((FIRST, a), (SECOND, b)):
            region[count], district[count] = met, own
            count += u64(is_split & (side[cell] & bit != 0))
    meetings.size[PROPOSED] = count
    return _link_districts(hierarchy, meetings)


@kernel
def relation(meetings: Meetings, a: int, b: int) -> tuple[int, bool]:
    """How many regions two districts share, and whether they are linked only through others.

    If they are, then however their union is split, the two parts can share no region.
    """
    region, district, shared = meetings.region[PRESENT], meetings.district[PRESENT], 0
    for i in range(meetings.size[PRESENT]):
        if district[i] == a:
            for j in range(meetings.size[PRESENT]):
                shared += (region[j] == region[i]) & (district[j] == b)
    return shared, not shared and meetings.group[a] == meetings.group[b]


@kernel
def _link_districts(hierarchy: Hierarchy, meetings: Meetings) -> bool:
    """Fill `leader` from the proposed meetings; return whether they have a cycle."""
    region, district = meetings.region[PROPOSED], meetings.district[PROPOSED]
    count = meetings.size[PROPOSED]
    for level in range(len(meetings.leader)):
        for each in range(meetings.leader.shape[1]):
            meetings.leader[level, each] = each
    cycle = False
    for i in range(count):
        if meetings.holder[region[i]] == END:
            meetings.holder[region[i]] = district[i]
        else:
            leader = meetings.leader[hierarchy.level[region[i]]]
            x, y = _leader(leader, meetings.holder[region[i]]), _leader(leader, district[i])
            leader[x], cycle = y, cycle | (x == y)
    for i in range(count):
        meetings.holder[region[i]] = END
    return cycle


@kernel
def _leader(leader: Array, district: int) -> int:
    while leader[district] != district:
        leader[district] = leader[leader[district]]
        district = u32(leader[district])
    return district


@kernel
def adopt(meetings: Meetings) -> None:
    """Make the meetings that `makes_cycle` last listed the present ones."""
    meetings.size[PRESENT] = meetings.size[PROPOSED]
    for i in range(meetings.size[PRESENT]):
        meetings.region[PRESENT, i] = meetings.region[PROPOSED, i]
        meetings.district[PRESENT, i] = meetings.district[PROPOSED, i]
    for district in range(len(meetings.group) if len(meetings.leader) else 0):
        meetings.group[district] = _leader(meetings.leader[0], u32(district))
