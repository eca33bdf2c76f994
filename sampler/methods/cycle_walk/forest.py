"""A spanning tree on each side of a merged pair, and the cycle that two edges between them close."""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import NODES
from manymaps.sampler.core.partition import END
from manymaps.sampler.trees.cells import Cells
from manymaps.sampler.trees.nested import NestedTree, edge_above

ROOT = END << 32 | END  # in place of an arrow


class Forest(NamedTuple):
    """Two rooted trees, and a cycle through both. Edge i of the cycle follows its node i."""

    up: Array  # by node: the arrow to its parent, which is the edge and then that node
    below: Array  # by node: the people in its subtree
    side: Array  # by node: which tree it is in
    node: Array  # by place on the cycle
    edge: Array
    people: Array  # who hang from the cycle's nodes up to this one
    favour: Array  # of its edge
    depth: Array
    moved: Array  # the nodes whose side a proposal has changed


def empty_forest(graph: Graph) -> Forest:
    """Space for the trees of any two districts."""
    types: dict[str, type] = {
        "up": np.uint64,
        "below": np.int64,
        "people": np.int64,
        "favour": np.float64,
    }
    types |= {"side": np.uint8, "depth": np.uint8}
    size = len(graph.population) + 1
    return Forest(*(np.empty(size, types.get(name, np.uint32)) for name in Forest._fields))


@kernel
def take_trees(cells: Cells, tree: NestedTree, link: int, forest: Forest) -> None:
    """Fill the forest from a fully drawn tree, which is rooted at the link's tail, less the link."""
    merged, nodes = cells.merged, u64(cells.merged.size[NODES])
    for v in range(nodes):
        forest.below[v] = tree.below[v]
    for cell in tree.cuts[: nodes - u64(1)]:
        edge, v = edge_above(cells, cell), cell if cell < nodes else tree.near[cell]
        forest.up[v] = u64(edge) << u64(32) | u64(merged.tail[edge] ^ merged.head[edge] ^ v)
    tail, head = merged.tail[link], merged.head[link]
    forest.up[tail] = forest.up[head] = u64(ROOT)
    forest.below[tail] -= forest.below[head]


@kernel
def reroot(forest: Forest, root: int, people: int) -> None:
    """Make a node the root of its tree, which has so many people."""
    v, arrow, below = u32(root), u64(ROOT), people
    while v != END:
        up, was_below = forest.up[v], forest.below[v]
        forest.up[v], forest.below[v] = arrow, below
        arrow, below, v = up >> u64(32) << u64(32) | u64(v), people - was_below, u32(up)


@kernel
def trace(forest: Forest, start: int, link: int, end: int, closing: int) -> tuple[int, int]:
    """List the cycle from `start` up to its root, over the link, down to `end`, and over `closing`.

    The link must join the two roots. Returns the link's place, and the cycle's length.
    """
    v, place = u32(start), u64(0)
    while v != END:
        forest.node[place], forest.edge[place] = v, forest.up[v] >> u64(32)
        forest.people[place] = forest.below[v]
        v, place = u32(forest.up[v]), place + u64(1)
    forest.edge[place - u64(1)] = link
    v, climbed = u32(end), u64(0)
    while v != END:
        forest.moved[climbed] = v
        v, climbed = u32(forest.up[v]), climbed + u64(1)
    total = forest.people[place - u64(1)] + forest.below[forest.moved[climbed - u64(1)]]
    edge, below, length = u32(closing), 0, place + climbed
    for i in range(climbed):
        v, at = forest.moved[i], length - u64(1) - i
        forest.node[at], forest.edge[at], forest.people[at] = v, edge, total - below
        edge, below = u32(forest.up[v] >> u64(32)), forest.below[v]
    return place - u64(1), length


@kernel
def flip_sides(cells: Cells, forest: Forest, middle: int, length: int, i: int, j: int) -> int:
    """Give the nodes the sides that cutting the cycle at i and j would; return how many changed.

    It is now cut at `middle` and at its end. The cells' walk must list the arrows of the nodes.
    """
    side, moved, people, walk = forest.side, forest.moved, forest.people, cells.walk
    total = people[length - u64(1)]
    # Either part can take either side, and the work is least if most people stay.
    turned = 2 * (abs(people[i] - people[middle]) + total - people[j]) > total
    count = u64(0)
    for place in range(length):
        moved[count] = v = forest.node[place]
        changes = ((i < place) & (place <= j)) ^ (place > middle) ^ turned
        side[v] ^= changes
        count += u64(changes)
    done, first, second = u64(0), forest.edge[i], forest.edge[j]
    while done < count:
        v, done = moved[done], done + u64(1)
        for slot in range(walk.first[v], walk.first[v + u64(1)]):
            edge, other = u32(walk.arrow[slot] >> u64(32)), u32(walk.arrow[slot])
            hangs = (u32(forest.up[other]) == v) & (edge != first) & (edge != second)
            follows = hangs & (side[other] != side[v])
            side[other] ^= follows
            moved[count] = other
            count += u64(follows)
    return count


@kernel
def unflip_sides(forest: Forest, count: int) -> None:
    """Undo `flip_sides`."""
    for v in forest.moved[:count]:
        forest.side[v] ^= 1


@kernel
def cut_cycle(forest: Forest, length: int, i: int, j: int) -> None:
    """Make the two trees those that are left when the cycle loses its edges i and j."""
    node, people, total = forest.node, forest.people, forest.people[length - u64(1)]
    for place in range(length):
        following = node[place + u64(1) if place + u64(1) < length else u64(0)]
        forest.up[node[place]] = u64(forest.edge[place]) << u64(32) | u64(following)
        before = people[j] if place > j else people[i] if place > i else people[j] - total
        forest.below[node[place]] = people[place] - before
    forest.up[node[i]] = forest.up[node[j]] = u64(ROOT)
