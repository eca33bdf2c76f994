"""Reversible ReCom, of Cannon, Duchin, Randall and Rule.

It weights a plan by the product of its districts' numbers of spanning trees.
"""

from typing import Any, Literal

from pydantic import Field

from manymaps.errors import InputError
from manymaps.jit import i64, kernel, u64
from manymaps.sampler.core.budget import Budget, tick
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.graph import Bounds, Graph
from manymaps.sampler.core.merged_pair import EDGES, NODES, MergedPair, keep_first_number
from manymaps.sampler.core.pairs import any_pair, find_contacts, update_contacts
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.core.rules import (
    MOVED,
    NO_CUT,
    NOT_ADJACENT,
    SEAM,
    RuleState,
    is_frozen,
    propose,
)
from manymaps.sampler.core.streams import below, draw, uniform
from manymaps.sampler.method import ChainState, Method
from manymaps.sampler.settings import CHAIN_KEYS, EnsembleSettings
from manymaps.sampler.trees.pair_cache import note_redrawn, take_pair
from manymaps.sampler.trees.tree import Tree, balanced_cuts, mark_sides
from manymaps.sampler.trees.wilson import walk_tree
from manymaps.sampler.trees.workspace import Workspace, empty_workspace

CACHE_ROOM = 8  # enough for all the pairs of a plan


class ReversibleSettings(EnsembleSettings):
    """The keys of `method = "reversible"`."""

    TAKES = (*CHAIN_KEYS, "tolerance", "invalid")
    NEEDS = ("districts", "tolerance")

    invalid: Literal["stay"] = Field(
        default="stay", description="A proposal that breaks a rule is a step that repeats the plan."
    )
    max_balanced_cuts: int = Field(
        default=30,
        ge=1,
        le=10**6,
        description="An upper bound on the balanced cuts of one tree. A larger bound rejects more.",
    )


class Reversible(Method[ReversibleSettings]):
    """ReCom with rejections that give it a known distribution."""

    name = "reversible"
    Settings = ReversibleSettings
    description = (
        "Reversible ReCom. A step merges two neighbouring districts, cuts a uniform spanning tree of"
        " their units, and accepts the result with a probability chosen so that a plan's weight is"
        " the product of its districts' numbers of spanning trees. Most steps repeat the plan."
    )
    remedy = 'method = "merge-split" draws from the same distribution, and is far faster.'
    burn_in_counts_moves = True

    def advance(self, state: ChainState, key: Any, budget: Budget) -> None:
        graph, bounds, limit = (
            self.problem.graph.without_weights(),
            self.problem.bounds,
            self.settings.max_balanced_cuts,
        )
        work = empty_workspace(graph, self.problem.districts, CACHE_ROOM, keeps_contacts=True)
        plan, ruled, log, _ = state
        if needed := _run(graph, bounds, limit, plan, work, ruled, key, budget, log):
            raise InputError(
                f"an acceptance probability passed 1 with max_balanced_cuts = {limit}.",
                f"It must be at least {needed}. Leave some room, and run it under a new name or OUT.",
            )


@kernel
def _run(
    graph: Graph,
    bounds: Bounds,
    limit: int,
    plan: Partition,
    work: Workspace,
    ruled: RuleState,
    stream: int,
    budget: Budget,
    log: ChangeLog,
) -> int:
    """Take steps until the budget pauses. Return 0, or the `limit` that a proposal needed."""
    tree = work.tree
    find_contacts(graph, plan, work.contacts)
    while True:
        key, moved = draw(stream, budget.step), False
        a, b = any_pair(draw(key, 0), len(work.contacts))
        if not work.contacts[a, b]:
            ruled.rejections[NOT_ADJACENT] += 1
        elif not is_frozen(ruled, a, b):
            merged, walk = take_pair(graph, plan, a, b, work.pairs, True, False)
            walk_tree(merged, walk, draw(draw(key, 1), 0), False, tree)
            budget.trees += 1
            budget.effort -= 2 * merged.size[NODES]
            cuts = i64(balanced_cuts(merged, tree, bounds))
            bar = uniform(draw(key, 2)) * limit
            # A seam is at least 1, so most cuts are turned down before theirs is counted.
            seam = _cut(merged, tree, cuts, draw(draw(key, 1), 1)) if bar < cuts else 1
            if cuts > limit * seam:
                return -(-cuts // seam)
            if bar * seam < cuts:
                a, b = keep_first_number(merged, plan, a, b)
                moved = propose(ruled, merged, plan, a, b, draw(key, 3)) == MOVED
            else:
                ruled.rejections[SEAM if cuts else NO_CUT] += 1
            if moved:
                update_contacts(graph, plan, merged, a, b, work.contacts)
                note_redrawn(work.pairs, a, b)
        budget.effort -= 1
        if not tick(budget, plan, log, moved):
            return 0


@kernel
def _cut(merged: MergedPair, tree: Tree, cuts: int, bits: int) -> int:
    """Mark the sides of a uniform balanced cut; return its seam, the edges between them."""
    mark_sides(merged, tree, tree.cuts[below(bits, cuts)])
    seam = 0
    for edge in range(u64(merged.size[EDGES])):
        seam += merged.side[merged.tail[edge]] != merged.side[merged.head[edge]]
    return seam
