"""The Cycle Walk of DeFord, Herschlag and Mattingly, taken one pair of districts at a time.

A visit to a pair draws a fresh tree on each of the two, which takes the place of the authors'
one-tree moves, so no tree is kept between steps. It then makes many proposals. Each joins the trees
by n edges of the seam, one or two, and is accepted with the chance min(1, (Q / Q')ⁿ · (S / S') ·
g' / g), where Q totals the chances of the seam's edges. Those tests use a guess at the change in
log τ. They make a reversible chain, so one exact test at the visit's end corrects all the guesses.

A visit leaves the target as it is, and which pairs a step visits depends on no more than their
being adjacent, which a visit does not change.
"""

import math
from typing import Any

from pydantic import Field

from manymaps.jit import Array, i64, kernel, kernel_part, u32, u64
from manymaps.sampler.core.budget import Budget, tick
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.merged_pair import NODES, POPULATION
from manymaps.sampler.core.pairs import empty_contacts, find_contacts, update_contacts
from manymaps.sampler.core.partition import END, Partition
from manymaps.sampler.core.rules import DECLINED, HIERARCHY, MOVED, NO_CUT, is_frozen
from manymaps.sampler.core.streams import below, draw
from manymaps.sampler.methods.cycle_walk.forest import (
    Forest,
    cut_cycle,
    empty_forest,
    flip_sides,
    take_trees,
    unflip_sides,
)
from manymaps.sampler.methods.cycle_walk.proposals import (
    Proposal,
    along_tree,
    around_cycle,
    draw_link,
    root_at,
)
from manymaps.sampler.target.acceptance import (
    Replica,
    Space,
    apply_split,
    confirm,
    decline,
    is_passed_over,
    passes,
    seam_totals,
)
from manymaps.sampler.target.meetings import makes_cycle, relation
from manymaps.sampler.target.method import TargetChain
from manymaps.sampler.target.settings import TargetChainSettings
from manymaps.sampler.target.target import Target
from manymaps.sampler.trees.cells import (
    Cells,
    gather,
    keep_only,
    list_seam,
    mark_districts,
    shared_cells,
    state_edge,
)
from manymaps.sampler.trees.nested import Wanted, draw_nested
from manymaps.sampler.trees.wilson import lay_out

ONE_EDGE_EVERY = 16  # one proposal in so many joins the trees by one edge


class CycleWalkSettings(TargetChainSettings):
    """The keys of `method = "cycle-walk"`."""

    proposals_per_pair: int | None = Field(
        default=None,
        ge=1,
        le=100_000,
        description="How many proposals are made on a pair of districts before its trees are drawn"
        " afresh. It changes the speed, and not the distribution. If it is left out, there are from"
        " 8 to 100: more with a tight tolerance, an energy or a hierarchy.",
    )

    def proposals(self) -> int:
        """`proposals_per_pair`, or else enough that several are accepted on each visit."""
        least = 30 if self.energy or self.hierarchy else 8
        wanted = round(0.15 / max(self.tolerance or 0, 0.0015))
        return self.proposals_per_pair or max(least, wanted)


class CycleWalk(TargetChain[CycleWalkSettings]):
    """The chain that moves borders by exchanging edges of the districts' spanning trees."""

    name = "cycle-walk"
    Settings = CycleWalkSettings
    description = (
        "Cycle Walk. A step takes the next district in turn, with about half of its neighbours. For"
        " each such pair it draws a spanning tree of both districts. Again and again it then joins"
        " the trees by two edges, which closes a cycle, and cuts that cycle at two other edges that"
        " leave both sides within the population tolerance. Metropolis-Hastings tests accept or"
        " undo these changes, so that the chain has the target below as its stationary distribution."
    )

    def pair_table(self, plan: Partition) -> Array:
        contacts = empty_contacts(self.problem.districts)
        find_contacts(self.problem.graph, plan, contacts)
        return contacts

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
        forest, proposals = empty_forest(self.problem.graph), self.settings.proposals()
        return _run(target, proposals, replica, space, forest, key, steps, budget, log)


