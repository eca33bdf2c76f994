"""Random spanning trees of a merged, and the ways to cut them.

The loops have no data-dependent branches: they write a candidate, then advance a cursor by 0 or 1.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.graph import Bounds, Graph
from manymaps.sampler.core.merged_pair import EDGES, NODES, POPULATION, MergedPair
from manymaps.sampler.core.streams import draw

# A key is a weight's exponent and top 29 bits, then the edge's number.
EDGE_BITS = 24
EDGE_MASK = (1 << EDGE_BITS) - 1
# A node's links are its degree, then the sum of its neighbours. A leaf's sum is its parent.
ONE_LINK = 1 << 44
LANES = 8
WAVE = 12  # leaves; with fewer, removing them together gains nothing


class Tree(NamedTuple):
    edges: Array  # the merged's edges that make the tree
    order: Array  # nodes, each before its parent
    links: Array  # by node; after `peel`, the low 32 bits are its parent
    below: Array  # by node: the population of its subtree
    cuts: Array  # nodes whose edge to their parent is balanced
    # Scratch for Borůvka's rounds, by edge and then by component.
    key: Array
    tail: Array
    head: Array
    best: Array
    hook: Array
    number: Array  # of a root, among the roots
    label: Array


def empty_tree(graph: Graph) -> Tree:
    units, edges = len(graph.population) + 1, len(graph.tail) + 1
    return Tree(
        edges=np.empty(units, np.uint32),
        order=np.empty(units, np.uint32),
        links=np.empty(units, np.uint64),
        below=np.empty(units, np.int64),
        cuts=np.empty(units, np.uint32),
        key=np.empty(edges, np.uint64),
        tail=np.empty(edges, np.uint32),
        head=np.empty(edges, np.uint32),
        best=np.empty(units, np.uint64),
        hook=np.empty(units, np.uint32),
        number=np.empty(units, np.uint32),
        label=np.empty(units, np.uint32),
    )


@kernel
def draw_tree(merged: MergedPair, stream: int, tree: Tree, added: bool) -> None:
    """The maximum spanning tree of a connected merged, for the weights of `edge_weight`.

    Distinct keys have one maximum tree, so Borůvka's rounds find Kruskal's tree without a sort.
    """
    nodes, edges = u64(merged.size[NODES]), u64(merged.size[EDGES])
    # Edge numbers are XORed with random bits, so that either of two tied edges is as likely to win.
    shuffle = draw(stream, edges) & u64(EDGE_MASK)
    _draw_keys(merged.weight, edges, stream, added, shuffle, tree.key)
    # The first round has half of all the work. Its edges are still in order, which lets it skip
    # a lookup and relabel with vector instructions.
    _find_best(tree, merged.tail, merged.head, nodes, edges, shuffle, in_order=True)
    components, found = _hook(tree, merged.tail, merged.head, nodes, shuffle, u64(0))
    for edge in range(edges):
        tree.tail[edge], tree.head[edge] = (
            tree.label[merged.tail[edge]],
            tree.label[merged.head[edge]],
        )
    kept = u64(0)
    for edge in range(edges):
        tree.key[kept] = tree.key[edge]
        kept += u64(tree.tail[edge] != tree.head[edge])
    while components > 1:  # each round at least halves them
        _find_best(tree, tree.tail, tree.head, components, kept, shuffle, in_order=False)
        components, found = _hook(tree, tree.tail, tree.head, components, shuffle, found)
        if components > 1:
            kept = _contract(tree, kept, shuffle)
    peel(merged, tree)


@kernel
def edge_weight(weight: float, edge: int, stream: int, added: bool) -> float:
    """Uniform on (0, weight), or if `added`, on (weight, weight + 1)."""
    uniform = (np.float64(np.int32(draw(stream, edge) >> u64(33))) + 0.5) * 2.0**-31
    return weight + uniform if added else weight * uniform


@kernel
def _draw_keys(
    weight: Array, edges: int, stream: int, added: bool, shuffle: int, key: Array
) -> None:
    for edge in range(edges):
        bits = np.float64(edge_weight(weight[edge], edge, stream, added)).view(np.uint64) << u64(1)
        key[edge] = (bits & ~u64(EDGE_MASK)) | (edge ^ shuffle)


@kernel
def _find_best(
    tree: Tree, tail: Array, head: Array, nodes: int, edges: int, shuffle: int, in_order: bool
) -> None:
    """Give each component the greatest key among its edges.

    Consecutive edges share ends, and would wait on each other's stores. So it works on several
    segments_of of the list at once.
    """
    for v in range(nodes):
        tree.best[v] = 0
    stretch = edges // u64(LANES)
    for i in range(stretch):
        for lane in range(LANES):
            _offer(tree, tail, head, i + u64(lane) * stretch, shuffle, in_order)
    for place in range(stretch * u64(LANES), edges):
        _offer(tree, tail, head, place, shuffle, in_order)


@kernel
def _offer(tree: Tree, tail: Array, head: Array, place: int, shuffle: int, in_order: bool) -> None:
    key, best = tree.key[place], tree.best
    edge = place if in_order else (key & u64(EDGE_MASK)) ^ shuffle
    a, b = tail[edge], head[edge]
    best[a], best[b] = max(best[a], key), max(best[b], key)


@kernel
def _hook(
    tree: Tree, tail: Array, head: Array, nodes: int, shuffle: int, found: int
) -> tuple[int, int]:
    """Add each component's best edge to the tree, and label it with the one that it joins."""
    best, hook = tree.best, tree.hook
    roots = u64(0)
    for v in range(nodes):
        edge = (best[v] & u64(EDGE_MASK)) ^ shuffle
        other = u64(tail[edge] ^ head[edge]) ^ v
        # Each new component has one edge that both ends chose; its lower end is the root.
        is_root = u64((best[other] == best[v]) & (v < other))
        hook[v] = other ^ ((other ^ v) * is_root)
        tree.number[v] = roots
        roots += is_root
        tree.edges[found] = edge
        found += u64(1) - is_root
    for v in range(nodes):
        hook[v] = hook[hook[v]]
    for v in range(nodes):
        root = hook[hook[hook[v]]]
        while hook[root] != root:  # rarely entered, after those jumps
            hook[root] = hook[hook[root]]
            root = hook[root]
        tree.label[v] = tree.number[root]
    return roots, found


@kernel
def _contract(tree: Tree, edges: int, shuffle: int) -> int:
    """Keep the edges between the new components; return how many."""
    label = tree.label
    kept = u64(0)
    for i in range(edges):
        key = tree.key[i]
        edge = (key & u64(EDGE_MASK)) ^ shuffle
        a, b = label[tree.tail[edge]], label[tree.head[edge]]
        tree.tail[edge], tree.head[edge] = a, b
        tree.key[kept] = key
        kept += u64(a != b)
    return kept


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
    removed, parents = u64(0), tree.best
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
