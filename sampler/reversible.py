"""Reversible ReCom (Cannon, Duchin, Randall and Rule), whose stationary weight for a plan is the
product of its districts' spanning-tree counts.
"""

from typing import Any, NamedTuple

from manymaps.errors import InputError
from manymaps.jit import Array, i64, kernel, u64
from manymaps.sampler.clock import Clock, tick
from manymaps.sampler.frozen import Frozen
from manymaps.sampler.graph import Bounds, Graph
from manymaps.sampler.pairs import any_pair, find_contacts, update_contacts
from manymaps.sampler.partition import Partition
from manymaps.sampler.recom import Room, empty_room
from manymaps.sampler.region import EDGES, NODES, Region, keep_first_number
from manymaps.sampler.rules import MOVED, NO_CUT, NOT_ADJACENT, SEAM, Judge, is_frozen, propose
from manymaps.sampler.shelf import Shelf, drop_pairs, empty_shelf, take_pair
from manymaps.sampler.spells import Log
from manymaps.sampler.starts import random_plan_around
from manymaps.sampler.streams import below, draw, uniform
from manymaps.sampler.trees import Tree, balanced_cuts, mark_sides
from manymaps.sampler.wilson import walk_tree


class Reversible(NamedTuple):
    bounds: Bounds
    max_balanced_cuts: int

    def random_start(self, graph: Graph, districts: int, kept: Frozen | None, stream: Any) -> Array:
        return random_plan_around(kept, graph, districts, self.bounds, stream)

    def run(
        self, graph: Graph, plan: Partition, judge: Judge, stream: Any, clock: Clock, log: Log
    ) -> None:
        room = empty_room(graph, len(plan.first_run))
        shelf = empty_shelf(room.region, room.walk)
        if needed := _run(graph, self, plan, room, shelf, judge, stream, clock, log):
            raise InputError(
                f"an acceptance probability passed 1 with max_balanced_cuts = {self.max_balanced_cuts}.",
                f"It must be at least {needed}. Leave some room, and run it under a new name or OUT.",
            )


@kernel
def _run(
    graph: Graph,
    method: Reversible,
    plan: Partition,
    room: Room,
    shelf: Shelf,
    judge: Judge,
    stream: int,
    clock: Clock,
    log: Log,
) -> int:
    """Take steps until the clock pauses. Return 0, or the M that a proposal needed."""
    tree, limit = room.tree, method.max_balanced_cuts
    find_contacts(graph, plan, room.contacts)
    while True:
        key, moved = draw(stream, clock.step), False
        a, b = any_pair(draw(key, 0), len(room.contacts))
        if not room.contacts[a, b]:
            judge.rejections[NOT_ADJACENT] += 1
        elif not is_frozen(judge, a, b):
            region, walk = take_pair(graph, plan, a, b, shelf, room.region, room.walk)
            walk_tree(region, walk, draw(draw(key, 1), 0), False, tree)
            clock.trees += 1
            clock.effort -= 2 * region.size[NODES]
            cuts = i64(balanced_cuts(region, tree, method.bounds))
            bar = uniform(draw(key, 2)) * limit
            # A seam is at least 1, so most cuts are turned down before theirs is counted.
            seam = _cut(region, tree, cuts, draw(draw(key, 1), 1)) if bar < cuts else 1
            if cuts > limit * seam:
                return -(-cuts // seam)
            if bar * seam < cuts:
                a, b = keep_first_number(region, plan, a, b)
                moved = propose(judge, region, plan, a, b, draw(key, 3)) == MOVED
            else:
                judge.rejections[SEAM if cuts else NO_CUT] += 1
            if moved:
                update_contacts(graph, plan, region, a, b, room.contacts)
                drop_pairs(shelf, a, b)
        clock.effort -= 1
        if not tick(clock, plan, log, moved):
            return 0


@kernel
def _cut(region: Region, tree: Tree, cuts: int, bits: int) -> int:
    """Mark the sides of a uniform balanced cut; return its seam, the edges between them."""
    mark_sides(region, tree, tree.cuts[below(bits, cuts)])
    seam = 0
    for edge in range(u64(region.size[EDGES])):
        seam += region.side[region.tail[edge]] != region.side[region.head[edge]]
    return seam
