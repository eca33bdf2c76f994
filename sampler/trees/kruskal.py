"""Kruskal's random spanning tree: the maximum tree for random edge weights.

The loops have no data-dependent branches: they write a candidate, then advance a cursor by 0 or 1.
"""

import numpy as np

from manymaps.jit import Array, kernel, u64
from manymaps.sampler.core.merged_pair import EDGES, NODES, MergedPair
from manymaps.sampler.core.streams import draw
from manymaps.sampler.trees.tree import Tree, peel

# A key is a weight's exponent and top 29 bits, then the edge's number. With the exponent lowered it
# is also a positive float, and a float's maximum takes one instruction where an integer's takes three.
EDGE_BITS = 24
EDGE_MASK = (1 << EDGE_BITS) - 1
EXPONENT_SHIFT = 128 << 52  # so weights may be from 2⁻⁸⁹⁴ to 2¹²⁷
LANES = 4


@kernel
def draw_tree(merged: MergedPair, stream: int, tree: Tree, added: bool) -> None:
    """Draw the maximum spanning tree of a merged pair, for the weights of `edge_weight`.

    Distinct keys have one maximum tree, so Borůvka's rounds find Kruskal's tree without a sort. In
    a round, each component takes its best edge. The first round's components are called groups.
    """
    nodes, edges = u64(merged.size[NODES]), u64(merged.size[EDGES])
    # Edge numbers are XORed with random bits, so that either of two tied edges is as likely to win.
    shuffle = draw(stream, edges) & u64(EDGE_MASK)
    _draw_keys(merged.weight, edges, stream, added, shuffle, tree.key)
    tail, head, label = merged.tail, merged.head, tree.group
    _find_best(tree, tail, head, nodes, edges)
    components = groups = _hook(merged, tree, nodes, shuffle, label)
    for group in range(groups):
        tree.component[group] = group
    while components > 1:  # each round at least halves them
        edges = _contract(tree, tail, head, edges, label)
        tail, head, label = tree.tail, tree.head, tree.label
        _find_best(tree, tail, head, components, edges)
        components = _hook(merged, tree, components, shuffle, label)
        for group in range(groups):
            tree.component[group] = label[tree.component[group]]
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
        bits = np.float64(edge_weight(weight[edge], edge, stream, added)).view(np.uint64)
        bits = (bits - u64(EXPONENT_SHIFT)) << u64(1)
        key[edge] = np.uint64((bits & ~u64(EDGE_MASK)) | (edge ^ shuffle)).view(np.float64)


@kernel
def _find_best(tree: Tree, tail: Array, head: Array, components: int, edges: int) -> None:
    """Give each component the greatest key among its edges.

    Consecutive edges share ends, and would wait on each other's stores. So it works on several
    parts of the list at once. The last ones may overlap, which does no harm.
    """
    best = tree.best
    for v in range(components):
        best[v] = 0
    part = (edges + u64(LANES - 1)) // u64(LANES)
    for i in range(part):
        for lane in range(LANES):
            edge = min(u64(lane) * part, edges - part) + i
            key, a, b = tree.key[edge], tail[edge], head[edge]
            best[a], best[b] = _greater(key, best[a]), _greater(key, best[b])


@kernel
def _greater(a: float, b: float) -> float:
    return a if a > b else b  # `max` would also look for NaN


@kernel
def _hook(merged: MergedPair, tree: Tree, components: int, shuffle: int, label: Array) -> int:
    """Add each component's best edge to the tree; `label` it with its new one, and count those."""
    nodes, hook = u64(merged.size[NODES]), tree.hook
    found, roots = nodes - components, u64(0)
    for v in range(components):
        key = np.float64(tree.best[v]).view(np.uint64)
        edge = (key & u64(EDGE_MASK)) ^ shuffle
        a, b = merged.tail[edge], merged.head[edge]
        if components < nodes:
            a, b = tree.component[tree.group[a]], tree.component[tree.group[b]]
        other = u64(a ^ b) ^ v
        # Each new component has one edge that both ends chose; its lower end is the root. At any
        # other edge, the far end has a greater key.
        is_root = u64(np.float64(tree.best[other]).view(np.uint64) < key + u64(v < other))
        hook[v] = v if is_root else other
        label[v] = roots  # final for a root; the others copy theirs below
        tree.edges[found + v - roots] = edge
        roots += is_root
    for v in range(components):
        hook[v] = hook[hook[v]]
    for v in range(components):
        root = hook[hook[hook[v]]]
        while hook[root] != root:  # rarely entered, after those jumps
            hook[root] = hook[hook[root]]
            root = hook[root]
        label[v] = label[root]
    return roots


@kernel
def _contract(tree: Tree, tail: Array, head: Array, edges: int, label: Array) -> int:
    """Keep the edges between the new components, with those as their ends; return how many."""
    kept = u64(0)
    for edge in range(edges):
        key, a, b = tree.key[edge], label[tail[edge]], label[head[edge]]
        tree.key[kept], tree.tail[kept], tree.head[kept] = key, a, b
        kept += u64(a != b)
    return kept
