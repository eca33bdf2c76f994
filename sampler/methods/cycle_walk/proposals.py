"""The Cycle Walk's proposals: join two districts' trees by one edge or two, and cut elsewhere.

Each lists a cycle in the forest, and chooses two of its edges to cut. It chooses in proportion to
their favour, among the cuts other than the present one that leave two balanced parts. The favours
of those total S, and on the way back S'.
"""

from typing import NamedTuple

from manymaps.jit import Array, kernel, kernel_part, u32, u64
from manymaps.sampler.core.merged_pair import NODES, POPULATION
from manymaps.sampler.core.partition import END
from manymaps.sampler.core.streams import draw, uniform
from manymaps.sampler.methods.cycle_walk.forest import ROOT, Forest, reroot, trace
from manymaps.sampler.target.target import Target, balanced_range
from manymaps.sampler.trees.cells import Cells, state_edge


class Proposal(NamedTuple):
    """Places on the forest's cycle."""

    middle: int  # where it is now cut, besides at its end
    length: int
    i: int  # where it is to be cut
    j: int
    ratio: float  # S / S', or 0 if there is no other balanced cut


@kernel_part
def draw_link(target: Target, cells: Cells, seam: Array, chance: int, bits: int) -> int:
    """An edge of the seam, whose edges have this total chance."""
    rest = int(uniform(bits) * chance)
    for edge in seam:
        rest -= target.chance[state_edge(cells, edge)]
        if rest < 0:
            break
    return edge


@kernel_part
def root_at(cells: Cells, forest: Forest, link: int, people: int) -> None:
    """Root both trees at the ends of an edge between them. Side 1 has so many people."""
    for end in (cells.merged.tail[link], cells.merged.head[link]):
        reroot(forest, end, people if forest.side[end] else cells.merged.size[POPULATION] - people)


@kernel
def around_cycle(
    target: Target, cells: Cells, forest: Forest, link: int, closing: int, bits: int
) -> Proposal:
    """Join the trees by the link, at which they are rooted, and by a second edge."""
    merged, favour, depth = cells.merged, forest.favour, forest.depth
    middle, length = trace(forest, merged.tail[closing], link, merged.head[closing], closing)
    last, people = length - u64(1), forest.people
    least, most = balanced_range(target, merged.size[POPULATION])
    # A cut that respects the hierarchy has an edge of the coarsest kind on the cycle, as this has.
    depths = target.terrain.hierarchy.depth
    coarsest = min(depths[state_edge(cells, link)], depths[state_edge(cells, closing)])
    for place in range(length):
        edge = state_edge(cells, forest.edge[place])
        favour[place], depth[place] = target.favour[edge], depths[edge]

    total, chosen, first = 0.0, (middle, last), u64(0)
    for i in range(length):
        while first < length and people[first] - people[i] < least:
            first += u64(1)
        if first == length:
            break
        j = max(first, i + u64(1))
        while j < length and people[j] - people[i] <= most:
            if min(depth[i], depth[j]) == coarsest and (i != middle or j != last):
                # Each replaces the choice so far with a chance of its share of the total so far.
                total += favour[i] * favour[j]
                if uniform(draw(bits, i << u64(32) | j)) * total < favour[i] * favour[j]:
                    chosen = i, j
            j += u64(1)
    i, j = chosen
    back = (total - favour[i] * favour[j]) + favour[middle] * favour[last]
    return Proposal(middle, length, i, j, total / back if total else 0.0)


@kernel
def along_tree(target: Target, cells: Cells, forest: Forest, link: int, bits: int) -> Proposal:
    """Join the trees by the link alone, and cut one edge. This can move where one edge is the seam.

    Its cycle is the path from that edge to the link, closed by an edge that does not exist.
    """
    merged = cells.merged
    least, most = balanced_range(target, merged.size[POPULATION])
    total, chosen, chosen_favour = 0.0, u32(END), 0.0
    for v in range(u64(merged.size[NODES])):
        if u64(forest.below[v] - least) <= u64(most - least) and forest.up[v] != u64(ROOT):
            favour = target.favour[state_edge(cells, u32(forest.up[v] >> u64(32)))]
            total += favour
            if uniform(draw(bits, v)) * total < favour:
                chosen, chosen_favour = u32(v), favour
    if chosen == END:
        return Proposal(u64(0), u64(0), u64(0), u64(0), 0.0)
    tail, head = merged.tail[link], merged.head[link]
    end = head if forest.side[tail] == forest.side[chosen] else tail
    middle, length = trace(forest, chosen, link, end, u32(END))
    back = (total - chosen_favour) + target.favour[state_edge(cells, link)]
    return Proposal(middle, length, u64(0), length - u64(1), total / back)
