"""The cells of a nested graph, cut down to a pair of districts.

Units, cells and edges keep the numbers that they have in the state. A cell's adjacency lists are
made only when a tree first needs them, so most regions cost no work on their edges.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, kernel_part, u32, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import (
    NODES,
    POPULATION,
    MergedPair,
    empty_merged_pair,
    merge_units,
)
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.trees.nested_graph import NestedGraph
from manymaps.sampler.trees.wilson import Walk, empty_walk, share_out

# A cell's side has a bit for each of the two districts in which it has a unit.
OUTSIDE, FIRST, SECOND, BOTH = range(4)
# The entries of `Cells.size`: how much is in use of `wholes`, of the walk's arrows, and of `edges`.
WHOLES, SLOTS, EDGES = range(3)


class Cells(NamedTuple):
    """A pair of districts' share of each cell."""

    merged: MergedPair  # without its edges
    size: Array
    was: Array  # by unit: its side when the pair was gathered
    wholes: Array  # the regions that the pair meets, finest first, and then the whole state
    people: Array  # by cell
    units: Array  # by cell: how many it has
    part_count: Array  # by cell
    parts: Array
    is_laid_out: Array  # by cell: whether `walk` has the arrows between its parts
    hub: Array  # by cell that is laid out: the part that its walks first make for
    walk: Walk
    edges: Array  # those of the cells that are laid out


def empty_cells(nested: NestedGraph) -> Cells:
    """Space for the cells of any part of the graph."""
    graph, count = nested.graph, len(nested.whole)
    padding = 0, count - len(graph.population)
    people = np.pad(graph.population, padding)
    walk = empty_walk(graph._replace(population=people))
    arrows = np.empty(len(walk.arrow) + 1, np.uint64)  # with a spare slot to write in
    return Cells(
        merged=empty_merged_pair(graph),
        size=np.zeros(3, np.uint64),
        was=np.full(len(graph.population), OUTSIDE, np.uint8),
        wholes=np.empty(count, np.uint32),
        people=people,
        units=np.pad(np.ones(len(graph.population), np.uint32), padding),
        part_count=np.zeros(count, np.uint32),
        parts=np.empty(count, np.uint32),
        is_laid_out=np.zeros(count, np.bool_),
        hub=np.empty(count, np.uint32),
        walk=walk._replace(stop=np.empty(count, np.uint32), arrow=arrows),
        edges=np.empty(len(graph.tail) + 1, np.uint32),
    )


@kernel_part
def units_of(cells: Cells) -> Array:
    """The pair's units, in order."""
    return cells.merged.unit[: cells.merged.size[NODES]]


@kernel_part
def wholes_of(cells: Cells) -> Array:
    """The pair's cells that have parts, each before the cell that holds it."""
    return cells.wholes[: cells.size[WHOLES]]


@kernel_part
def parts_of(nested: NestedGraph, cells: Cells, cell: int) -> Array:
    """The parts of a cell that the pair meets."""
    first = u64(nested.first_part[cell])
    return cells.parts[first : first + cells.part_count[cell]]


@kernel
def gather(nested: NestedGraph, plan: Partition, a: int, b: int, cells: Cells) -> None:
    """Merge districts a and b, as the first side and the second, and find each cell's share."""
    for unit in units_of(cells):
        cells.was[unit] = OUTSIDE
    for cell in wholes_of(cells):
        cells.people[cell] = cells.units[cell] = cells.part_count[cell] = 0
        cells.is_laid_out[cell] = False
    merge_units(plan, a, b, cells.merged)
    count, done, state = u64(0), u64(0), u32(len(nested.whole) - 1)
    for unit in units_of(cells):
        cells.was[unit] = SECOND if plan.district[unit] == b else FIRST
        count = _add_part(nested, cells, unit, count)
    while cells.wholes[done] != state:
        count, done = _add_part(nested, cells, cells.wholes[done], count), done + u64(1)
    cells.size[WHOLES], cells.merged.size[POPULATION] = count, cells.people[state]
    cells.size[SLOTS] = cells.size[EDGES] = 0


