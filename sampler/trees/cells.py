"""A merged pair of districts, grouped by a hierarchy so that a tree can be drawn level by level.

A cell is a node, or all the nodes in one region, or the whole pair. Its parts are the cells of the
next level down. Each edge joins two parts of the smallest cell that holds both of its ends, so one
set of adjacency lists serves the walks of every level.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, frozen, kernel, u32, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import EDGES, NODES, MergedPair, empty_merged_pair, merge
from manymaps.sampler.core.partition import END, Partition
from manymaps.sampler.trees.hierarchy import Hierarchy
from manymaps.sampler.trees.wilson import Walk, empty_walk, lay_out

BOTH_SIDES = 3


class Terrain(NamedTuple):
    """All that a tree's chance depends on: the state's graph, λ and the hierarchy."""

    graph: Graph  # with each edge's number as its weight, so that `merge` passes the numbers on
    weight: Array  # λ, by edge
    weighted: bool  # whether λ varies
    hierarchy: Hierarchy


class Cells(NamedTuple):
    """Cells are numbered with the nodes first, then the whole pair, then regions, coarsest first."""

    merged: MergedPair
    graph: MergedPair  # the same edges, between cells
    walk: Walk  # on `graph`
    of: Array  # [depth, node]: its cell. Depth 0 is the whole pair, and the last is the node
    whole: Array  # by cell: the cell of which it is a part
    region: Array  # by cell
    units: Array  # by cell: how many it has
    sides: Array  # by cell: a bit for each side on which it has a node
    first_part: Array  # by cell, and one more: its place in `parts`
    parts: Array
    cell: Array  # by region; END outside `gather`


def terrain_of(graph: Graph, hierarchy: Hierarchy) -> Terrain:
    """The terrain of a graph that has λ as its weights."""
    numbered = graph._replace(weight=frozen(np.arange(len(graph.tail)), np.float64))
    return Terrain(numbered, graph.weight, bool(np.ptp(graph.weight)), hierarchy)


def most_cells(terrain: Terrain) -> int:
    """How many entries an array by cell needs."""
    return len(terrain.graph.population) + len(terrain.hierarchy.units) + 2


def empty_cells(terrain: Terrain) -> Cells:
    """Space for the cells of any part of the graph."""
    levels, units = terrain.hierarchy.region.shape
    count = most_cells(terrain)
    merged = empty_merged_pair(terrain.graph)
    widened = terrain.graph._replace(population=np.empty(count, np.int64))
    graph = empty_merged_pair(widened)
    if not levels:
        graph = graph._replace(tail=merged.tail, head=merged.head)
    of = np.empty((levels + 2, units), np.uint32)
    of[-1] = np.arange(units)
    return Cells(
        merged=merged,
        graph=graph,
        walk=empty_walk(widened),
        of=of,
        whole=np.empty(count, np.uint32),
        region=np.empty(count, np.uint32),
        units=np.empty(count, np.uint32),
        sides=np.empty(count, np.uint8),
        first_part=np.empty(count, np.uint32),
        parts=np.empty(count, np.uint32),
        cell=np.full(len(terrain.hierarchy.units), END, np.uint32),
    )


@kernel
def state_edge(cells: Cells, edge: int) -> int:
    """The number in the state's graph of one of the pair's edges."""
    return u32(cells.merged.weight[edge])


@kernel
def gather(terrain: Terrain, plan: Partition, a: int, b: int, cells: Cells) -> None:
    """Merge districts a and b, group their nodes into cells, and list each cell's arrows."""
    merged, graph, levels = cells.merged, cells.graph, len(terrain.hierarchy.region)
    merge(terrain.graph, plan, a, b, merged)
    edges = u64(merged.size[EDGES])
    graph.size[NODES], graph.size[EDGES] = _group(terrain.hierarchy, cells), edges
    for edge in range(edges if levels else u64(0)):
        depth = u64(terrain.hierarchy.depth[state_edge(cells, edge)]) + u64(1)
        graph.tail[edge] = cells.of[depth, merged.tail[edge]]
        graph.head[edge] = cells.of[depth, merged.head[edge]]
    for edge in range(edges if terrain.weighted else u64(0)):
        graph.weight[edge] = terrain.weight[state_edge(cells, edge)]
    lay_out(graph, cells.walk, terrain.weighted)


