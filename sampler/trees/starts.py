"""Random start plans: divide the state by spanning trees, then even out the populations.

At tight tolerances, drawing balanced districts one by one often leaves a remainder that cannot be
divided. So districts may begin out of balance here, and are then repaired.
"""

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.frozen import Frozen, draw_around
from manymaps.sampler.core.graph import Bounds, Graph
from manymaps.sampler.core.merged_pair import (
    NODES,
    POPULATION,
    MergedPair,
    empty_merged_pair,
    merge,
    split,
)
from manymaps.sampler.core.pairs import cut_edge_pair
from manymaps.sampler.core.partition import Partition, partition
from manymaps.sampler.core.streams import below, draw, stream_key, uniform
from manymaps.sampler.trees.kruskal import draw_tree
from manymaps.sampler.trees.tree import Tree, empty_tree, mark_sides

ATTEMPTS = 8
TREES_PER_DIVISION = 6
# The limit on one attempt's repairs, in nodes visited. That is under a second on precincts.
LEAST_EFFORT, EFFORT_PER_UNIT = 20_000_000, 400


def random_plan_around(
    frozen: Frozen | None, graph: Graph, districts: int, bounds: Bounds, stream: np.uint64
) -> Array:
    """A contiguous plan within tolerance that keeps the frozen districts, if there are any."""

    def draw_part(part: Graph, _: Array, count: int, key: np.uint64) -> Array:
        return random_plan(part, count, bounds, key)

    return draw_around(frozen, graph, districts, stream, draw_part)


def random_plan(graph: Graph, districts: int, bounds: Bounds, stream: np.uint64) -> Array:
    """A contiguous plan within tolerance, with districts from 0. It does not depend on λ."""
    units = len(graph.population)
    graph = graph.weighted(np.ones(len(graph.tail)))
    merged, tree = empty_merged_pair(graph), empty_tree(graph)
    ideal, closest = graph.population.sum() / districts, np.inf
    for attempt in range(ATTEMPTS):
        plan = partition(np.zeros(units, np.uint16), districts)
        quota = np.r_[districts, np.zeros(districts - 1, np.int64)]
        key = stream_key(int(stream), "divide", attempt)
        _divide(graph, plan, merged, tree, key, quota, np.empty(units, np.int64))
        population = np.bincount(plan.district, graph.population).astype(np.int64)
        key = stream_key(int(stream), "balance", attempt)
        effort = max(LEAST_EFFORT, EFFORT_PER_UNIT * units)
        worst = _balance(graph, plan, merged, tree, key, bounds, population, effort)
        if worst < 0:
            return plan.district
        closest = min(closest, worst / ideal)
    raise InputError(
        f"no random plan of {districts} districts met the tolerance in {ATTEMPTS} attempts.",
        f"The closest had a district {closest:.3%} from the ideal population.",
        "Raise the tolerance, use smaller units, or name a plan as `start`.",
    )


@kernel
def _divide(
    graph: Graph,
    plan: Partition,
    merged: MergedPair,
    tree: Tree,
    stream: int,
    quota: Array,
    size: Array,
) -> None:
    """Split areas until each is one district. Area d is to become districts d to d + quota[d]."""
    trees = 0
    for area in range(len(quota)):
        while quota[area] > 1:
            merge(graph, plan, u32(area), u32(area + 1), merged)  # the next number is still unused
            least, share = np.inf, 0
            for _ in range(TREES_PER_DIVISION):
                trees += 1
                draw_tree(merged, draw(stream, trees), tree, False)
                error, cut, districts = _best_division(merged, tree, quota[area], size)
                if error < least:
                    least, share = error, districts
                    mark_sides(merged, tree, cut)
            quota[area] -= share
            quota[area + quota[area]] = share
            split(merged, plan, u32(area), u32(area + quota[area]))


@kernel
def _best_division(
    merged: MergedPair, tree: Tree, quota: int, size: Array
) -> tuple[float, int, int]:
    """The cut nearest to a whole number of districts: its error per district, and that number."""
    nodes = merged.size[NODES]
    each = max(merged.size[POPULATION], 1) / quota
    for v in range(nodes):
        size[v] = 1
    least, cut, share = np.inf, u32(0), 0
    for v in tree.order[: nodes - 1]:
        size[u32(tree.links[v])] += size[v]
        # Each side needs a unit for each of its districts.
        fewest, most = max(1, quota - (nodes - size[v])), min(quota - 1, size[v])
        districts = min(max(int(tree.below[v] / each + 0.5), fewest), most)
        error = abs(tree.below[v] - districts * each) / min(districts, quota - districts)
        if error < least:
            least, cut, share = error, v, districts
    return least, cut, share


@kernel
def _balance(
    graph: Graph,
    plan: Partition,
    merged: MergedPair,
    tree: Tree,
    stream: int,
    bounds: Bounds,
    population: Array,
    effort: int,
) -> float:
    """Redraw pairs near districts that are out of bounds, favouring even splits.

    Returns -1 once all are in bounds, or else the least worst deviation that it saw.
    """
    ideal, closest = (bounds.least + bounds.most) / 2, np.inf
    margin = max((bounds.most - bounds.least) / 2, 1.0)
    for attempt in range(effort):
        key = draw(stream, attempt)
        a, worst = _stray_district(population, bounds, below(draw(key, 0), len(population)))
        if worst < 0:
            return -1.0
        closest = min(closest, worst)
        if effort <= 0:
            break
        # Surplus people may have to travel, so sometimes move on to the neighbour's neighbour.
        b = _neighbour(graph, plan, a, draw(key, 1))
        for hop in range(2, 10, 2):
            if draw(key, hop) & u64(1):
                break
            a, b = b, _neighbour(graph, plan, b, draw(key, hop + 1))
        merge(graph, plan, a, b, merged)
        draw_tree(merged, draw(key, 10), tree, False)
        effort -= merged.size[NODES] + len(population) + 20
        half = merged.size[POPULATION] / 2
        cut = tree.order[0]
        for v in tree.order[: merged.size[NODES] - 1]:
            if abs(tree.below[v] - half) < abs(tree.below[cut] - half):
                cut = v
        # Take a worse split now and then, more readily far from balance, to leave a dead end.
        allowed = abs(population[a] - half) + 0.002 * (
            margin + abs(population[a] - ideal)
        ) / uniform(draw(key, 11))
        if abs(tree.below[cut] - half) <= allowed:
            mark_sides(merged, tree, cut)
            split(merged, plan, a, b)
            population[b] = tree.below[cut]
            population[a] = merged.size[POPULATION] - population[b]
    return closest


@kernel
def _stray_district(population: Array, bounds: Bounds, first: int) -> tuple[int, float]:
    """A district out of bounds, looking from `first` on, and the worst deviation (-1 if none)."""
    stray, worst, ideal = u32(0), -1.0, (bounds.least + bounds.most) / 2
    for i in range(len(population)):
        district = u32((first + u64(i)) % u64(len(population)))
        if not bounds.least <= population[district] <= bounds.most:
            stray, worst = district, max(worst, abs(population[district] - ideal))
    return stray, worst


@kernel
def _neighbour(graph: Graph, plan: Partition, district: int, stream: int) -> int:
    for attempt in range(1000 * len(graph.tail)):
        a, b = cut_edge_pair(graph, plan, draw(stream, attempt))
        if a == district or b == district:
            break
    return u32(a ^ b ^ district)
