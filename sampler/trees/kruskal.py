"""Kruskal's random spanning tree: the maximum tree for random edge weights.

The loops have no data-dependent branches: they write a candidate, then advance a cursor by 0 or 1.
"""

import numpy as np

from manymaps.jit import Array, kernel, u64
from manymaps.sampler.core.merged_pair import EDGES, NODES, MergedPair
from manymaps.sampler.core.streams import draw
from manymaps.sampler.trees.tree import Tree, peel

# A key is a weight's exponent and top 29 bits, then the edge's number.
EDGE_BITS = 24
EDGE_MASK = (1 << EDGE_BITS) - 1
LANES = 8


@kernel
def draw_tree(merged: MergedPair, stream: int, tree: Tree, added: bool) -> None:
    """Draw the maximum spanning tree of a merged pair, for the weights of `edge_weight`.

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
    """An edge's random weight: uniform on (0, weight), or if `added`, on (weight, weight + 1)."""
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
    parts of the list at once.
    """
    for v in range(nodes):
        tree.best[v] = 0
    part = edges // u64(LANES)
    for i in range(part):
        for lane in range(LANES):
            _offer(tree, tail, head, i + u64(lane) * part, shuffle, in_order)
    for place in range(part * u64(LANES), edges):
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
