"""Finds an order of the House districts in which counting their nested plans is cheap."""

import numpy as np

from manymaps.jit import Array, kernel
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.streams import below, draw, uniform

MOVES = 6_000_000  # of single units past their neighbour in the order, over all restarts
RESTARTS = 6


def sweep_order(graph: Graph) -> Array:
    """An order in which few units lie on the frontier between swept and unswept at any time.

    It anneals the sum over the cuts of 2^frontier, which is roughly the number of states to visit.
    """
    units, best = len(graph.population), (np.inf, np.zeros(0, np.uint32))
    for restart in range(RESTARTS):
        order = _greedy(graph, restart * units // RESTARTS)
        swept = np.zeros((units + 1, units), np.uint8)
        for cut, unit in enumerate(order):
            swept[cut + 1] = swept[cut]
            swept[cut + 1, graph.neighbours(unit)] += 1
        position = np.argsort(order).astype(np.uint32)
        width = np.array([np.count_nonzero(swept[cut, order[cut:]]) for cut in range(units + 1)])
        moves = min(MOVES // RESTARTS, 100 * units**2)
        _anneal(graph, order, position, swept, width, restart, moves)
        best = min(best, ((2.0 ** np.minimum(width, 1000)).sum(), order), key=lambda each: each[0])
    return best[1]


def _greedy(graph: Graph, start: int) -> Array:
    """Take next the frontier unit that adds the fewest to the frontier."""
    order, frontier, seen = [], [start], {start}
    while frontier:
        unit = min(frontier, key=lambda each: len(set(graph.neighbours(each)) - seen))
        frontier.remove(unit)
        order.append(unit)
        frontier += [other for other in graph.neighbours(unit) if other not in seen]
        seen.update(frontier)
    return np.array(order, np.uint32)


@kernel
def _anneal(
    graph: Graph, order: Array, position: Array, swept: Array, width: Array, stream: int, moves: int
) -> None:
    """swept[cut, unit] counts the unit's neighbours before a cut; width[cut] is its frontier."""
    for move in range(moves):
        cut = 1 + np.int64(below(draw(stream, 2 * move), len(order) - 1))
        u, v = order[cut - 1], order[cut]
        near_u = graph.neighbour[graph.first_neighbour[u] : graph.first_neighbour[u + 1]]
        near_v = graph.neighbour[graph.first_neighbour[v] : graph.first_neighbour[v + 1]]
        # The frontier if v is swept in place of u.
        new = width[cut - 1] - (swept[cut - 1, v] > 0)
        for other in near_v:
            new += (position[other] >= cut - 1) & (swept[cut - 1, other] == 0)
        heat = 0.5 * (1 - move / moves)
        rise = float(1 << min(new, 60)) / float(1 << min(width[cut], 60)) - 1
        if rise <= 0 or uniform(draw(stream, 2 * move + 1)) * rise < heat * heat:
            order[cut - 1], order[cut], width[cut] = v, u, new
            position[v], position[u] = cut - 1, cut
            for other in near_u:
                swept[cut, other] -= 1
            for other in near_v:
                swept[cut, other] += 1
