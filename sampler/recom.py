"""ReCom: merge two neighbouring districts, draw a tree on them, and cut it into two again."""

from typing import Any, NamedTuple

from manymaps.errors import InputError
from manymaps.jit import Array, i64, kernel, u64
from manymaps.sampler.clock import Clock, tick
from manymaps.sampler.cuts import CutRule, choose_cut
from manymaps.sampler.frozen import Frozen
from manymaps.sampler.graph import Bounds, Graph
from manymaps.sampler.pairs import (
    cut_edge_pair,
    district_pair,
    empty_contacts,
    find_contacts,
    update_contacts,
)
from manymaps.sampler.partition import Partition
from manymaps.sampler.region import NODES, Region, empty_region, keep_first_number, merge
from manymaps.sampler.rules import MOVED, NO_CUT, REJECTED, Judge, is_frozen, propose, review
from manymaps.sampler.spells import Log
from manymaps.sampler.starts import random_plan_around
from manymaps.sampler.streams import draw
from manymaps.sampler.trees import Tree, balanced_cuts, draw_tree, empty_tree, mark_sides
from manymaps.sampler.wilson import Walk, empty_walk, lay_out, walk_tree

# A step gives up once it has tried both this many pairs and this many trees.
PAIRS_PER_STEP = 100
TREES_PER_STEP = 200_000


class Room(NamedTuple):
    """All that a step writes to, so that it allocates nothing."""

    region: Region
    tree: Tree
    walk: Walk
    contacts: Array  # empty where pairs are drawn by cut edge


def empty_room(graph: Graph, districts: int) -> Room:
    return Room(
        empty_region(graph), empty_tree(graph), empty_walk(graph), empty_contacts(districts)
    )


class ReCom(NamedTuple):
    bounds: Bounds
    trees_per_pair: int = 2000
    by_district_pair: bool = False
    wilson: bool = False
    weighted: bool = False  # whether λ varies
    cut: CutRule = CutRule()

    def random_start(self, graph: Graph, districts: int, kept: Frozen | None, stream: Any) -> Array:
        return random_plan_around(kept, graph, districts, self.bounds, stream)

    def run(
        self, graph: Graph, plan: Partition, judge: Judge, stream: Any, clock: Clock, log: Log
    ) -> None:
        room = empty_room(graph, len(plan.first_run) if self.by_district_pair else 0)
        if not _run(graph, self, plan, room, judge, stream, clock, log):
            rejected = judge.rejections.sum() > judge.rejections[NO_CUT]
            raise InputError(
                f"a step made {TREES_PER_STEP:,} tries, and none had a balanced cut"
                + (" that kept the rules." if rejected else "."),
                "Loosen the rules, or raise the tolerance."
                if rejected
                else "Raise the tolerance, use smaller units, or soften λ with `mute`.",
            )


@kernel
def _run(
    graph: Graph,
    method: ReCom,
    plan: Partition,
    room: Room,
    judge: Judge,
    stream: int,
    clock: Clock,
    log: Log,
) -> bool:
    """Take steps until the clock pauses. Return False if a step found nothing to propose."""
    find_contacts(graph, plan, room.contacts)
    while True:
        step_stream, trees_before, outcome = draw(stream, clock.step), clock.trees, REJECTED
        for attempt in range(TREES_PER_STEP):
            if attempt >= PAIRS_PER_STEP and clock.trees - trees_before >= TREES_PER_STEP:
                return False
            key = draw(step_stream, attempt)
            if method.by_district_pair:
                a, b = district_pair(room.contacts, draw(key, 0))
            else:
                a, b = cut_edge_pair(graph, plan, draw(key, 0))
            if not is_frozen(judge, a, b):
                merge(graph, plan, a, b, room.region)
                if not _bisect(graph, room, method, judge, draw(key, 1), clock):
                    continue
                a, b = keep_first_number(room.region, plan, a, b)
                outcome = propose(judge, room.region, plan, a, b, draw(key, 2))
            if outcome != REJECTED or not judge.rules.retry:
                break
        else:
            return False
        if outcome == MOVED and method.by_district_pair:
            update_contacts(graph, plan, room.region, a, b, room.contacts)
        if review(judge, plan, clock.step):
            find_contacts(graph, plan, room.contacts)
        clock.effort -= 1
        if not tick(clock, plan, log, outcome == MOVED):
            return True


@kernel
def _bisect(
    graph: Graph, room: Room, method: ReCom, judge: Judge, stream: int, clock: Clock
) -> bool:
    """Draw trees until one has a balanced cut, and mark the sides of the chosen one."""
    region, tree = room.region, room.tree
    if method.wilson:
        lay_out(region, room.walk, method.weighted)
    for attempt in range(method.trees_per_pair):
        key = draw(stream, 2 * attempt)
        if method.wilson:
            clock.effort -= i64(walk_tree(region, room.walk, key, method.weighted, tree)) // 8
        else:
            draw_tree(region, key, tree, len(method.cut.preference) > 0)
        clock.trees += 1
        clock.effort -= region.size[NODES]
        cuts = balanced_cuts(region, tree, method.bounds)
        if cuts > u64(0):
            bits = draw(stream, 2 * attempt + 1)
            mark_sides(region, tree, choose_cut(graph, region, tree, cuts, method.cut, key, bits))
            return True
        judge.rejections[NO_CUT] += 1
    return False
