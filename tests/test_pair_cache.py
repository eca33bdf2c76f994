"""The cache of merged pairs gives what merging afresh would, whatever it has kept or written over."""

import numpy as np
import pytest

from manymaps.sampler.core.graph import kernel_graph
from manymaps.sampler.core.merged_pair import EDGES, NODES, empty_merged_pair, merge, split
from manymaps.sampler.core.pairs import cut_edge_pair
from manymaps.sampler.core.partition import assign, partition
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.trees import pair_cache
from manymaps.sampler.trees.kruskal import draw_tree
from manymaps.sampler.trees.pair_cache import (
    empty_pair_cache,
    forget_pairs,
    note_redrawn,
    take_pair,
)
from manymaps.sampler.trees.tree import empty_tree, mark_sides
from manymaps.sampler.trees.wilson import empty_walk, lay_out

SIDE, DISTRICTS, TAKES = 24, 8, 600


def contents(merged, walk):
    nodes, edges = merged.size[NODES], merged.size[EDGES]
    by_node = merged.unit[:nodes], merged.population[:nodes], walk.first[: nodes + 1]
    by_edge = merged.tail[:edges], merged.head[:edges], merged.weight[:edges]
    by_arrow = walk.arrow[: 2 * edges], walk.share[: 2 * edges]
    return [each.tolist() for each in (merged.size, *by_node, *by_edge, *by_arrow)]


@pytest.mark.parametrize(("ring", "slots"), [(10**6, 10**3), (900, 10**3), (10**6, 5)])
def test_a_kept_pair_is_a_fresh_one(monkeypatch, ring, slots):
    monkeypatch.setattr(pair_cache, "LONGEST_RING", ring)
    monkeypatch.setattr(pair_cache, "MOST_SLOTS", slots)
    # A kernel cannot return part of an array to Python, so these two run uncompiled.
    monkeypatch.setattr(pair_cache, "_pair_at", pair_cache._pair_at.py_func)
    rng, units = np.random.default_rng(1), np.arange(SIDE**2)
    edges = [(u, u + 1) for u in units if (u + 1) % SIDE] + [(u, u + SIDE) for u in units[:-SIDE]]
    graph = kernel_graph(rng.integers(0, 100, SIDE**2), np.array(sorted(edges)))
    graph, strips = graph.weighted(rng.random(len(edges))), units * DISTRICTS // SIDE**2
    plan, cache = partition(strips, DISTRICTS), empty_pair_cache(graph, DISTRICTS, 8)
    fresh, fresh_walk, tree = empty_merged_pair(graph), empty_walk(graph), empty_tree(graph)
    kept = 0
    for key in map(stream_key, range(TAKES)):
        (a, b), written = cut_edge_pair(graph, plan, key), cache.written[0]
        merged, walk = take_pair.py_func(graph, plan, a, b, cache, True, True)
        kept += cache.written[0] == written
        merge(graph, plan, a, b, fresh)
        lay_out(fresh, fresh_walk, True)
        assert contents(merged, walk) == contents(fresh, fresh_walk)
        if rng.random() < 0.2:
            draw_tree(merged, key, tree, False)
            mark_sides(merged, tree, tree.order[merged.size[NODES] - 2])
            split(merged, plan, a, b)
            note_redrawn(cache, a, b)
        elif rng.random() < 0.03:
            assign(plan, strips)
            forget_pairs(cache)
    assert TAKES / 10 < kept < TAKES
