"""ReCom: merge two neighbouring districts, draw a tree on them, and cut it into two again."""

from typing import Any, NamedTuple

from manymaps.errors import InputError
from manymaps.jit import Array, i64, kernel, u64
from manymaps.sampler.core.budget import Budget, tick
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.frozen import Frozen
from manymaps.sampler.core.graph import Bounds, Graph
from manymaps.sampler.core.merged_pair import (
    NODES,
    MergedPair,
    empty_merged_pair,
    keep_first_number,
    merge,
)
from manymaps.sampler.core.pairs import (
    cut_edge_pair,
    district_pair,
    empty_contacts,
    find_contacts,
    update_contacts,
)
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.core.rules import (
    MOVED,
    NO_CUT,
    REJECTED,
    RuleState,
    is_frozen,
    propose,
    review,
)
from manymaps.sampler.core.streams import draw
from manymaps.sampler.trees.cuts import CutRule, choose_cut
from manymaps.sampler.trees.kruskal import Tree, balanced_cuts, draw_tree, empty_tree, mark_sides
from manymaps.sampler.trees.starts import random_plan_around
from manymaps.sampler.trees.wilson import Walk, empty_walk, lay_out, walk_tree

# A step gives up once it has tried both this many pairs and this many trees.
PAIRS_PER_STEP = 100
TREES_PER_STEP = 200_000


class Workspace(NamedTuple):
    """All that a step writes to, so that it allocates nothing."""

    merged: MergedPair
    tree: Tree
    walk: Walk
    contacts: Array  # empty where pairs are drawn by cut edge


def empty_workspace(graph: Graph, districts: int) -> Workspace:
    return Workspace(
        empty_merged_pair(graph), empty_tree(graph), empty_walk(graph), empty_contacts(districts)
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
        self,
        graph: Graph,
        plan: Partition,
        ruled: RuleState,
        stream: Any,
        budget: Budget,
        log: ChangeLog,
    ) -> None:
        work = empty_workspace(graph, len(plan.first_run) if self.by_district_pair else 0)
        if not _run(graph, self, plan, work, ruled, stream, budget, log):
            rejected = ruled.rejections.sum() > ruled.rejections[NO_CUT]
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
    work: Workspace,
    ruled: RuleState,
    stream: int,
    budget: Budget,
    log: ChangeLog,
) -> bool:
    """Take steps until the budget pauses. Return False if a step found nothing to propose."""
    find_contacts(graph, plan, work.contacts)
    while True:
        step_stream, trees_before, outcome = draw(stream, budget.step), budget.trees, REJECTED
        for attempt in range(TREES_PER_STEP):
            if attempt >= PAIRS_PER_STEP and budget.trees - trees_before >= TREES_PER_STEP:
                return False
            key = draw(step_stream, attempt)
            if method.by_district_pair:
                a, b = district_pair(work.contacts, draw(key, 0))
            else:
                a, b = cut_edge_pair(graph, plan, draw(key, 0))
            if not is_frozen(ruled, a, b):
                merge(graph, plan, a, b, work.merged)
                if not _bisect(graph, work, method, ruled, draw(key, 1), budget):
                    continue
                a, b = keep_first_number(work.merged, plan, a, b)
                outcome = propose(ruled, work.merged, plan, a, b, draw(key, 2))
            if outcome != REJECTED or not ruled.rules.retry:
                break
        else:
            return False
        if outcome == MOVED and method.by_district_pair:
            update_contacts(graph, plan, work.merged, a, b, work.contacts)
        if review(ruled, plan, budget.step):
            find_contacts(graph, plan, work.contacts)
        budget.effort -= 1
        if not tick(budget, plan, log, outcome == MOVED):
            return True


@kernel
def _bisect(
    graph: Graph, work: Workspace, method: ReCom, ruled: RuleState, stream: int, budget: Budget
) -> bool:
    """Draw trees until one has a balanced cut, and mark the sides of the chosen one."""
    merged, tree = work.merged, work.tree
    if method.wilson:
        lay_out(merged, work.walk, method.weighted)
    for attempt in range(method.trees_per_pair):
        key = draw(stream, 2 * attempt)
        if method.wilson:
            budget.effort -= i64(walk_tree(merged, work.walk, key, method.weighted, tree)) // 8
        else:
            draw_tree(merged, key, tree, len(method.cut.preference) > 0)
        budget.trees += 1
        budget.effort -= merged.size[NODES]
        cuts = balanced_cuts(merged, tree, method.bounds)
        if cuts > u64(0):
            bits = draw(stream, 2 * attempt + 1)
            mark_sides(merged, tree, choose_cut(graph, merged, tree, cuts, method.cut, key, bits))
            return True
        ruled.rejections[NO_CUT] += 1
    return False
