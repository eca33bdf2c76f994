"""Merges two districts into a small graph of their own, and splits that graph back into two."""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.partition import (
    CHUNK,
    END,
    Partition,
    list_range,
    mark_redrawn,
    prepend_run,
)


class MergedPair(NamedTuple):
    """The union of two districts, as a graph. Its nodes count from 0, in the order of their units."""

    size: Array  # nodes, edges, population
    unit: Array  # by node
    population: Array  # by node
    side: Array  # by node: 0 or 1, the split to apply
    was: Array  # by node: its side before `split`
    tail: Array  # by edge
    head: Array
    weight: Array
    node: Array  # by unit; END outside `merge`
    runs: Array  # scratch


NODES, EDGES, POPULATION = range(3)


def empty_merged_pair(graph: Graph) -> MergedPair:
    """Space for the union of any two districts of the graph."""
    units, edges = len(graph.population), len(graph.tail) + 1
    return MergedPair(
        size=np.zeros(3, np.int64),
        unit=np.empty(units + CHUNK, np.uint32),
        population=np.empty(units, np.int64),
        side=np.empty(units, np.uint8),
        was=np.empty(units, np.uint8),
        tail=np.empty(edges, np.uint32),
        head=np.empty(edges, np.uint32),
        weight=np.ones(edges),
        node=np.full(units, END, np.uint32),
        runs=np.empty(2 * units + 2, np.uint32),
    )


@kernel
def merge(graph: Graph, plan: Partition, a: int, b: int, merged: MergedPair) -> None:
    """Fill `merged` with districts a and b, at a cost that does not depend on the state's size.

    If the graph is `without_weights`, those of `merged` stay 1.
    """
    runs, node = merged.runs, merged.node
    bounds = merge_units(plan, a, b, merged)
    nodes, total = u64(merged.size[NODES]), 0
    for v in range(nodes):
        unit = merged.unit[v]
        node[unit] = v
        merged.population[v] = population = graph.population[unit]
        total += population
    edges = u64(0)
    for run in range(u64(0), bounds, u64(2)):
        first, stop = graph.first_edge[runs[run]], graph.first_edge[runs[run + u64(1)]]
        shift = runs[run] - node[runs[run]]
        for edge in range(u64(first), u64(stop)):
            # Write every edge and keep those inside: a branch here would be unpredictable.
            head = node[graph.head[edge]]
            merged.tail[edges] = graph.tail[edge] - shift
            merged.head[edges] = head
            if len(graph.weight):
                merged.weight[edges] = graph.weight[edge]
            edges += u64(head < nodes)
    for v in range(nodes):
        node[merged.unit[v]] = END
    merged.size[EDGES], merged.size[POPULATION] = edges, total


@kernel
def merge_units(plan: Partition, a: int, b: int, merged: MergedPair) -> int:
    """List only the units of a and b, which is all that `split` needs; return `_merge_runs`' count."""
    runs, nodes = merged.runs, u64(0)
    bounds = _merge_runs(plan, a, b, runs)
    for run in range(u64(0), bounds, u64(2)):
        nodes = list_range(runs[run], runs[run + u64(1)], merged.unit, nodes)
    merged.size[NODES] = nodes
    return bounds


@kernel
def _merge_runs(plan: Partition, a: int, b: int, runs: Array) -> int:
    """Write the start and stop of each maximal run of the union; return how many numbers."""
    x, y = plan.first_run[a], plan.first_run[b]
    bounds, stop = u64(0), u32(END)
    while min(x, y) != END:
        start, y = min(x, y), max(x, y)
        x = plan.next_run[start]
        runs[bounds] = start
        bounds += u64(2) * u64(start != stop)
        stop = plan.run_stop[start]
        runs[bounds - u64(1)] = stop
    return bounds


@kernel
def split(merged: MergedPair, plan: Partition, a: int, b: int) -> bool:
    """Make side 0 district a and side 1 district b; return whether any unit moved."""
    unit, side, starts = merged.unit, merged.side, merged.runs
    nodes = u64(merged.size[NODES])
    runs, moved, previous = u64(0), u64(0), u64(END) << u64(1)
    for v in range(nodes):
        own, is_b = u64(unit[v]), u64(side[v] != 0)
        old, new = plan.district[own], u64(b) if is_b else u64(a)
        merged.was[v], plan.district[own] = old == b, new
        moved |= old ^ new
        run = (own - v) << u64(1) | is_b  # the same for all the nodes of a run, and only for them
        starts[runs] = v
        runs += u64(run != previous)
        previous = run
    if not moved:
        return False
    plan.first_run[a] = plan.first_run[b] = END
    stop = nodes
    for run in range(runs):
        v = u64(starts[runs - u64(1) - run])
        prepend_run(plan, u32(b if side[v] else a), unit[v], u32(unit[v] + stop - v))
        stop = v
    mark_redrawn(plan, a)
    mark_redrawn(plan, b)
    return True


@kernel
def undo_split(merged: MergedPair, plan: Partition, a: int, b: int) -> None:
    """Give districts a and b back the shapes that they had before the last `split`."""
    for v in range(u64(merged.size[NODES])):
        merged.side[v] = merged.was[v]
    split(merged, plan, a, b)


@kernel
def keep_first_number(merged: MergedPair, plan: Partition, a: int, b: int) -> tuple[int, int]:
    """Order a and b so that the first unit stays put: a repeated split is then a repeated plan."""
    return (b, a) if (plan.district[merged.unit[0]] == a) == (merged.side[0] == 1) else (a, b)
