"""Chooses the two districts that a step redraws."""

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import NODES, MergedPair
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.core.streams import below, draw


@kernel
def cut_edge_pair(graph: Graph, plan: Partition, stream: int) -> tuple[int, int]:
    """The districts at the ends of a uniform cut edge.

    Rejection needs no list of cut edges, whose order would depend on the chain's history.
    """
    edges = len(graph.tail)
    for attempt in range(1000 * edges):  # all miss with a chance below e⁻¹⁰⁰⁰
        edge = below(draw(stream, attempt), edges)
        a, b = plan.district[graph.tail[edge]], plan.district[graph.head[edge]]
        if a != b:
            break
    return u32(a), u32(b)


def empty_contacts(districts: int) -> Array:
    """A table for whether each two districts touch."""
    return np.zeros((districts, districts), np.bool_)


@kernel
def find_contacts(graph: Graph, plan: Partition, contacts: Array) -> None:
    """Fill the table of which districts touch, from the whole plan."""
    for a in range(len(contacts)):
        for b in range(len(contacts)):
            contacts[a, b] = False
    for edge in range(len(graph.tail) if len(contacts) else 0):
        a, b = plan.district[graph.tail[edge]], plan.district[graph.head[edge]]
        contacts[a, b] = contacts[b, a] = a != b


@kernel
def update_contacts(
    graph: Graph, plan: Partition, merged: MergedPair, a: int, b: int, contacts: Array
) -> None:
    """Bring the table of contacts up to date, after a and b have been redrawn in `merged`."""
    for other in range(len(contacts)):
        contacts[a, other] = contacts[b, other] = False
    for unit in merged.unit[: merged.size[NODES]]:
        own = plan.district[unit]
        for i in range(u64(graph.first_neighbour[unit]), u64(graph.first_neighbour[unit + u64(1)])):
            contacts[own, plan.district[graph.neighbour[i]]] = True
    contacts[a, a] = contacts[b, b] = False
    for other in range(len(contacts)):
        contacts[other, a], contacts[other, b] = contacts[a, other], contacts[b, other]


@kernel
def any_pair(bits: int, count: int) -> tuple[int, int]:
    """Two numbers below `count`, with replacement: the first two digits of `bits` in that base."""
    return u32(below(bits, count)), u32(below(bits * u64(count), count))


@kernel
def district_pair(contacts: Array, stream: int) -> tuple[int, int]:
    """A uniform pair of adjacent districts."""
    for attempt in range(1000 * len(contacts)):
        a, b = any_pair(draw(stream, attempt), len(contacts))
        if contacts[a, b]:
            break
    return a, b