@kernel
def _run(
    target: Target,
    proposals: int,
    replica: Replica,
    space: Space,
    forest: Forest,
    stream: int,
    steps: int,
    budget: Budget,
    log: ChangeLog,
) -> bool:
    plan, contacts, districts = replica.plan, replica.pairs, len(replica.pairs)
    for _ in range(steps):
        a, moved = u32(budget.step % districts), False
        for offset in range(1, districts // 2 + 1):
            b = u32((a + offset) % districts)
            if contacts[a, b] and not is_frozen(replica.ruled, a, b):
                key = draw(draw(stream, budget.step), offset)
                if _visit(target, proposals, replica, space, forest, a, b, key, budget):
                    update_contacts(target.terrain.graph, plan, space.cells.merged, a, b, contacts)
                    moved = True
        budget.effort -= districts
        if not tick(budget, plan, log, moved):
            return False
    return True


@kernel_part
def _visit(
    target: Target,
    proposals: int,
    replica: Replica,
    space: Space,
    forest: Forest,
    a: int,
    b: int,
    key: int,
    budget: Budget,
) -> bool:
    """Redraw the border between two districts; return whether it changed."""
    cells, ruled, terrain = space.cells, replica.ruled, target.terrain
    shared, is_linked = relation(terrain.hierarchy, replica.meetings, a, b)
    if is_passed_over(is_linked, draw(key, 3)):
        return False
    gather(terrain, replica.plan, a, b, cells)
    nodes = u64(cells.merged.size[NODES])
    budget.effort -= i64(nodes)
    mark_districts(cells, replica.plan, b, space.side)
    mark_districts(cells, replica.plan, b, forest.side)
    seam, spare = space.seam, space.new_seam
    edges = list_seam(cells, forest.side, seam)
    link = _link_within(target, cells, seam[:edges], shared)
    if link == END:
        ruled.rejections[HIERARCHY] += 1
        return False
    keep_only(cells, seam[:edges], link)
    root, total = cells.merged.tail[link], cells.merged.size[POPULATION]
    draw_nested(
        cells, space.tree, root, Wanted(i64(0), total, True), terrain.weighted, draw(key, 0)
    )
    take_trees(cells, space.tree, link, forest)
    lay_out(cells.merged, cells.walk, False)
    budget.trees += 2
    budget.effort -= 2 * i64(nodes) + 50 * proposals

    people = forest.below[root] if forest.side[root] else total - forest.below[root]
    chance, first_loss = seam_totals(target, cells, seam[:edges])
    loss, moves = first_loss, 0
    for attempt in range(proposals):
        stream = draw(draw(key, 1), attempt)
        link = draw_link(target, cells, seam[:edges], chance, draw(stream, 0))
        closing, joins = link, 1
        if below(draw(stream, 1), ONE_EDGE_EVERY):
            closing, joins = draw_link(target, cells, seam[:edges], chance, draw(stream, 2)), 2
            if closing == link:
                continue
        root_at(cells, forest, link, people)
        if joins == 2:
            cut = around_cycle(target, cells, forest, link, closing, draw(stream, 3))
        else:
            cut = along_tree(target, cells, forest, link, draw(stream, 3))
        if not cut.ratio:
            ruled.rejections[NO_CUT] += 1
            continue

        flipped = flip_sides(cells, forest, cut.middle, cut.length, cut.i, cut.j)
        budget.effort -= i64(nodes) // 4
        new_edges = list_seam(cells, forest.side, spare)
        new_chance, new_loss = seam_totals(target, cells, spare[:new_edges])
        log_ratio = math.log(cut.ratio) + joins * math.log(chance / new_chance)
        new_shared = shared + _deepening(target, cells, forest, cut)
        if not passes(log_ratio + target.beta * target.gamma * (new_loss - loss), draw(stream, 4)):
            ruled.rejections[DECLINED] += 1
        elif _is_allowed(target, replica, cells, forest.side, new_shared, a, b, draw(stream, 5)):
            cut_cycle(forest, cut.length, cut.i, cut.j)
            root = forest.node[cut.j]
            people = forest.below[root] if forest.side[root] else total - forest.below[root]
            seam, spare, edges, shared = spare, seam, new_edges, new_shared
            chance, loss, moves = new_chance, new_loss, moves + 1
            continue
        unflip_sides(forest, flipped)
    return moves > 0 and _settle(target, replica, space, forest, a, b, loss - first_loss, key)


@kernel_part
def _link_within(target: Target, cells: Cells, seam: Array, shared: int) -> int:
    """An edge of the seam that lies in all the regions that the sides share, or END.

    One exists exactly when each region's part of the pair is connected, however the pair is split.
    """
    for edge in seam:
        if target.terrain.hierarchy.depth[state_edge(cells, edge)] == shared:
            return edge
    return u32(END)


@kernel_part
def _deepening(target: Target, cells: Cells, forest: Forest, cut: Proposal) -> int:
    """How many more pieces the trees would have, counted within each region."""
    change = 0
    for place, sign in ((cut.i, 1), (cut.j, 1), (cut.middle, -1), (cut.length - u64(1), -1)):
        if forest.edge[place] != END:
            change += sign * target.terrain.hierarchy.depth[state_edge(cells, forest.edge[place])]
    return change


@kernel_part
def _is_allowed(
    target: Target,
    replica: Replica,
    cells: Cells,
    side: Array,
    shared: int,
    a: int,
    b: int,
    bits: int,
) -> bool:
    """Whether new sides pass the hierarchy, the rules and the energy's test.

    The trees respect the hierarchy if their extra pieces, `shared`, are all in different districts.
    With no rules and no energy, the plan is left as it is until the visit ends.
    """
    hierarchy = target.terrain.hierarchy
    if shared_cells(cells, side) != shared or makes_cycle(hierarchy, cells, a, b, replica.meetings):
        replica.ruled.rejections[HIERARCHY] += 1
        return False
    if replica.ruled.rules.is_idle:
        return True
    outcome, first, second, log_ratio = apply_split(target, replica, cells, side, a, b)
    if outcome != MOVED:
        return False
    if passes(log_ratio, bits):
        return True
    decline(replica, cells, first, second)
    return False


@kernel_part
def _settle(
    target: Target,
    replica: Replica,
    space: Space,
    forest: Forest,
    a: int,
    b: int,
    loss: float,
    key: int,
) -> bool:
    """Give the plan the visit's last sides, or its first if the exact test fails; say which."""
    differences = 0
    for v in range(u64(space.cells.merged.size[NODES])):
        differences += space.side[v] != forest.side[v]
    for undoing in (False, True):
        apply_split(target, replica, space.cells, space.side if undoing else forest.side, a, b)
        if not undoing and confirm(target, replica, space, a, b, loss, draw(key, 2)):
            return 0 < differences < space.cells.merged.size[NODES]
    replica.ruled.rejections[DECLINED] += 1
    return False
