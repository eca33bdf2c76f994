"""Keeps each merged pair of districts until its union changes, so that it is seldom merged again.

ReCom often comes back to a pair that had no balanced cut, or that it has just redrawn. Reversible
ReCom seldom moves, so it draws the same pairs many times over.
"""

from typing import Any, NamedTuple

import numpy as np

from manymaps.jit import Array, i64, kernel, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import EDGES, MergedPair, empty_merged_pair, merge
from manymaps.sampler.core.partition import CHUNK, Partition
from manymaps.sampler.trees.wilson import Walk, empty_walk, lay_out

LONGEST_RING = 1_000_000
MOST_SLOTS = 16_381  # a prime
PAIR, VERSION, START = range(3)


class PairCache(NamedTuple):
    """Merged pairs, written one after another round a ring, and a table of where they are.

    A pair starts at the same place in each array, or at twice that in those by arrow. It may run on
    past the ring's end. It is whole until a ring's length has been written since its start.
    """

    ring: int  # its length
    written: Array  # one number: the length of all that was ever written
    version: Array  # by district: how often it has been redrawn
    entry: Array  # by slot: its PAIR, the sum of their VERSIONs, and `written` at its START
    size: Array  # by slot
    merged: MergedPair  # with the ring in its arrays that describe a graph
    walk: Walk  # likewise


def empty_pair_cache(graph: Graph, districts: int, room: int) -> PairCache:
    """A cache with `room` times the state's edges. All the pairs of a plan have about six times."""
    ring = min(room * len(graph.tail), LONGEST_RING)
    slots = min(districts**2, MOST_SLOTS)
    merged, walk = empty_merged_pair(graph), empty_walk(graph)
    if len(graph.weight):
        merged = _lengthened(merged, ring, "weight")
    return PairCache(
        ring,
        written=np.zeros(1, np.int64),
        version=np.zeros(districts, np.int64),
        entry=np.zeros((slots, 3), np.int64),
        size=np.empty((slots, 3), np.int64),
        merged=_lengthened(merged, ring, "unit", "population", "tail", "head"),
        walk=_lengthened(_lengthened(walk, ring, "first"), 2 * ring, "arrow", "share"),
    )


def _lengthened(space: Any, more: int, *names: str) -> Any:
    """The named tuple, with room for `more` entries in each of those arrays."""
    arrays = {name: getattr(space, name) for name in names}
    return space._replace(
        **{name: np.empty(len(array) + more, array.dtype) for name, array in arrays.items()}
    )


@kernel
def take_pair(
    graph: Graph, plan: Partition, a: int, b: int, cache: PairCache, walks: bool, weighted: bool
) -> tuple[MergedPair, Walk]:
    """The merged pair of districts a and b, and if it is for `walks`, its adjacency lists."""
    pair, slot = _slot(cache, a, b)
    entry, written = cache.entry[slot], cache.written[0]
    version = cache.version[a] + cache.version[b]
    is_kept = (
        (entry[PAIR] == pair) & (entry[VERSION] == version) & (written - entry[START] <= cache.ring)
    )
    start = u64(entry[START] if is_kept else written) % u64(cache.ring)
    merged, walk = _pair_at(graph, cache, slot, start)
    if not is_kept:
        merge(graph, plan, a, b, merged)
        if walks:
            lay_out(merged, walk, weighted)
        entry[PAIR], entry[VERSION], entry[START] = pair, version, written
        # A pair has at most one node more than it has edges, and `merge` writes a CHUNK past them.
        cache.written[0] = written + merged.size[EDGES] + 1 + CHUNK
    return merged, walk


@kernel
def note_redrawn(cache: PairCache, a: int, b: int) -> None:
    """Forget the pairs that hold a or b, but for their own, which was the last one taken."""
    cache.version[a] += 1
    cache.version[b] += 1
    cache.entry[_slot(cache, a, b)[1], VERSION] += 2


@kernel
def forget_pairs(cache: PairCache) -> None:
    """Forget every pair."""
    cache.written[0] += cache.ring


@kernel
def _slot(cache: PairCache, a: int, b: int) -> tuple[int, int]:
    """A pair's number, which is never 0, and its place in the table."""
    pair = u64(min(a, b)) * u64(len(cache.version)) + u64(max(a, b))
    return i64(pair), pair % u64(len(cache.entry))


@kernel
def _pair_at(graph: Graph, cache: PairCache, slot: int, start: int) -> tuple[MergedPair, Walk]:
    ring, lists, first_arrow = cache.merged, cache.walk, start + start
    merged = MergedPair(
        size=cache.size[slot],
        unit=ring.unit[start:],
        population=ring.population[start:],
        side=ring.side,
        was=ring.was,
        tail=ring.tail[start:],
        head=ring.head[start:],
        weight=ring.weight[start:] if len(graph.weight) else ring.weight,
        node=ring.node,
        runs=ring.runs,
    )
    arrow, share = lists.arrow[first_arrow:], lists.share[first_arrow:]
    first = lists.first[start:]
    return merged, Walk(first, first[1:], arrow, share, lists.ahead, lists.behind)