@kernel
def _add_part(nested: NestedGraph, cells: Cells, part: int, wholes: int) -> int:
    """Count a cell in the one that holds it; return how many of those are now listed."""
    whole = cells.wholes[wholes] = nested.whole[part]
    earlier = cells.part_count[whole]
    cells.parts[nested.first_part[whole] + earlier] = part
    cells.part_count[whole] = earlier + u32(1)
    cells.people[whole] += cells.people[part]
    cells.units[whole] += cells.units[part]
    return wholes + u64(earlier == 0)


@kernel
def lay_out_cell(nested: NestedGraph, cells: Cells, cell: int) -> None:
    """List the arrows between a cell's parts, unless that has been done."""
    if cells.is_laid_out[cell]:
        return
    graph, walk, was, first = nested.graph, cells.walk, cells.was, nested.first_arrow
    slots, edges, busiest = cells.size[SLOTS], cells.size[EDGES], u64(0)
    for part in parts_of(nested, cells, cell):
        walk.first[part] = slots
        for slot in range(u64(first[part]), u64(first[part + u64(1)])):
            arrow = nested.arrow[slot]
            edge, other = arrow >> u64(32), u32(arrow)
            if part < len(was):
                is_inside = was[other] != OUTSIDE
            else:
                is_inside = (was[graph.tail[edge]] != OUTSIDE) & (was[graph.head[edge]] != OUTSIDE)
            # Write every arrow and keep those inside: a branch here would be unpredictable.
            walk.arrow[slots], cells.edges[edges] = arrow, edge
            slots, edges = slots + u64(is_inside), edges + u64(is_inside & (part < other))
        walk.stop[part] = slots
        busiest = max(busiest, (slots - walk.first[part]) << u64(32) | part)
        if nested.weighted:
            share_out(walk, part, graph.weight)
    cells.hub[cell] = u32(busiest)  # any gives the same law, and this one is found soonest
    cells.size[SLOTS], cells.size[EDGES], cells.is_laid_out[cell] = slots, edges, True


@kernel
def list_cut(graph: Graph, side: Array, edges: Array, cut: Array) -> int:
    """Fill `cut` with those of some edges of the pair that join the two sides; return how many."""
    count = u64(0)
    for edge in edges:
        cut[count] = edge
        count += u64(side[graph.tail[edge]] != side[graph.head[edge]])
    return count


@kernel
def list_seam(graph: Graph, cells: Cells, side: Array, seam: Array) -> int:
    """Fill `seam` with all the edges between the two sides; return how many.

    The cells that have units on both sides must be laid out.
    """
    return list_cut(graph, side, cells.edges[: cells.size[EDGES]], seam)


@kernel
def keep_only(nested: NestedGraph, cells: Cells, seam: Array, link: int) -> None:
    """Change the arrows so that a tree rooted at the link's tail has no other edge of the seam.

    Such a tree is the link and an independent tree on each side. An arrow across the seam now
    stays where it is, which loop erasure undoes, and every arrow of the link's head takes the link.
    """
    walk = cells.walk
    for edge in seam:
        for cell in _ends(nested, edge):
            for slot in range(u64(walk.first[cell]), u64(walk.stop[cell])):
                stays = walk.arrow[slot] >> u64(32) == edge
                walk.arrow[slot] = u64(cell) if stays else walk.arrow[slot]
    tail, head = _ends(nested, link)
    cells.hub[nested.whole[tail]] = tail
    for slot in range(walk.first[head], walk.stop[head]):
        walk.arrow[slot] = u64(link) << u64(32) | tail


@kernel
def _ends(nested: NestedGraph, edge: int) -> tuple[int, int]:
    """The two parts of one cell that an edge joins."""
    depth = u64(nested.hierarchy.depth[edge]) + u64(1)
    return nested.of[depth, nested.graph.tail[edge]], nested.of[depth, nested.graph.head[edge]]


@kernel
def mark_regions(nested: NestedGraph, cells: Cells, side: Array) -> int:
    """Give each region the sides of its units; return how many regions are on both."""
    shared = 0
    for region in wholes_of(cells)[:-1]:
        sides = OUTSIDE
        for part in parts_of(nested, cells, region):
            sides |= side[part]
        side[region] = sides
        shared += sides == BOTH
    return shared
