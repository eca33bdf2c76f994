"""Merge-split, after Autry, Carter, Herschlag, Hunter and Mattingly: ReCom with an exact target.

A step draws a cut edge e, then trees on the union of its two districts until one has balanced
cuts, and cuts one. To weigh the way back, it draws a fresh tree on each old district and joins them
by e. It accepts with the chance min(1, (W / W') · (c' / c) · g' / g), where W totals the chances of
the cut edges, and c the favours of a tree's balanced cuts. The step is reversible on plans.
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
from manymaps.sampler.trees.cells import (
    Cells,
    best_root,
    gather,
    keep_only,
    list_seam,
    mark_districts,
    state_edge,
)
from manymaps.sampler.trees.nested import Wanted, draw_nested, edge_above, mark_nested_sides

# A hierarchy rules out most proposals at once, so a step makes several. That is still reversible.
MOVES_WITH_HIERARCHY = 8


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
    moves = MOVES_WITH_HIERARCHY if len(target.terrain.hierarchy.region) else 1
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
    plan, graph, cells = replica.plan, target.terrain.graph, space.cells
    merged, edge = cells.merged, draw_cut_edge(replica.pairs, draw(key, 0))
    a, b = u32(plan.district[graph.tail[edge]]), u32(plan.district[graph.head[edge]])
    if is_frozen(replica.ruled, a, b):
        return False
    # The edge must lie in every region that the districts share, or its tree is not nested.
    hierarchy = target.terrain.hierarchy
    shared, is_linked = relation(hierarchy, replica.meetings, a, b)
    if shared != hierarchy.depth[edge] or is_passed_over(is_linked, draw(key, 6)):
        replica.ruled.rejections[HIERARCHY] += 1
        return False
    gather(target.terrain, plan, a, b, cells)
    budget.effort -= merged.size[NODES]
    least, most = balanced_range(target, merged.size[POPULATION])
    wanted = Wanted(least, most, not is_linked)
    mark_districts(cells, plan, b, space.side)
    seam, link = space.seam[: list_seam(cells, space.side, space.seam)], u32(0)
    for each in seam:
        link = each if state_edge(cells, each) == edge else link

    # The union is the same on the way back, so drawing again favours neither direction.
    root = best_root(cells)
    for attempt in range(tries):
        cuts, new_favour = _draw(target, space, root, wanted, draw(draw(key, 1), attempt), budget)
        if cuts:
            break
        replica.ruled.rejections[NO_CUT] += 1
    else:
        return False
    cut = _choose(target, space, cuts, new_favour * uniform(draw(key, 2)))
    mark_nested_sides(cells, space.tree, cut, merged.side)
    new_seam = space.new_seam[: list_seam(cells, merged.side, space.new_seam)]
    outcome, a, b, log_ratio = apply_split(target, replica, cells, merged.side, a, b)
    if outcome != MOVED:
        return False

    chance, loss = seam_totals(target, cells, seam)
    new_chance, new_loss = seam_totals(target, cells, new_seam)
    total = replica.pairs[TOTAL]
    log_ratio += math.log(new_favour * total / (total - chance + new_chance))
    log_ratio += target.beta * target.gamma * (new_loss - loss)
    most_favour = math.exp(log_ratio) / uniform(draw(key, 3))  # that the old tree may have
    # The link is one of the old tree's cuts, which often settles it before the tree is drawn.
    if target.favour[edge] < most_favour:
        keep_only(cells, seam, link)
        favour = _draw(target, space, merged.tail[link], wanted, draw(key, 4), budget)[1]
        guess = new_loss - loss
        if favour < most_favour and confirm(target, replica, space, a, b, guess, draw(key, 5)):
            _count(target, cells, seam, -1, replica.pairs)
            _count(target, cells, new_seam, 1, replica.pairs)
            return True
    decline(replica, cells, a, b)
    return False


@kernel_part
def _draw(
    target: Target, space: Space, root: int, wanted: Wanted, stream: int, budget: Budget
) -> tuple[int, float]:
    """Draw a tree from a root; return the number of its balanced cuts, and their favour."""
    cells = space.cells
    cuts, steps = draw_nested(cells, space.tree, root, wanted, target.terrain.weighted, stream)
    budget.trees += 1
    budget.effort -= i64(steps) // 4 + 10
    favour = 0.0
    for cut in space.tree.cuts[:cuts]:
        favour += target.favour[state_edge(cells, edge_above(cells, cut))]
    return cuts, favour


@kernel_part
def _choose(target: Target, space: Space, cuts: int, bar: float) -> int:
    """The first of the tree's cuts at which their favours add up to `bar`."""
    for cut in space.tree.cuts[:cuts]:
        bar -= target.favour[state_edge(space.cells, edge_above(space.cells, cut))]
        if bar < 0:
            break
    return cut


@kernel_part
def _count(target: Target, cells: Cells, seam: Array, sign: int, table: Array) -> None:
    for edge in seam:
        add_chance(table, state_edge(cells, edge), sign * target.chance[state_edge(cells, edge)])
