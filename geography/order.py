"""Orders the units so that a district is a short list of runs of consecutive units.

A run ends wherever two consecutive units lie in different districts. So the order is a path that
steps between neighbours where it can, by the edges that are least often cut. It is built greedily,
from the graph alone and in integers, so that every machine and projection finds the same one.
"""

import numpy as np
from scipy import sparse

from manymaps.jit import Array, kernel

NONE = -1


def locality_order(units: int, edges: Array) -> Array:
    """Order a connected graph's units along a path that keeps neighbours close together."""
    a, b = edges.T.astype(np.int64)
    adjacency = sparse.csr_array(
        (np.ones(2 * len(a), np.int64), (np.r_[a, b], np.r_[b, a])), shape=(units, units)
    )
    start, neighbour = adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64)
    degree = np.diff(start)
    links = np.full((units, 2), NONE)
    far_end = np.arange(units)

    # Units with few neighbours, most of them in common, tend to stay together.
    common = adjacency[a].multiply(adjacency[b]).sum(axis=1)
    cost = 720 * (degree[a] - 1) * (degree[b] - 1) // ((degree[a] + degree[b]) * (1 + common))
    paths = units - _join(a, b, np.argsort(cost, kind="stable"), links, far_end)

    # Join the nearest loose ends. Two paths always have ends with adjoining cells, so each round
    # joins some.
    nearest, distance, queue = np.empty((3, units), np.int64)
    while paths > 1:
        _nearest_ends(start, neighbour, links, nearest, distance, queue)
        by_distance = np.argsort(distance[a] + distance[b], kind="stable")
        paths -= _join(nearest[a], nearest[b], by_distance, links, far_end)
    _walk(links, np.flatnonzero(links[:, 1] == NONE)[0], queue)
    return queue


@kernel
def _join(a: Array, b: Array, turns: Array, links: Array, far_end: Array) -> int:
    """Link each pair in turn if they are ends of different paths; return how many were linked."""
    joined = 0
    for pair in turns:
        u, v = a[pair], b[pair]
        if u == v or links[u, 1] != NONE or links[v, 1] != NONE or far_end[u] == v:
            continue
        links[u, int(links[u, 0] != NONE)] = v
        links[v, int(links[v, 0] != NONE)] = u
        x, y = far_end[u], far_end[v]
        far_end[x], far_end[y] = y, x
        joined += 1
    return joined


@kernel
def _nearest_ends(
    start: Array, neighbour: Array, links: Array, nearest: Array, distance: Array, queue: Array
) -> None:
    """Give each unit its nearest path end, by a breadth-first search from all ends at once."""
    queued = 0
    for unit in range(len(nearest)):
        nearest[unit] = NONE
        if links[unit, 1] == NONE:
            nearest[unit], distance[unit], queue[queued] = unit, 0, unit
            queued += 1
    for turn in range(len(nearest)):
        unit = queue[turn]
        for other in neighbour[start[unit] : start[unit + 1]]:
            if nearest[other] == NONE:
                nearest[other], distance[other] = nearest[unit], distance[unit] + 1
                queue[queued] = other
                queued += 1


@kernel
def _walk(links: Array, unit: int, order: Array) -> None:
    """Fill `order` with the units along the finished path, from its end at `unit`."""
    previous = NONE
    for position in range(len(order)):
        order[position] = unit
        # The sum of the two links, less the one behind, is the one ahead.
        previous, unit = unit, links[unit, 0] + links[unit, 1] - previous
