"""A spanning tree on each side of a merged pair, and the cycle that two edges between them close."""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.partition import END
from manymaps.sampler.trees.cells import BOTH, Cells, units_of
from manymaps.sampler.trees.nested import NestedTree, edge_above
from manymaps.sampler.trees.nested_graph import NestedGraph

ROOT = END << 32 | END  # in place of an arrow
HAS_MOVED = 4  # a bit of a unit's side, within `flip_sides`


class Forest(NamedTuple):
    """Two rooted trees, and a cycle through both. Edge i of the cycle follows its node i."""

    up: Array  # by node: the arrow to its parent, which is the edge and then that node
    below: Array  # by node: the people in its subtree
    node: Array  # by place on the cycle
    edge: Array
    people: Array  # who hang from the cycle's nodes up to this one
    cut_weight: Array  # of its edge
    depth: Array
    moved: Array  # the nodes whose side a proposal has changed


class Proposal(NamedTuple):
    """Places on the forest's cycle."""

    middle: int  # where it is now cut, besides at its end
    length: int
    i: int  # where it is to be cut
    j: int
    ratio: float  # S / S', or 0 if there is no other balanced cut


def empty_forest(graph: Graph) -> Forest:
    """Space for the trees of any two districts."""
    types: dict[str, type] = {
        "up": np.uint64,
        "below": np.int64,
        "people": np.int64,
        "cut_weight": np.float64,
        "depth": np.uint8,
    }
    size = len(graph.population) + 1
    return Forest(*(np.empty(size, types.get(name, np.uint32)) for name in Forest._fields))


@kernel
def take_trees(graph: Graph, cells: Cells, tree: NestedTree, link: int, forest: Forest) -> None:
    """Fill the forest from a fully drawn tree, which is rooted at the link's tail, less the link."""
    units = units_of(cells)
    for v in units:
        forest.below[v] = tree.below[v]
    for cell in tree.cuts[: len(units) - 1]:
        edge, v = edge_above(cells, cell), cell if cell < len(cells.was) else tree.near[cell]
        forest.up[v] = u64(edge) << u64(32) | u64(graph.tail[edge] ^ graph.head[edge] ^ v)
    tail, head = graph.tail[link], graph.head[link]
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
def flip_sides(
    nested: NestedGraph, forest: Forest, cut: Proposal, side: Array, seam: Array, edges: int
) -> tuple[int, int]:
    """Give the nodes the sides that a proposal would, and list in `moved` those that change.

    The seam's list has so many `edges`, and gains each edge that may have joined the seam. Returns
    the lengths of the two lists.
    """
    (middle, length, i, j, _), moved, people = cut, forest.moved, forest.people
    total, slots = people[length - u64(1)], nested.graph.first_neighbour
    # Either part can take either side, and the work is least if most people stay.
    turned = 2 * (abs(people[i] - people[middle]) + total - people[j]) > total
    count = u64(0)
    for place in range(length):
        moved[count] = v = forest.node[place]
        changes = ((i < place) & (place <= j)) ^ (place > middle) ^ turned
        side[v] ^= changes * (BOTH | HAS_MOVED)
        count += u64(changes)
    done, first, second = u64(0), forest.edge[i], forest.edge[j]
    while done < count:
        v, done = moved[done], done + u64(1)
        left = side[v] ^ (BOTH | HAS_MOVED)
        for slot in range(u64(slots[v]), u64(slots[v + u64(1)])):
            edge, other = u32(nested.unit_arrow[slot] >> u64(32)), u32(nested.unit_arrow[slot])
            is_behind = side[other] == left
            follows = is_behind & (u32(forest.up[other]) == v) & (edge != first) & (edge != second)
            side[other] ^= follows * (BOTH | HAS_MOVED)
            moved[count], seam[edges] = other, edge
            count, edges = count + u64(follows), edges + u64(is_behind ^ follows)
    for v in moved[:count]:
        side[v] &= BOTH
    return count, edges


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
