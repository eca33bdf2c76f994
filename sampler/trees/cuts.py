"""Chooses which of a spanning tree's balanced edges ReCom cuts."""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, frozen, kernel, u32, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import EDGES, MergedPair
from manymaps.sampler.core.streams import below, draw
from manymaps.sampler.trees.kruskal import edge_weight
from manymaps.sampler.trees.tree import Tree


class CutRule(NamedTuple):
    """How ReCom chooses among a tree's balanced edges."""

    weakest: bool = False  # the edge that Kruskal's rule liked least; or else a uniform one
    preference: Array = frozen([], np.int64)  # by edge, with a surcharge: the highest goes first


@kernel
def choose_cut(
    graph: Graph,
    merged: MergedPair,
    tree: Tree,
    cuts: int,
    rule: CutRule,
    tree_stream: int,
    bits: int,
) -> int:
    """Choose one of the tree's `cuts` balanced edges, as the node below it."""
    surcharged = len(rule.preference) > 0
    if not rule.weakest and not surcharged:
        return tree.cuts[below(bits, cuts)]
    best, chosen = (-1, 0.0), u32(0)
    for v in tree.cuts[:cuts]:
        a, b = min(v, u32(tree.links[v])), max(v, u32(tree.links[v]))
        preference = 0
        if surcharged:
            edge = _find(graph.tail, graph.head, len(graph.tail), merged.unit[a], merged.unit[b])
            preference = rule.preference[edge]
        if rule.weakest:
            edge = _find(merged.tail, merged.head, merged.size[EDGES], a, b)
            rank = -edge_weight(merged.weight[edge], edge, tree_stream, surcharged)
        else:
            rank = float(draw(bits, v))
        if (preference, rank) > best:
            best, chosen = (preference, rank), v
    return chosen


@kernel
def _find(tail: Array, head: Array, edges: int, a: int, b: int) -> int:
    """The number of edge (a, b) in a sorted list."""
    low, high = u64(0), u64(edges)
    while low < high:
        middle = (low + high) >> u64(1)
        if (tail[middle], head[middle]) < (a, b):
            low = middle + u64(1)
        else:
            high = middle
    return low


def surcharged(
    graph: Graph, regions: dict[str, Array], surcharge: dict[str, float], weakest: bool
) -> tuple[Graph, CutRule]:
    """The graph with a surcharge as its edge weights, and the rule that prefers to cut such edges.

    The minimum tree on U + surcharge is the maximum tree on U − surcharge. A gap of more than 1
    between two surcharges acts as a gap of 1, and closing it keeps the weights' random bits.
    """
    labels = np.column_stack([regions[name] for name in surcharge])
    crossings, amounts = labels[graph.tail] != labels[graph.head], np.array([*surcharge.values()])
    # As in GerryChain, a unit in no region is a region of its own.
    charged = crossings | (labels[graph.tail] < 0)
    levels, level = np.unique(-(charged @ amounts), return_inverse=True)
    weights = np.r_[0, np.minimum(np.diff(levels), 1).cumsum()][level]
    # frcw prefers to cut the edge of greatest surcharge. GerryChain prefers one that crosses the most
    # kinds of region, then the greatest surcharge, then the kind of region that is named first.
    ranks = [np.round(crossings @ amounts, 12)]
    if weakest:
        ranks = [crossings.sum(axis=1), *ranks, *crossings.T]
    preference = np.unique(np.column_stack(ranks), axis=0, return_inverse=True)[1].ravel()
    rule = CutRule(weakest, frozen(preference, np.int64))
    return graph._replace(weight=frozen(weights, np.float64)), rule
