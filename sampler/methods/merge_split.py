"""Merge-split, after Autry, Carter, Herschlag, Hunter and Mattingly: ReCom with an exact target.

A step draws a cut edge e, then trees on the union of its two districts until one has balanced
cuts, and cuts one. To weigh the way back, it draws a fresh tree on each old district and joins them
by e. It accepts with the chance min(1, (W / W') · (c' / c) · g' / g), where W totals the chances of
the cut edges, and c the weights of a tree's balanced cuts. The step is reversible on plans.

Drawing a tree inside a large region is slow. So each tree has a random limit, and its cuts count
only in regions of at most that many units. The old tree has a limit too, and the step stays if that
rules out e. Both directions of a move then need the same two limits, so the test is unchanged.
"""

import math
from typing import Any

from pydantic import Field

from manymaps.jit import Array, i64, kernel, kernel_part, u32
from manymaps.sampler.core.budget import Budget, tick
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.merged_pair import NODES, POPULATION
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.core.rules import HIERARCHY, MOVED, NO_CUT, is_frozen
from manymaps.sampler.core.streams import draw, uniform
from manymaps.sampler.target.acceptance import (
    Replica,
    Space,
    apply_split,
    confirm,
    decline,
    is_passed_over,
    seam_totals,
)
from manymaps.sampler.target.around import AroundSettings
from manymaps.sampler.target.cut_edges import TOTAL, add_chance, cut_edge_table, draw_cut_edge
from manymaps.sampler.target.meetings import relation
from manymaps.sampler.target.method import TargetChain
from manymaps.sampler.target.settings import TargetChainSettings
from manymaps.sampler.target.target import Target, balanced_range
from manymaps.sampler.trees.cells import gather, keep_only, lay_out_cell, list_seam
from manymaps.sampler.trees.nested import (
    ANY_SIZE,
    Wanted,
    draw_nested,
    edge_above,
    mark_nested_sides,
)

# A hierarchy rules out most proposals at once, so a step makes several. That is still reversible.
MOVES_WITH_HIERARCHY = 16
LEAST_OPEN_CHANCE = 0.2  # that a tree looks for cuts inside a region, however large


class MergeSplitSettings(TargetChainSettings, AroundSettings):
    """The keys of `method = "merge-split"`."""

    trees_per_pair: int = Field(
        default=20,
        ge=1,
        le=100_000,
        description="After so many trees with no balanced cut, the step repeats the plan. It changes"
        " the speed, and not the distribution.",
    )


class MergeSplit(TargetChain[MergeSplitSettings]):
    """The chain that redraws two whole districts at each step."""

    name = "merge-split"
    Settings = MergeSplitSettings
    description = (
        "Merge-split. A step merges two neighbouring districts, draws a spanning tree of their units,"
        " and cuts an edge of it that leaves both sides within the population tolerance. A"
        " Metropolis-Hastings test then accepts the result or repeats the plan, so that the chain"
        " has the target below as its stationary distribution."
    )

    def pair_table(self, plan: Partition) -> Array:
        return cut_edge_table(self.problem.graph, self.target.chance, plan.district)

    def walk(
        self,
        target: Target,
        replica: Replica,
        space: Space,
        key: Any,
        steps: int,
        budget: Budget,
        log: ChangeLog,
    ) -> bool:
        return _run(target, self.settings.trees_per_pair, replica, space, key, steps, budget, log)


@kernel
def _run(
    target: Target,
    tries: int,
    replica: Replica,
    space: Space,
    stream: int,
    steps: int,
    budget: Budget,
    log: ChangeLog,
) -> bool:
    moves = MOVES_WITH_HIERARCHY if len(target.nested.hierarchy.region) else 1
    for _ in range(steps):
        moved = False
        for move in range(moves):
            key = draw(stream, budget.step * moves + move)
            moved |= _move(target, tries, replica, space, key, budget)
            budget.effort -= 20
        if not tick(budget, replica.plan, log, moved):
            return False
    return True


