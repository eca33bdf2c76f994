"""Kruskal trees on 2,000 nodes, edge for edge against scipy's.

The laws of trees are tested on a dozen nodes, which is too few to reach the later rounds of
Borůvka's algorithm, its long chains of components, or the removal of leaves in waves.
"""

import networkx as nx
import numpy as np
import pytest
from oracles import splitmix64
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import Delaunay
from scipy.stats import rankdata

from manymaps.sampler.core.graph import Bounds, kernel_graph
from manymaps.sampler.core.merged_pair import empty_merged_pair, merge
from manymaps.sampler.core.partition import partition
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.trees.cuts import surcharged
from manymaps.sampler.trees.kruskal import draw_tree
from manymaps.sampler.trees.tree import balanced_cuts, empty_tree, mark_sides

UNITS, NODES = 2500, 2000


@pytest.fixture(scope="module")
def state():
    """A planar graph in three districts. The first two have NODES units, scattered in its order."""
    rng = np.random.default_rng(1)
    points = rng.random((UNITS, 2))
    sides = Delaunay(points).simplices[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)
    graph = kernel_graph(rng.integers(0, 100, UNITS), np.unique(np.sort(sides), axis=0))
    return graph, points, (rankdata(points[:, 0]).astype(int) - 1) // (NODES // 2)


def biased(kind, graph, points):
    """The kernel's graph, whether it has a surcharge, and each edge's cost for a uniform number."""
    if kind == "uniform":
        return graph, False, lambda edges, uniform: -uniform
    if kind == "weighted":
        weights = np.random.default_rng(2).lognormal(0, 3, len(graph.tail))
        return graph.weighted(weights), False, lambda edges, uniform: -uniform * weights[edges]
    if kind == "sloped":  # best edges lead up each of several strips, in chains of dozens
        strip, height = (10 * points[:, 0]).astype(int), 1000 * points[:, 1]
        lift = (height[graph.tail] + height[graph.head]) * (strip[graph.tail] == strip[graph.head])
        return graph._replace(weight=lift), True, lambda edges, uniform: -uniform - lift[edges]
    regions = {"county": (60 * points[:, 1]).astype(int), "city": (40 * points[:, 0]).astype(int)}
    amounts = {"county": 0.4, "city": 3.0}
    charge = sum(amounts[k] * (regions[k][graph.tail] != regions[k][graph.head]) for k in regions)
    charged = surcharged(graph, regions, amounts, weakest=False)[0]
    return charged, True, lambda edges, uniform: 1 - uniform + charge[edges]


def scipys_tree(graph, units, cost, key):
    """The minimum spanning tree of those units, whose nodes count from 0."""
    inside = np.flatnonzero(np.isin(graph.tail, units) & np.isin(graph.head, units))
    uniform = ((splitmix64(key, len(inside)) >> np.uint64(33)) + 0.5) / 2**31
    ends = np.searchsorted(units, [graph.tail[inside], graph.head[inside]])
    costs = csr_array((rankdata(cost(inside, uniform)), tuple(ends)), (NODES, NODES))
    return nx.from_scipy_sparse_array(minimum_spanning_tree(costs))


@pytest.mark.parametrize("kind", ["uniform", "weighted", "surcharged", "sloped"])
def test_a_tree_and_its_cuts_are_scipys(state, kind):
    graph, points, plan = state
    graph, added, cost = biased(kind, graph, points)
    graph.weight.setflags(write=False)  # or the kernels would be compiled again
    merged, tree, units = empty_merged_pair(graph), empty_tree(graph), np.flatnonzero(plan < 2)
    merge(graph, partition(plan, 3), 0, 1, merged)
    people, cuts_seen = graph.population[units], 0
    total = int(people.sum())
    # Each of these is lopsided, so that one bound limits a subtree and the other limits the rest.
    lopsided = [Bounds(total // 5, 3 * total // 5), Bounds(2 * total // 5, 4 * total // 5)]
    for key, bounds in zip(map(stream_key, range(8)), lopsided * 4, strict=True):
        draw_tree(merged, key, tree, added)
        expected, edges = scipys_tree(graph, units, cost, key), tree.edges[: NODES - 1]
        ours = zip(merged.tail[edges].tolist(), merged.head[edges].tolist(), strict=True)
        assert sorted(ours) == sorted(map(tuple, map(sorted, expected.edges)))

        order = tree.order[:NODES].tolist()
        assert sorted(order) == list(range(NODES))
        parent, place = dict(nx.bfs_predecessors(expected, order[-1])), np.argsort(order)
        assert {v: int(tree.links[v]) % 2**32 for v in order[:-1]} == parent
        assert all(place[v] < place[parent[v]] for v in parent)
        below = people.copy()
        for v in reversed(parent):
            below[parent[v]] += below[v]
        assert np.array_equal(tree.below[:NODES], below)

        parts = np.array([below, total - below])
        balanced = np.flatnonzero(((bounds.least <= parts) & (parts <= bounds.most)).all(axis=0))
        assert np.array_equal(tree.cuts[: balanced_cuts(merged, tree, bounds)], balanced)
        for cut in tree.cuts[: min(len(balanced), 1)]:
            mark_sides(merged, tree, cut)
            expected.remove_edge(cut, parent[cut])
            side = nx.node_connected_component(expected, int(cut))
            assert set(np.flatnonzero(merged.side[:NODES])) == side
        cuts_seen += len(balanced)
    assert cuts_seen
