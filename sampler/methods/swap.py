"""Donnay's Swap chain: two House districts exchange the Senate districts that they belong to.

Here a unit is a House district, and a district is a Senate district.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.budget import Budget, tick
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.frozen import draw_around
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import NODES, MergedPair, empty_merged_pair, merge_units
from manymaps.sampler.core.pairs import any_pair
from manymaps.sampler.core.partition import Partition, partition
from manymaps.sampler.core.rules import (
    MOVED,
    NOT_CONNECTED,
    REJECTED,
    REPEATED,
    RuleState,
    is_frozen,
    propose,
    review,
)
from manymaps.sampler.core.streams import draw, stream_key
from manymaps.sampler.method import ChainState, Method
from manymaps.sampler.nesting.groups import random_nesting
from manymaps.sampler.settings import CHAIN_KEYS, EnsembleSettings

START_ATTEMPTS = 50


class Tables(NamedTuple):
    """What a step consults to see whether a swap keeps both districts connected."""

    touching: Array  # [unit, district]: how many of the unit's neighbours are in the district
    seen: Array  # by unit; False between searches
    queue: Array


class SwapSettings(EnsembleSettings):
    """The keys of `method = "swap"`."""

    TAKES = (*CHAIN_KEYS, "nest", "base", "invalid")
    NEEDS = ("nest",)


class Swap(Method[SwapSettings]):
    """A chain on Senate plans that are nested in a House map."""

    name = "swap"
    Settings = SwapSettings
    description = (
        "Swap. Each district is a connected group of smaller districts. A step draws two of those"
        " and exchanges the districts that they belong to, provided that both stay connected. Swap"
        " cannot always reach every such plan."
    )
    caveat = 'Swap may not reach every nested plan, however long it runs; method = "exact" does'
    can_search = True
    keeps_numbers = True

    def advance(self, state: ChainState, key: Any, budget: Budget) -> None:
        graph, nest, (plan, ruled, log, _) = self.problem.graph, self.problem.bounds.most, state
        _run(graph, nest, plan, empty_merged_pair(graph), _tables(plan), ruled, key, budget, log)

    def random_start(self, key: Any) -> Array:
        problem = self.problem

        def draw_part(part: Graph, units: Array, _: int, stream: Any) -> Array:
            return random_nesting(
                part, problem.bounds.most, stream, list(problem.house_names[units])
            )

        for attempt in range(START_ATTEMPTS):
            stream = stream_key(int(key), attempt)
            plan = draw_around(problem.frozen, problem.graph, problem.districts, stream, draw_part)
            if not self.start_fault(plan):
                return plan
        raise InputError(
            f"none of {START_ATTEMPTS} random nested plans has a valid swap, so Swap cannot move.",
            'Use method = "exact", which needs no moves.',
        )

    def start_fault(self, assignment: Array, labels: Sequence[str] = ()) -> list[str]:
        plan = partition(assignment, self.problem.districts)
        if _has_swap(self.problem.graph, plan, _tables(plan), self.problem.bounds.most):
            return []
        return [
            "it has no valid swap, so the chain could never leave it.",
            'Start from another plan, or use method = "exact".',
        ]


def _tables(plan: Partition) -> Tables:
    units = len(plan.district)
    touching = np.zeros((units, len(plan.first_run)), np.uint16)
    return Tables(touching, np.zeros(units, np.bool_), np.empty(units, np.uint32))


@kernel
def _run(
    graph: Graph,
    nest: int,
    plan: Partition,
    merged: MergedPair,
    tables: Tables,
    ruled: RuleState,
    stream: int,
    budget: Budget,
    log: ChangeLog,
) -> None:
    district, touching, units = plan.district, tables.touching, len(plan.district)
    # The bound is never met, since a draw within one district always ends a step.
    draws = 1000 * units if ruled.rules.retry else 1
    _count_touching(graph, plan, touching)
    while True:
        step_stream, outcome = draw(stream, budget.step), REPEATED
        for attempt in range(draws):
            bits = draw(step_stream, attempt)
            u, v = any_pair(bits, units)
            a, b = u32(district[u]), u32(district[v])
            if a == b:
                break
            # Most draws are far apart, and this turns them away without a search.
            is_near = (touching[u, b] > 0) & (touching[v, a] > 0)
            if not (is_near and _stays_connected(graph, plan, tables, nest, u, v)):
                ruled.rejections[NOT_CONNECTED] += 1
            elif not is_frozen(ruled, a, b):
                merge_units(plan, a, b, merged)
                for node in range(u64(merged.size[NODES])):
                    unit = merged.unit[node]
                    merged.side[node] = (district[unit] == b) != (unit in (u, v))
                outcome = propose(ruled, merged, plan, a, b, draw(bits, 0))
                if outcome != REJECTED:
                    break
        if outcome == MOVED:
            _move(graph, touching, u, a, b)
            _move(graph, touching, v, b, a)
        if review(ruled, plan, budget.step):
            _count_touching(graph, plan, touching)
        budget.effort -= 1 + attempt // 4 + nest
        if not tick(budget, plan, log, outcome == MOVED):
            return


@kernel
def _count_touching(graph: Graph, plan: Partition, touching: Array) -> None:
    for unit in range(len(touching)):
        for district in range(touching.shape[1]):
            touching[unit, district] = 0
    for edge in range(len(graph.tail)):
        touching[graph.tail[edge], plan.district[graph.head[edge]]] += 1
        touching[graph.head[edge], plan.district[graph.tail[edge]]] += 1


@kernel
def _move(graph: Graph, touching: Array, unit: int, old: int, new: int) -> None:
    for i in range(u64(graph.first_neighbour[unit]), u64(graph.first_neighbour[unit + u64(1)])):
        touching[graph.neighbour[i], old] -= 1
        touching[graph.neighbour[i], new] += 1


@kernel
def _stays_connected(
    graph: Graph, plan: Partition, tables: Tables, nest: int, u: int, v: int
) -> bool:
    return _reach(graph, plan, tables, u, v) == nest and _reach(graph, plan, tables, v, u) == nest


@kernel
def _reach(graph: Graph, plan: Partition, tables: Tables, joining: int, leaving: int) -> int:
    """How many units `joining` connects, itself included, if it takes the place of `leaving`."""
    seen, queue, district = tables.seen, tables.queue, plan.district[leaving]
    queue[0], reached, turn = joining, u64(1), u64(0)
    seen[leaving] = True
    while turn < reached:
        unit, turn = queue[turn], turn + u64(1)
        for i in range(u64(graph.first_neighbour[unit]), u64(graph.first_neighbour[unit + u64(1)])):
            other = graph.neighbour[i]
            is_new = (plan.district[other] == district) & (not seen[other])
            queue[reached] = other
            seen[other] |= is_new
            reached += u64(is_new)
    seen[leaving] = False
    for turn in range(reached):
        seen[queue[turn]] = False
    return reached


@kernel
def _has_swap(graph: Graph, plan: Partition, tables: Tables, nest: int) -> bool:
    for u in range(len(plan.district)):
        for v in range(u):
            apart = plan.district[u] != plan.district[v]
            if apart and _stays_connected(graph, plan, tables, nest, u32(u), u32(v)):
                return True
    return False
