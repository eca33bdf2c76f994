"""Tracks which districts share each split region, to check a proposal against the hierarchy."""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, i64, kernel, u32, u64
from manymaps.sampler.core.merged_pair import NODES
from manymaps.sampler.core.partition import END
from manymaps.sampler.trees.cells import BOTH_SIDES, Cells
from manymaps.sampler.trees.hierarchy import Hierarchy

PRESENT, PROPOSED = range(2)


class Meetings(NamedTuple):
    """Each pair of a split region and a district in it, for the plan and for a proposal."""

    size: Array  # by PRESENT or PROPOSED
    region: Array  # [PRESENT or PROPOSED, meeting]
    district: Array
    holder: Array  # by region: the first district found in it; END between uses
    leader: Array  # [level, district]: a forest whose trees are the districts that regions link


def meetings_of(hierarchy: Hierarchy, assignment: Array, districts: int) -> Meetings:
    """The meetings of a plan that respects the hierarchy."""
    levels, regions = len(hierarchy.region), len(hierarchy.units)
    pairs = np.unique(hierarchy.region.astype(np.int64) * districts + assignment)
    region, district = np.divmod(pairs, districts)
    is_split = np.bincount(region)[region] > 1
    # A forest has at most 2(k - 1) meetings a level. A proposal can double those of its pair.
    lists = np.zeros((2, 2, 4 * levels * (districts + 1)), np.uint32)
    lists[:, PRESENT, : is_split.sum()] = region[is_split], district[is_split]
    return Meetings(
        size=np.array([is_split.sum(), 0], np.uint64),
        region=lists[0],
        district=lists[1],
        holder=np.full(regions, END, np.uint32),
        leader=np.empty((levels, districts), np.uint32),
    )


@kernel
def makes_cycle(hierarchy: Hierarchy, cells: Cells, a: int, b: int, meetings: Meetings) -> bool:
    """Whether giving side 0 to a and side 1 to b would make a cycle of districts and regions.

    The cells' sides must be marked, and come from cutting a tree that respects the hierarchy.
    """
    if not len(hierarchy.region):
        return False
    region, district, count = meetings.region[PROPOSED], meetings.district[PROPOSED], u64(0)
    for i in range(meetings.size[PRESENT]):
        region[count], district[count] = meetings.region[PRESENT, i], meetings.district[PRESENT, i]
        count += u64((district[count] != a) & (district[count] != b))
    for cell in range(u64(cells.merged.size[NODES] + 1), u64(cells.graph.size[NODES])):
        sides = cells.sides[cell]
        if sides == BOTH_SIDES or cells.units[cell] < hierarchy.units[cells.region[cell]]:
            for bit, own in ((1, a), (2, b)):
                region[count], district[count] = cells.region[cell], own
                count += u64(sides & bit != 0)
    meetings.size[PROPOSED] = count
    return _link_districts(hierarchy, meetings, i64(PROPOSED))


@kernel
def relation(hierarchy: Hierarchy, meetings: Meetings, a: int, b: int) -> tuple[int, bool]:
    """How many regions two districts share, and whether they are linked only through others.

    If they are, then however their union is split, the two parts can share no region.
    """
    if not len(hierarchy.region):
        return 0, False
    region, district, shared = meetings.region[PRESENT], meetings.district[PRESENT], 0
    for i in range(meetings.size[PRESENT]):
        if district[i] == a:
            for j in range(meetings.size[PRESENT]):
                shared += (region[j] == region[i]) & (district[j] == b)
    if shared:
        return shared, False
    _link_districts(hierarchy, meetings, i64(PRESENT))
    return 0, _leader(meetings.leader[0], a) == _leader(meetings.leader[0], b)


@kernel
def _link_districts(hierarchy: Hierarchy, meetings: Meetings, which: int) -> bool:
    """Fill `leader` from the present or the proposed meetings; return whether they have a cycle."""
    region, district, count = meetings.region[which], meetings.district[which], meetings.size[which]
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
