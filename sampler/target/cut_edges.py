"""Drawing a cut edge in proportion to its chance, from a Fenwick tree of the cut edges' chances.

Entry i holds the total over the edges from i − lowbit(i) to i − 1, and entry 0 that over all. They
are integers, so the table depends on the plan alone.
"""

import numpy as np

from manymaps.jit import Array, kernel, u32
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.streams import uniform

TOTAL = 0


def cut_edge_table(graph: Graph, chance: Array, assignment: Array) -> Array:
    """The table for a plan."""
    before = np.r_[0, np.cumsum(chance * (assignment[graph.tail] != assignment[graph.head]))]
    entry = np.arange(len(before))
    table = before - before[entry & (entry - 1)]
    table[TOTAL] = before[-1]
    return table


@kernel
def add_chance(table: Array, edge: int, chance: int) -> None:
    """Count an edge that has become cut, or with a negative chance, one that no longer is."""
    table[TOTAL] += chance
    entry = np.int64(edge) + 1
    while entry < len(table):
        table[entry] += chance
        entry += entry & -entry


@kernel
def draw_cut_edge(table: Array, bits: int) -> int:
    """A cut edge, with a probability in proportion to its chance."""
    rest, edge, stride = min(int(uniform(bits) * table[TOTAL]), table[TOTAL] - 1), 0, 1
    while 2 * stride < len(table):
        stride *= 2
    while stride:
        if edge + stride < len(table) and table[edge + stride] <= rest:
            edge += stride
            rest -= table[edge]
        stride //= 2
    return u32(edge)
