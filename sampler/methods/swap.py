"""Swap (Donnay): exchange the Senate districts of two House districts. Here a unit is the latter."""

from typing import Any, NamedTuple

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.budget import Budget, tick
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.frozen import Frozen, draw_around
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import NODES, MergedPair, empty_merged_pair, merge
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
from manymaps.sampler.nesting.groups import random_nesting

MAX_UNITS = 5000  # the tables here grow with its square
START_ATTEMPTS = 50


class Tables(NamedTuple):
    touching: Array  # [unit, district]: how many of the unit's neighbours are in the district
    seen: Array  # by unit; False between searches
    queue: Array


class Swap(NamedTuple):
    nest: int
    names: Any  # of the units, for messages

    def random_start(self, graph: Graph, districts: int, kept: Frozen | None, stream: Any) -> Array:
        def draw_part(part: Graph, units: Array, _: int, key: Any) -> Array:
            return random_nesting(part, self.nest, key, self.names[units])

        for attempt in range(START_ATTEMPTS):
            plan = draw_around(kept, graph, districts, stream_key(int(stream), attempt), draw_part)
            if self.can_move(graph, plan):
                return plan
        raise InputError(
            f"none of {START_ATTEMPTS} random nested plans has a valid swap, so Swap cannot move.",
            'Use method = "exact", which needs no moves.',
        )

    def can_move(self, graph: Graph, assignment: Array) -> bool:
        plan = partition(assignment, len(assignment) // self.nest)
        return _has_swap(graph, plan, _tables(plan), self.nest)

    def run(
        self,
        graph: Graph,
        plan: Partition,
        ruled: RuleState,
        stream: Any,
        budget: Budget,
        log: ChangeLog,
    ) -> None:
        _run(
            graph,
            self.nest,
            plan,
            empty_merged_pair(graph),
            _tables(plan),
            ruled,
            stream,
            budget,
            log,
        )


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
    draws = (
        1000 * units if ruled.rules.retry else 1
    )  # a draw within one district always ends a step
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
                merge(graph, plan, a, b, merged)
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
def _reach(graph: Graph, plan: Partition, tables: Tables, comer: int, leaver: int) -> int:
    """How many units `comer` connects, itself included, if it takes the place of `leaver`."""
    seen, queue, district = tables.seen, tables.queue, plan.district[leaver]
    queue[0], reached, turn = comer, u64(1), u64(0)
    seen[leaver] = True
    while turn < reached:
        unit, turn = queue[turn], turn + u64(1)
        for i in range(u64(graph.first_neighbour[unit]), u64(graph.first_neighbour[unit + u64(1)])):
            other = graph.neighbour[i]
            is_new = (plan.district[other] == district) & (not seen[other])
            queue[reached] = other
            seen[other] |= is_new
            reached += u64(is_new)
    seen[leaver] = False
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
