"""A spanning tree of a merged pair of districts: rooting it, and finding its balanced cuts.

A balanced cut is an edge whose removal leaves two parts that could each be a district. The loops
have no data-dependent branches: they write a candidate, then advance a cursor by 0 or 1.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.graph import Bounds, Graph
from manymaps.sampler.core.merged_pair import NODES, POPULATION, MergedPair

# A node's links are its degree, then the sum of its neighbours. A leaf's sum is its parent.
ONE_LINK = 1 << 44
WAVE = 12  # the fewest leaves that are worth removing together


class Tree(NamedTuple):
    """A spanning tree, and the scratch space for drawing one."""

    edges: Array  # the merged pair's edges that make the tree
    order: Array  # nodes, each before its parent
    links: Array  # by node; after `peel`, the low 32 bits are its parent
    below: Array  # by node: the population of its subtree
    cuts: Array  # nodes whose edge to their parent is balanced
    parents: Array  # scratch for `peel`
    # Scratch for Borůvka's rounds, by edge and then by component.
    key: Array
    tail: Array
    head: Array
    best: Array
    hook: Array
    label: Array  # its number in the next round
    group: Array  # by node: its component after the first round
    component: Array  # by group


def empty_tree(graph: Graph) -> Tree:
    """Space for a tree on any part of the graph."""
    units, edges = len(graph.population) + 1, len(graph.tail) + 1
    return Tree(
        edges=np.empty(units, np.uint32),
        order=np.empty(units, np.uint32),
        links=np.empty(units, np.uint64),
        below=np.empty(units, np.int64),
        cuts=np.empty(units, np.uint32),
        parents=np.empty(units, np.uint64),
        key=np.empty(edges, np.float64),
        tail=np.empty(edges, np.uint32),
        head=np.empty(edges, np.uint32),
        best=np.empty(units, np.float64),
        hook=np.empty(units, np.uint32),
        label=np.empty(units, np.uint32),
        group=np.empty(units, np.uint32),
        component=np.empty(units, np.uint32),
    )


@kernel
def peel(merged: MergedPair, tree: Tree) -> None:
    """Root the tree and sum its subtrees by removing leaves, which needs no adjacency lists."""
    nodes = u64(merged.size[NODES])
    links, order, below = tree.links, tree.order, tree.below
    for v in range(nodes):
        links[v] = 0
        below[v] = merged.population[v]
    for i in range(nodes - u64(1)):
        a, b = merged.tail[tree.edges[i]], merged.head[tree.edges[i]]
        links[a] += u64(ONE_LINK) + b
        links[b] += u64(ONE_LINK) + a
    leaves = u64(0)
    for v in range(nodes):
        order[leaves] = v
        leaves += u64(links[v] < u64(2 * ONE_LINK))
    # Queueing a parent holds up the next leaf, so while there are many, queue theirs afterwards.
    removed, parents = u64(0), tree.parents
    while leaves - removed > u64(WAVE):
        wave = leaves
        for i in range(removed, wave):
            parents[i] = _remove_leaf(tree, order[i])
        for i in range(removed, wave):
            order[leaves] = parents[i]
            leaves += u64(parents[i] < u64(2 * ONE_LINK))
        removed = wave
    for i in range(removed, nodes - u64(1)):
        parent = _remove_leaf(tree, order[i])
        order[leaves] = parent
        leaves += u64(parent < u64(2 * ONE_LINK))


@kernel
def _remove_leaf(tree: Tree, leaf: int) -> int:
    """Return its parent, in the low 32 bits, under the links that the parent has left."""
    parent = u32(tree.links[leaf])
    rest = tree.links[parent] - u64(ONE_LINK) - leaf
    tree.links[parent] = rest
    tree.below[parent] += tree.below[leaf]
    return (rest & ~u64(0xFFFFFFFF)) | parent


@kernel
def balanced_cuts(merged: MergedPair, tree: Tree, bounds: Bounds) -> int:
    """Fill `tree.cuts` with the nodes whose edge leaves two districts; return how many."""
    total = merged.size[POPULATION]
    least, most = max(bounds.least, total - bounds.most), min(bounds.most, total - bounds.least)
    nodes, any_cut, cuts = u64(merged.size[NODES]), False, u64(0)
    for v in range(nodes):  # it vectorises, and most trees have no cut
        any_cut |= u64(tree.below[v] - least) <= u64(most - least)
    for v in range(nodes if any_cut else u64(0)):
        # The root holds everyone, which is too many. Few nodes pass, so a branch is cheap here.
        if u64(tree.below[v] - least) <= u64(most - least):
            tree.cuts[cuts] = v
            cuts += u64(1)
    return cuts


@kernel
def mark_sides(merged: MergedPair, tree: Tree, cut: int) -> None:
    """Put the subtree of `cut` on side 1 and the rest on side 0."""
    last = u64(merged.size[NODES]) - u64(1)
    side = merged.side
    side[tree.order[last]] = 0
    for i in range(last):
        v = tree.order[last - u64(1) - i]
        side[v] = side[u32(tree.links[v])] | (v == cut)
