"""Nested regions, such as counties and the towns in them, and the plans that respect them.

A plan respects a hierarchy if, at each level, each district's part of a region is connected, and
the graph that joins each district to the regions that it meets has no cycle.
"""

from collections.abc import Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from manymaps.geography.graph import components
from manymaps.jit import Array, frozen
from manymaps.sampler.core.graph import Graph


class Hierarchy(NamedTuple):
    """The regions of all levels, numbered together. Level 0 is the coarsest."""

    region: Array  # [level, unit]
    level: Array  # by region
    units: Array  # by region: how many it has
    depth: Array  # by edge: how many regions hold both of its ends


class Breach(NamedTuple):
    """Where a plan does not respect a hierarchy."""

    level: int
    districts: list[int]
    units: list[int]  # one from each region; a single one is a region with a district in pieces


def nested_regions(graph: Graph, columns: Sequence[Array]) -> Hierarchy:
    """The hierarchy of some columns of labels, coarsest first, in which -1 is no label.

    A region is a connected set of units with the same label in a column and in all before it. A
    unit with no label is a region of its own.
    """
    units, edges = len(graph.population), np.column_stack([graph.tail, graph.head])
    inside, depth = np.ones(len(edges), bool), np.zeros(len(edges), np.int64)
    region = np.zeros((len(columns), units), np.int64)
    levels: list[int] = []
    for level, labels in enumerate(columns):
        inside &= (labels[graph.tail] == labels[graph.head]) & (labels[graph.tail] >= 0)
        depth += inside
        region[level] = len(levels) + components(units, edges[inside])
        levels += [level] * (region[level].max() + 1 - len(levels))
    return Hierarchy(
        region=frozen(region, np.uint32),
        level=frozen(levels, np.uint32),
        units=frozen(np.bincount(region.ravel()), np.uint32),
        depth=frozen(depth, np.uint8),
    )


def find_breach(graph: Graph, hierarchy: Hierarchy, assignment: Array) -> Breach | None:
    """The first place where a plan does not respect the hierarchy, if there is one."""
    edges = np.column_stack([graph.tail, graph.head])
    uncut = assignment[graph.tail] == assignment[graph.head]
    for level, region in enumerate(hierarchy.region):
        piece = components(len(region), edges[uncut & (hierarchy.depth > level)])
        firsts = np.unique(piece, return_index=True)[1]
        is_split = np.bincount(region[firsts])[region[firsts]] > 1
        meetings = nx.Graph()
        for unit in firsts[is_split].tolist():
            ends = ("district", int(assignment[unit])), ("region", int(region[unit]))
            if meetings.has_edge(*ends):
                return Breach(level, [int(assignment[unit])], [unit])
            meetings.add_edge(*ends, unit=unit)
        for cycle in nx.cycle_basis(meetings)[:1]:
            districts = sorted(number for kind, number in cycle if kind == "district")
            regions = sorted(number for kind, number in cycle if kind == "region")
            return Breach(level, districts, [int(np.argmax(region == each)) for each in regions])
    return None
