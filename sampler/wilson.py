"""Wilson's algorithm: a spanning tree with a chance in proportion to the product of its λ."""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.graph import Graph
from manymaps.sampler.region import EDGES, NODES, Region
from manymaps.sampler.streams import draw, uniform
from manymaps.sampler.trees import Tree, peel

MAX_RANGE = 10**4  # of λ: beyond it, a walk can be trapped between strong edges for very long
MAX_WALK = 2**35
DEGREE_BITS = 32


class Walk(NamedTuple):
    """A region's adjacency lists. A slot is one end of an edge."""

    slots: Array  # by node: its first slot, then (in the high bits) how many it has
    other: Array  # by slot: the node across
    edge: Array
    share: Array  # by slot: of its node's λ, the share in this and its earlier slots
    exit: Array  # by node: the slot by which the walk last left it
    in_tree: Array


def empty_walk(graph: Graph) -> Walk:
    units, slots = len(graph.population), 2 * len(graph.tail)
    return Walk(
        slots=np.empty(units, np.uint64),
        other=np.empty(slots, np.uint32),
        edge=np.empty(slots, np.uint32),
        share=np.empty(slots, np.float64),
        exit=np.empty(units, np.uint32),
        in_tree=np.empty(units, np.bool_),
    )


@kernel
def lay_out(region: Region, walk: Walk, weighted: bool) -> None:
    nodes, edges, slots = u64(region.size[NODES]), u64(region.size[EDGES]), walk.slots
    for v in range(nodes):
        walk.exit[v] = 0
    for edge in range(edges):
        walk.exit[region.tail[edge]] += u32(1)
        walk.exit[region.head[edge]] += u32(1)
    first = u64(0)
    for v in range(nodes):
        degree, walk.exit[v] = u64(walk.exit[v]), first
        slots[v] = degree << u64(DEGREE_BITS) | first
        first += degree
    for edge in range(edges):
        a, b = region.tail[edge], region.head[edge]
        walk.other[walk.exit[a]], walk.edge[walk.exit[a]] = b, edge
        walk.other[walk.exit[b]], walk.edge[walk.exit[b]] = a, edge
        walk.exit[a] += u32(1)
        walk.exit[b] += u32(1)
    for v in range(nodes if weighted else u64(0)):
        total = 0.0
        for slot in range(u32(slots[v]), walk.exit[v]):
            total += region.weight[walk.edge[slot]]
            walk.share[slot] = total
        for slot in range(u32(slots[v]), walk.exit[v]):
            walk.share[slot] /= total


@kernel
def walk_tree(region: Region, walk: Walk, stream: int, weighted: bool, tree: Tree) -> int:
    """Draw the tree of a region that has been laid out; return how many steps the walks took."""
    nodes, slots, in_tree = u64(region.size[NODES]), walk.slots, walk.in_tree
    root = u64(0)
    for v in range(nodes):
        in_tree[v] = False
        # Any root gives the same law. One of high degree is found soonest.
        root = v if slots[v] > slots[root] else root
    in_tree[root] = True
    steps, found = u64(0), u64(0)
    for start in range(nodes):
        v = start
        while not in_tree[v]:
            bits, slot = draw(stream, steps), u64(u32(slots[v]))
            if weighted:
                while walk.share[slot] < uniform(bits):
                    slot += u64(1)
            else:
                slot += (bits >> u64(24)) * (slots[v] >> u64(DEGREE_BITS)) >> u64(40)
            walk.exit[v] = slot
            v, steps = u64(walk.other[slot]), steps + u64(1)
            if steps > MAX_WALK:
                raise RuntimeError("a random walk did not end; soften λ with `mute`")
        # Following only the last exit from each node erases the walk's loops.
        v = start
        while not in_tree[v]:
            in_tree[v] = True
            tree.edges[found] = walk.edge[walk.exit[v]]
            v, found = u64(walk.other[walk.exit[v]]), found + u64(1)
    peel(region, tree)
    return steps