@kernel_part
def _move(
    target: Target, tries: int, replica: Replica, space: Space, key: int, budget: Budget
) -> bool:
    """Propose one move, and test it; return whether the plan changed."""
    nested, cells = target.nested, space.cells
    graph, hierarchy = nested.graph, nested.hierarchy
    link = draw_cut_edge(replica.pairs, draw(key, 0))
    tail, head, depth = graph.tail[link], graph.head[link], hierarchy.depth[link]
    a, b = u32(replica.plan.district[tail]), u32(replica.plan.district[head])
    if is_frozen(replica.ruled, a, b):
        return False
    # The way back must look for cuts in the region that holds the link.
    old_largest = _largest_region(target, draw(key, 7))
    if depth and hierarchy.units[hierarchy.region[0, tail]] > old_largest:
        return False
    # The link must lie in every region that the districts share, or its tree is not nested.
    shared, is_linked = relation(replica.meetings, a, b)
    if shared != depth or is_passed_over(is_linked, draw(key, 6)):
        replica.ruled.rejections[HIERARCHY] += 1
        return False
    gather(nested, replica.plan, a, b, cells)
    for cell in nested.of[: shared + 1, tail]:
        lay_out_cell(nested, cells, cell)
    budget.effort -= cells.merged.size[NODES]
    least, most = balanced_range(target, cells.merged.size[POPULATION])

    # The union is the same on the way back, so drawing again favours neither direction.
    root = cells.merged.unit[0]
    for attempt in range(tries):
        largest = 0.0 if is_linked else _largest_region(target, draw(draw(key, 8), attempt))
        stream = draw(draw(key, 1), attempt)
        cuts, new_weight = _draw(target, space, root, Wanted(least, most, largest), stream, budget)
        if cuts:
            break
        replica.ruled.rejections[NO_CUT] += 1
    else:
        return False
    cut = _choose(target, space, cuts, new_weight * uniform(draw(key, 2)))
    mark_nested_sides(nested, cells, space.tree, cut, space.side)
    outcome, a, b, log_ratio = apply_split(target, replica, cells, space.side, a, b)
    if outcome != MOVED:
        return False

    seam = space.seam[: list_seam(graph, cells, cells.was, space.seam)]
    new_seam = space.new_seam[: list_seam(graph, cells, space.side, space.new_seam)]
    chance, loss = seam_totals(target, seam)
    new_chance, new_loss = seam_totals(target, new_seam)
    total = replica.pairs[TOTAL]
    log_ratio += math.log(new_weight * total / (total - chance + new_chance))
    log_ratio += target.beta * target.gamma * (new_loss - loss)
    most_weight = math.exp(log_ratio) / uniform(draw(key, 3))  # that the old tree's cuts may have
    # The link is one of those cuts, which often settles it before the tree is drawn.
    if target.cut_weight[link] < most_weight:
        keep_only(nested, cells, seam, link)
        wanted = Wanted(least, most, 0.0 if is_linked else old_largest)
        weight = _draw(target, space, tail, wanted, draw(key, 4), budget)[1]
        guess = new_loss - loss
        if weight < most_weight and confirm(target, replica, space, a, b, guess, draw(key, 5)):
            for edge in seam:
                add_chance(replica.pairs, edge, -target.chance[edge])
            for edge in new_seam:
                add_chance(replica.pairs, edge, target.chance[edge])
            return True
    decline(replica, cells, a, b)
    return False


@kernel_part
def _largest_region(target: Target, bits: int) -> float:
    """A random limit on the units of the regions in which a tree looks for cuts."""
    chance = uniform(bits)
    return ANY_SIZE if chance < LEAST_OPEN_CHANCE else target.typical_region / chance


@kernel_part
def _draw(
    target: Target, space: Space, root: int, wanted: Wanted, stream: int, budget: Budget
) -> tuple[int, float]:
    """Draw a tree from a root; return the number of its balanced cuts, and their total weight."""
    cuts, steps = draw_nested(target.nested, space.cells, space.tree, root, wanted, stream)
    budget.trees += 1
    budget.effort -= i64(steps) // 4 + 10
    weight = 0.0
    for cut in space.tree.cuts[:cuts]:
        weight += target.cut_weight[edge_above(space.cells, cut)]
    return cuts, weight


@kernel_part
def _choose(target: Target, space: Space, cuts: int, bar: float) -> int:
    """The first of the tree's cuts at which their weights add up to `bar`."""
    for cut in space.tree.cuts[:cuts]:
        bar -= target.cut_weight[edge_above(space.cells, cut)]
        if bar < 0:
            break
    return cut
