"""Caches each merged pair of districts, with its adjacency lists, until one of the two changes.

Reversible ReCom seldom moves, so it draws the same pair many times over.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import MergedPair, merge
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.trees.wilson import Walk, lay_out

MOST_SLOTS, MOST_EDGES = 251, 4_000_000


class PairCache(NamedTuple):
    """The merged pairs that are kept, as a row of each array for each."""

    pair: Array  # the lower district, or -1, and the higher
    size: Array
    unit: Array
    population: Array
    tail: Array
    head: Array
    first: Array
    arrow: Array


def empty_pair_cache(merged: MergedPair, walk: Walk) -> PairCache:
    """A cache with as many slots as a fixed amount of memory allows."""
    slots = int(np.clip(MOST_EDGES // len(merged.tail), 1, MOST_SLOTS))
    rows = merged._asdict() | walk._asdict()
    kept = (np.empty((slots, len(rows[name])), rows[name].dtype) for name in PairCache._fields[1:])
    return PairCache(np.full((slots, 2), -1, np.int64), *kept)


@kernel
def take_pair(
    graph: Graph,
    plan: Partition,
    a: int,
    b: int,
    cache: PairCache,
    spare: MergedPair,
    scratch: Walk,
) -> tuple[MergedPair, Walk]:
    """Return the merged pair of districts a and b and its walk, from the cache if they are there.

    The arrays that the cache does not keep are borrowed from `spare` and `scratch`.
    """
    low, high = min(a, b), max(a, b)
    i = (u64(low) * u64(len(plan.first_run)) + u64(high)) % u64(len(cache.pair))
    merged = MergedPair(
        size=cache.size[i],
        unit=cache.unit[i],
        population=cache.population[i],
        side=spare.side,
        was=spare.was,
        tail=cache.tail[i],
        head=cache.head[i],
        weight=spare.weight,
        node=spare.node,
        runs=spare.runs,
    )
    walk = Walk(cache.first[i], cache.arrow[i], scratch.share, scratch.ahead, scratch.behind)
    if cache.pair[i, 0] != low or cache.pair[i, 1] != high:
        merge(graph, plan, a, b, merged)
        lay_out(merged, walk, False)
        cache.pair[i, 0], cache.pair[i, 1] = low, high
    return merged, walk


@kernel
def drop_pairs(cache: PairCache, a: int, b: int) -> None:
    """Forget the pairs that hold a or b, after those have been redrawn."""
    for i in range(len(cache.pair)):
        for district in cache.pair[i]:
            if district in (a, b):
                cache.pair[i, 0] = -1
