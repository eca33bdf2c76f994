"""Merged pairs of districts, kept laid out for Wilson's walks until one of the two changes.

Reversible ReCom seldom moves, so it draws the same pair many times over.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u64
from manymaps.sampler.graph import Graph
from manymaps.sampler.partition import Partition
from manymaps.sampler.region import Region, merge
from manymaps.sampler.wilson import Walk, lay_out

MOST_SLOTS, MOST_EDGES = 251, 4_000_000


class Shelf(NamedTuple):
    """A row for each slot."""

    pair: Array  # the lower district, or -1, and the higher
    size: Array
    unit: Array
    population: Array
    tail: Array
    head: Array
    first: Array
    arrow: Array


def empty_shelf(region: Region, walk: Walk) -> Shelf:
    slots = int(np.clip(MOST_EDGES // len(region.tail), 1, MOST_SLOTS))
    rows = region._asdict() | walk._asdict()
    kept = (np.empty((slots, len(rows[name])), rows[name].dtype) for name in Shelf._fields[1:])
    return Shelf(np.full((slots, 2), -1, np.int64), *kept)


@kernel
def take_pair(
    graph: Graph, plan: Partition, a: int, b: int, shelf: Shelf, spare: Region, scratch: Walk
) -> tuple[Region, Walk]:
    """The region and the walk of a and b. What is not kept is `spare`'s and `scratch`'s."""
    low, high = min(a, b), max(a, b)
    i = (u64(low) * u64(len(plan.first_run)) + u64(high)) % u64(len(shelf.pair))
    region = Region(
        size=shelf.size[i],
        unit=shelf.unit[i],
        population=shelf.population[i],
        side=spare.side,
        was=spare.was,
        tail=shelf.tail[i],
        head=shelf.head[i],
        weight=spare.weight,
        node=spare.node,
        runs=spare.runs,
    )
    walk = Walk(shelf.first[i], shelf.arrow[i], scratch.share, scratch.ahead, scratch.behind)
    if shelf.pair[i, 0] != low or shelf.pair[i, 1] != high:
        merge(graph, plan, a, b, region)
        lay_out(region, walk, False)
        shelf.pair[i, 0], shelf.pair[i, 1] = low, high
    return region, walk


@kernel
def drop_pairs(shelf: Shelf, a: int, b: int) -> None:
    """After a and b have been redrawn."""
    for i in range(len(shelf.pair)):
        for district in shelf.pair[i]:
            if district in (a, b):
                shelf.pair[i, 0] = -1
