"""The state's graph, grouped by a hierarchy so that a tree can be drawn level by level.

A cell is a unit, a region or the whole state. Its parts are the cells of the next level down. Each
edge joins two parts of the smallest cell that holds both of its ends, so one set of adjacency lists
serves the walks of every level.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, frozen
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.trees.hierarchy import Hierarchy


class NestedGraph(NamedTuple):
    """Cells are numbered with the units first, then the regions, and last the whole state.

    An arrow is an edge's number, and in its low half the cell or unit across that edge.
    """

    graph: Graph  # with λ as its weights
    weighted: bool  # whether λ varies
    hierarchy: Hierarchy
    of: Array  # [depth, unit]: its cell. Depth 0 is the whole state, and the last is the unit
    whole: Array  # by cell: the cell of which it is a part
    first_part: Array  # by cell: where its parts begin, in a list of all cells' parts
    first_arrow: Array  # by cell, and one more
    arrow: Array  # to the other parts of its whole
    unit_arrow: Array  # like the graph's `neighbour`, whatever the regions


def nested_graph(graph: Graph, hierarchy: Hierarchy) -> NestedGraph:
    """The cells of a graph that has λ as its weights."""
    units = len(graph.population)
    state = units + len(hierarchy.units)
    of = np.vstack([np.full(units, state), hierarchy.region + units, np.arange(units)])
    whole = np.full(state + 1, state)
    whole[of[1:]] = of[:-1]
    parts = np.bincount(whole[:-1], minlength=state + 1)
    depth = hierarchy.depth.astype(int) + 1
    first_arrow, arrow = _arrows(of[depth, graph.tail], of[depth, graph.head], state + 1)
    return NestedGraph(
        graph=graph,
        weighted=bool(np.ptp(graph.weight)),
        hierarchy=hierarchy,
        of=frozen(of, np.uint32),
        whole=frozen(whole, np.uint32),
        first_part=frozen(parts.cumsum() - parts, np.uint32),
        first_arrow=first_arrow,
        arrow=arrow,
        unit_arrow=_arrows(graph.tail, graph.head, units)[1],
    )


def _arrows(tail: Array, head: Array, nodes: int) -> tuple[Array, Array]:
    """Adjacency lists: each node's first slot, and the arrows."""
    start, end = np.r_[tail, head], np.r_[head, tail]
    order = np.lexsort([end, start])
    arrow = np.tile(np.arange(len(tail)), 2) << 32 | end
    first = np.searchsorted(start[order], np.arange(nodes + 1))
    return frozen(first, np.uint32), frozen(arrow[order], np.uint64)
