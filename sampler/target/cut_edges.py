"""Drawing a cut edge in proportion to its chance, from a tree of the cut edges' total chances.

Node i of the tree has the children WIDTH · i + 1 to WIDTH · (i + 1), and holds their total. The last
level has a leaf for each edge. Chances are integers, so the table depends on the plan alone.
"""

import numpy as np

from manymaps.jit import Array, i64, kernel, u32, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.streams import uniform

TOTAL = 0
WIDTH = 8


def cut_edge_table(graph: Graph, chance: Array, assignment: Array) -> Array:
    """The table for a plan."""
    leaves = WIDTH
    while leaves < len(chance):
        leaves *= WIDTH
    is_cut = assignment[graph.tail] != assignment[graph.head]
    levels = [np.pad(chance * is_cut, (0, leaves - len(chance)))]
    while len(levels[-1]) > 1:
        levels.append(levels[-1].reshape(-1, WIDTH).sum(axis=1))
    return np.concatenate(levels[::-1])


@kernel
def _first_leaf(table: Array) -> int:
    return u64(len(table) - 1) // u64(WIDTH)


@kernel
def add_chance(table: Array, edge: int, chance: int) -> None:
    """Count an edge that has become cut, or with a negative chance, one that no longer is."""
    node = _first_leaf(table) + u64(edge)
    while node:
        table[node] += chance
        node = (node - u64(1)) // u64(WIDTH)
    table[TOTAL] += chance


@kernel
def draw_cut_edge(table: Array, bits: int) -> int:
    """A cut edge, with a probability in proportion to its chance."""
    rest, node = min(i64(uniform(bits) * table[TOTAL]), table[TOTAL] - 1), u64(0)
    while node < _first_leaf(table):
        first, total, passed = u64(WIDTH) * node + u64(1), 0, 0
        node = first
        for child in range(WIDTH - 1):  # with no branch, which would be unpredictable
            total += table[first + u64(child)]
            node += u64(total <= rest)
            passed = total if total <= rest else passed
        rest -= passed
    return u32(node - _first_leaf(table))
