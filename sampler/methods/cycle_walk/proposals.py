"""The Cycle Walk's proposals: join two districts' trees by one edge or two, and cut elsewhere.

Each lists a cycle in the forest, and chooses two of its edges to cut. It chooses in proportion to
their `cut_weight`, among the cuts other than the present one that leave two balanced parts. The weights
of those total S, and on the way back S'.
"""

from manymaps.jit import Array, kernel, kernel_part, u32, u64
from manymaps.sampler.core.merged_pair import POPULATION
from manymaps.sampler.core.partition import END
from manymaps.sampler.core.streams import draw, uniform
from manymaps.sampler.methods.cycle_walk.forest import ROOT, Forest, Proposal, reroot, trace
from manymaps.sampler.target.target import Target, balanced_range
from manymaps.sampler.trees.cells import SECOND, Cells, units_of


@kernel_part
def draw_link(target: Target, seam: Array, chance: int, bits: int) -> int:
    """An edge of the seam, whose edges have this total chance."""
    rest = int(uniform(bits) * chance)
    for edge in seam:
        rest -= target.chance[edge]
        if rest < 0:
            break
    return edge


@kernel_part
def root_at(
    target: Target, cells: Cells, forest: Forest, side: Array, link: int, people: int
) -> None:
    """Root both trees at the ends of an edge between them. The second side has so many people."""
    graph, total = target.nested.graph, cells.merged.size[POPULATION]
    for end in (graph.tail[link], graph.head[link]):
        reroot(forest, end, people if side[end] == SECOND else total - people)


@kernel
def around_cycle(
    target: Target, cells: Cells, forest: Forest, link: int, closing: int, bits: int
) -> Proposal:
    """Join the trees by the link, at which they are rooted, and by a second edge."""
    graph, weight, depth = target.nested.graph, forest.cut_weight, forest.depth
    middle, length = trace(forest, graph.tail[closing], link, graph.head[closing], closing)
    last, people = length - u64(1), forest.people
    least, most = balanced_range(target, cells.merged.size[POPULATION])
    # A cut that respects the hierarchy has an edge of the coarsest kind on the cycle, as this has.
    depths = target.nested.hierarchy.depth
    coarsest = min(depths[link], depths[closing])
    for place in range(length):
        edge = forest.edge[place]
        weight[place], depth[place] = target.cut_weight[edge], depths[edge]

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
                total += weight[i] * weight[j]
                if uniform(draw(bits, i << u64(32) | j)) * total < weight[i] * weight[j]:
                    chosen = i, j
            j += u64(1)
    i, j = chosen
    back = (total - weight[i] * weight[j]) + weight[middle] * weight[last]
    return Proposal(middle, length, i, j, total / back if total else 0.0)


@kernel
def along_tree(
    target: Target, cells: Cells, forest: Forest, side: Array, link: int, bits: int
) -> Proposal:
    """Join the trees by the link alone, and cut one edge. This can move where one edge is the seam.

    Its cycle is the path from that edge to the link, closed by an edge that does not exist.
    """
    least, most = balanced_range(target, cells.merged.size[POPULATION])
    total, chosen, chosen_weight = 0.0, u32(END), 0.0
    for v in units_of(cells):
        if u64(forest.below[v] - least) <= u64(most - least) and forest.up[v] != u64(ROOT):
            weight = target.cut_weight[forest.up[v] >> u64(32)]
            total += weight
            if uniform(draw(bits, v)) * total < weight:
                chosen, chosen_weight = v, weight
    if chosen == END:
        return Proposal(u64(0), u64(0), u64(0), u64(0), 0.0)
    tail, head = target.nested.graph.tail[link], target.nested.graph.head[link]
    end = head if side[tail] == side[chosen] else tail
    middle, length = trace(forest, chosen, link, end, u32(END))
    back = (total - chosen_weight) + target.cut_weight[link]
    return Proposal(middle, length, u64(0), length - u64(1), total / back)