@kernel
def _group(hierarchy: Hierarchy, cells: Cells) -> int:
    """Find each node's cells, and each cell's parts and people; return how many cells there are."""
    merged, people, first = cells.merged, cells.graph.population, cells.first_part
    nodes, levels = u64(merged.size[NODES]), len(hierarchy.region)
    for v in range(nodes):
        cells.of[0, v], people[v], cells.parts[v] = nodes, merged.population[v], v
    count = nodes + u64(1)
    first[nodes], first[count] = 0, nodes
    if not levels:
        return count
    for level in range(levels):
        for v in range(nodes):
            region = hierarchy.region[level, merged.unit[v]]
            if cells.cell[region] == END:
                cells.cell[region], cells.region[count] = count, region
                cells.whole[count], cells.units[count], people[count] = cells.of[level, v], 0, 0
                count += u64(1)
            cells.of[level + 1, v] = cells.whole[v] = cell = cells.cell[region]
            cells.units[cell] += u32(1)
            people[cell] += people[v]
    for cell in range(nodes, count + u64(1)):
        first[cell] = 0
    for cell in range(count):
        if cell != nodes:
            first[cells.whole[cell]] += u32(1)
    for cell in range(nodes, count):
        first[cell + u64(1)] += first[cell]
    for cell in range(count):
        if cell != nodes:
            first[cells.whole[cell]] -= u32(1)
            cells.parts[first[cells.whole[cell]]] = cell
    for cell in range(nodes + u64(1), count):
        cells.cell[cells.region[cell]] = END
    return count


@kernel
def best_root(cells: Cells) -> int:
    """The node with the most arrows. Any root gives trees the same law, and walks find this soonest."""
    first, best = cells.walk.first, u64(0)
    for v in range(u64(cells.merged.size[NODES])):
        best = max(best, u64(first[v + u64(1)] - first[v]) << u64(32) | v)
    return u32(best)


@kernel
def mark_districts(cells: Cells, plan: Partition, b: int, side: Array) -> None:
    """Put the nodes of district b on side 1, and the others on side 0."""
    for v in range(u64(cells.merged.size[NODES])):
        side[v] = plan.district[cells.merged.unit[v]] == b


@kernel
def shared_cells(cells: Cells, side: Array) -> int:
    """Mark the sides on which each region has nodes; return how many regions are on both."""
    nodes, count = u64(cells.merged.size[NODES]), u64(cells.graph.size[NODES])
    for cell in range(nodes, count):
        cells.sides[cell] = 0
    for v in range(nodes if len(cells.of) > 2 else u64(0)):
        cells.sides[cells.whole[v]] |= side[v] + 1
    shared = 0
    for i in range(count - nodes - u64(1)):
        cell = count - u64(1) - i
        cells.sides[cells.whole[cell]] |= cells.sides[cell]
        shared += cells.sides[cell] == BOTH_SIDES
    return shared


@kernel
def list_seam(cells: Cells, side: Array, seam: Array) -> int:
    """Fill `seam` with the edges between the two sides; return how many."""
    merged, count = cells.merged, u64(0)
    for edge in range(u64(merged.size[EDGES])):
        seam[count] = edge
        count += u64(side[merged.tail[edge]] != side[merged.head[edge]])
    return count


@kernel
def keep_only(cells: Cells, seam: Array, link: int) -> None:
    """Change the arrows so that a tree rooted at the link's tail has no other edge of the seam.

    Such a tree is the link and an independent tree on each side. An arrow across the seam now
    stays where it is, which loop erasure undoes, and every arrow of the link's head takes the link.
    """
    graph, walk = cells.graph, cells.walk
    for edge in seam:
        for cell in (graph.tail[edge], graph.head[edge]):
            for slot in range(walk.first[cell], walk.first[cell + u64(1)]):
                stays = walk.arrow[slot] >> u64(32) == edge
                walk.arrow[slot] = u64(cell) if stays else walk.arrow[slot]
    head = graph.head[link]
    for slot in range(walk.first[head], walk.first[head + u64(1)]):
        walk.arrow[slot] = u64(link) << u64(32) | graph.tail[link]
