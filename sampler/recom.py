"""ReCom: merge two neighbouring districts, draw a tree on them, and cut it into two again."""

from typing import Any, NamedTuple

from manymaps.errors import InputError
from manymaps.jit import Array, kernel, u64
from manymaps.sampler.clock import Clock, tick
from manymaps.sampler.graph import Bounds, Graph
from manymaps.sampler.pairs import cut_edge_pair
from manymaps.sampler.partition import Partition
from manymaps.sampler.region import NODES, Region, empty_region, merge, split
from manymaps.sampler.spells import Log
from manymaps.sampler.starts import random_plan
from manymaps.sampler.streams import below, draw
from manymaps.sampler.trees import Tree, balanced_cuts, draw_tree, empty_tree, mark_sides

# A step gives up once it has tried both this many pairs and this many trees.
PAIRS_PER_STEP = 100
TREES_PER_STEP = 200_000


class ReCom(NamedTuple):
    bounds: Bounds
    trees_per_pair: int

    def random_start(self, graph: Graph, districts: int, stream: Any) -> Array:
        return random_plan(graph, districts, self.bounds, stream)

    def run(self, graph: Graph, plan: Partition, stream: Any, clock: Clock, log: Log) -> None:
        region, tree = empty_region(graph), empty_tree(graph)
        if not run_recom(graph, self, plan, region, tree, stream, clock, log):
            raise InputError(
                f"a step drew about {TREES_PER_STEP:,} trees, and none had a balanced cut.",
                "Raise the tolerance, use smaller units, or soften λ with `mute`.",
            )


@kernel
def run_recom(
    graph: Graph,
    method: ReCom,
    plan: Partition,
    region: Region,
    tree: Tree,
    stream: int,
    clock: Clock,
    log: Log,
) -> bool:
    """Take steps until the clock pauses. Return False if a step found no balanced cut."""
    while True:
        step_stream = draw(stream, clock.step)
        for attempt in range(max(PAIRS_PER_STEP, TREES_PER_STEP // method.trees_per_pair)):
            a, b = cut_edge_pair(graph, plan, draw(step_stream, 2 * attempt))
            merge(graph, plan, a, b, region)
            if _bisect(region, tree, method, draw(step_stream, 2 * attempt + 1), clock):
                break
        else:
            return False
        # The first unit keeps its district's number, so a repeated split is a repeated plan.
        if (plan.district[region.unit[0]] == a) == (region.side[0] == 1):
            a, b = b, a
        if not tick(clock, plan, log, split(region, plan, a, b)):
            return True


@kernel
def _bisect(region: Region, tree: Tree, method: ReCom, stream: int, clock: Clock) -> bool:
    """Draw trees until one has a balanced cut, and mark the sides of a uniform one."""
    for attempt in range(method.trees_per_pair):
        draw_tree(region, draw(stream, 2 * attempt), tree)
        clock.trees += 1
        clock.effort -= region.size[NODES]
        cuts = balanced_cuts(region, tree, method.bounds)
        if cuts > u64(0):
            mark_sides(region, tree, tree.cuts[below(draw(stream, 2 * attempt + 1), cuts)])
            return True
    return False
