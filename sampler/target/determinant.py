"""The logarithm of a district's number of spanning trees, each counted by the product of its λ.

By Kirchhoff's theorem it is a determinant. Here nodes are eliminated one by one: the count is the
product of their degrees as they go, and each leaves its neighbours joined. That never subtracts, so
it is accurate for any λ. In reverse breadth-first order, only a narrow band is ever held.
"""

import math
from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.partition import END, Partition
from manymaps.sampler.trees.cells import (
    Cells,
    empty_cells,
    gather,
    lay_out_cell,
    parts_of,
    wholes_of,
)
from manymaps.sampler.trees.nested_graph import NestedGraph

WIDEST_BAND = 4096


class Elimination(NamedTuple):
    """The scratch space for counting one district's trees."""

    cells: Cells
    first_run: Array  # of the district, and of an empty one to merge it with
    place: Array  # by cell: its place in the order
    order: Array
    reach: Array  # by place: the earliest place that it is or will be joined to
    band: Array  # a ring of rows: the λ between a place and each of those just before it


def empty_elimination(nested: NestedGraph, widest: int = WIDEST_BAND) -> Elimination:
    """Space for any district of the graph. Only as much of the band as is needed is touched."""
    count = len(nested.whole)
    return Elimination(
        empty_cells(nested),
        np.full(2, END, np.uint32),
        place=np.empty(count, np.uint32),
        order=np.empty(count + 1, np.uint32),
        reach=np.empty(count + 1, np.uint32),
        band=np.empty(2 * min(count, widest) ** 2),
    )


@kernel
def log_trees(nested: NestedGraph, plan: Partition, district: int, space: Elimination) -> float:
    """The logarithm of the count for a district, which must respect the hierarchy.

    It depends on the district's units alone, bit for bit.
    """
    space.first_run[0] = plan.first_run[district]
    alone = Partition(
        plan.district, space.first_run, plan.run_stop, plan.next_run, plan.is_redrawn, plan.redrawn
    )
    gather(nested, alone, u32(0), u32(1), space.cells)
    total = 0.0
    for cell in wholes_of(space.cells):
        lay_out_cell(nested, space.cells, cell)
        parts = parts_of(nested, space.cells, cell)
        total += _eliminate(nested, space, u64(len(parts)), _order(space, parts))
    return total


@kernel
def _order(space: Elimination, parts: Array) -> int:
    """Order a cell's parts breadth first, from a remote one; return the width of the band."""
    walk, place, order, seed = space.cells.walk, space.place, space.order, parts[0]
    for _ in range(2):  # the first search only finds the remote one
        for part in parts:
            place[part] = END
        order[0], place[seed], space.reach[0], stop = seed, 0, 0, u64(1)
        for at in range(u64(len(parts))):
            seed = order[at]
            for slot in range(walk.first[seed], walk.stop[seed]):
                other = u32(walk.arrow[slot])
                is_new = place[other] == END
                order[stop], space.reach[stop] = other, at
                place[other] = min(place[other], u32(stop))
                stop += u64(is_new)
    width = u64(1)
    for i in range(u64(len(parts))):
        width = max(width, i - u64(space.reach[i]))
    return width


@kernel
def _eliminate(nested: NestedGraph, space: Elimination, count: int, width: int) -> float:
    walk, band, rows = space.cells.walk, space.band, u64(1)
    while rows <= width:
        rows *= u64(2)
    if rows * width > len(band):
        raise RuntimeError("a district is too wide to count its trees; use gamma = 0")
    for i in range(rows * width):
        band[i] = 0
    total, product, ring = 0.0, 1.0, rows - u64(1)
    for step in range(count):
        i = count - u64(1) - step
        cell, row, span = space.order[i], (i & ring) * width, i - u64(space.reach[i])
        for slot in range(walk.first[cell], walk.stop[cell]):
            arrow = walk.arrow[slot]
            other = u64(space.place[u32(arrow)])
            weight = nested.graph.weight[arrow >> u64(32)]
            band[row + (i - u64(1) - other if other < i else u64(0))] += weight * (other < i)
        degree = 0.0
        for s in range(span):
            degree += band[row + s]
        for s in range(span):
            if band[row + s] != 0:
                share, band[row + s] = band[row + s] / degree, 0.0
                joined, rest = ((i - u64(1) - s) & ring) * width, row + s + u64(1)
                for t in range(span - s - u64(1)):
                    band[joined + t] += share * band[rest + t]
        product *= degree if span else 1.0  # the last part is the tree's root
        if not 1e-200 < product < 1e200:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)
