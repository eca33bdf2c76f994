"""The Cycle Walk's visit to one pair of districts, which redraws the border between them.

A visit draws a fresh tree on both districts, and then makes many proposals. Each joins the trees by
n edges of the seam, one or two, and is accepted with the chance min(1, (Q / Q')ⁿ · (S / S') ·
g' / g), where Q totals the chances of the seam's edges. Those tests use a guess at the change in
log τ. They make a reversible chain, so one exact test at the visit's end corrects all the guesses.
"""

import math
from typing import NamedTuple

from manymaps.jit import Array, i64, kernel_part, u32, u64
from manymaps.sampler.core.budget import Budget
from manymaps.sampler.core.merged_pair import NODES, POPULATION
from manymaps.sampler.core.partition import END
from manymaps.sampler.core.rules import (
    DECLINED,
    HIERARCHY,
    MOVED,
    NO_CUT,
    can_try_sums,
    energy,
    try_sums,
)
from manymaps.sampler.core.streams import below, draw
from manymaps.sampler.methods.cycle_walk.forest import (
    Forest,
    Proposal,
    cut_cycle,
    flip_sides,
    take_trees,
)
from manymaps.sampler.methods.cycle_walk.pair_sums import (
    PairSums,
    adopt_sums,
    propose_sums,
    start_sums,
)
from manymaps.sampler.methods.cycle_walk.proposals import (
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
from manymaps.sampler.target.target import Target
from manymaps.sampler.trees.cells import (
    BOTH,
    OUTSIDE,
    SECOND,
    gather,
    keep_only,
    lay_out_cell,
    list_cut,
    list_seam,
    mark_regions,
    units_of,
    wholes_of,
)
from manymaps.sampler.trees.nested import ANY_SIZE, Wanted, draw_nested

ONE_EDGE_EVERY = 16  # one proposal in so many joins the trees by one edge


class Visit(NamedTuple):
    """How many proposals a visit makes, and its scratch space."""

    proposals: int
    forest: Forest
    sums: PairSums


@kernel_part
def visit_pair(
    target: Target,
    visit: Visit,
    replica: Replica,
    space: Space,
    a: int,
    b: int,
    key: int,
    budget: Budget,
) -> bool:
    """Redraw the border between two districts; return whether it changed."""
    nested, cells, side = target.nested, space.cells, space.side
    shared, is_linked = relation(replica.meetings, a, b)
    if is_passed_over(is_linked, draw(key, 0)):
        return False
    gather(nested, replica.plan, a, b, cells)
    budget.effort -= cells.merged.size[NODES]
    for cell in wholes_of(cells):
        lay_out_cell(nested, cells, cell)
    edges = list_seam(nested.graph, cells, cells.was, space.seam)
    link = _link_within(target, space.seam[:edges], shared)
    if link == END:
        replica.ruled.rejections[HIERARCHY] += 1
        return False
    keep_only(nested, cells, space.seam[:edges], link)
    every_edge = Wanted(i64(0), cells.merged.size[POPULATION], ANY_SIZE)
    draw_nested(nested, cells, space.tree, nested.graph.tail[link], every_edge, draw(key, 1))
    take_trees(nested.graph, cells, space.tree, link, visit.forest)
    budget.trees += 2
    budget.effort -= 2 * cells.merged.size[NODES] + 50 * visit.proposals

    for unit in units_of(cells):
        side[unit] = cells.was[unit]
    moves, loss = _exchange(target, visit, replica, space, a, b, edges, link, draw(key, 2))
    moved = moves > 0 and _settle(target, replica, space, a, b, loss, draw(key, 3))
    for unit in units_of(cells):
        side[unit] = OUTSIDE  # which `flip_sides` needs of all units but the pair's
    return moved


@kernel_part
def _exchange(
    target: Target,
    visit: Visit,
    replica: Replica,
    space: Space,
    a: int,
    b: int,
    edges: int,
    link: int,
    key: int,
) -> tuple[int, float]:
    """Make the proposals, on trees that are rooted at the link, with so many edges in their seam.

    Returns how many were accepted, and the guess at how much log τ has fallen.
    """
    nested, cells, side, forest = target.nested, space.cells, space.side, visit.forest
    ruled, total, root = replica.ruled, cells.merged.size[POPULATION], nested.graph.tail[link]
    # If the pair's sums settle the rules and the energy, a proposal need not be applied to the plan.
    by_sums = not ruled.rules.is_idle and can_try_sums(ruled)
    if by_sums:
        start_sums(nested, ruled.rules.formulas.terms, cells, visit.sums)
    seam, spare, shared = space.seam, space.new_seam, i64(nested.hierarchy.depth[link])
    people = forest.below[root] if side[root] == SECOND else total - forest.below[root]
    chance, first_loss = seam_totals(target, seam[:edges])
    loss, present, moves = first_loss, energy(ruled), 0
    for attempt in range(visit.proposals):
        stream = draw(key, attempt)
        link = draw_link(target, seam[:edges], chance, draw(stream, 0))
        closing, joins = link, 1
        if below(draw(stream, 1), ONE_EDGE_EVERY):
            closing, joins = draw_link(target, seam[:edges], chance, draw(stream, 2)), 2
            if closing == link:
                continue
        root_at(target, cells, forest, side, link, people)
        if joins == 2:
            cut = around_cycle(target, cells, forest, link, closing, draw(stream, 3))
        else:
            cut = along_tree(target, cells, forest, side, link, draw(stream, 3))
        if not cut.ratio:
            ruled.rejections[NO_CUT] += 1
            continue

        flipped, listed = flip_sides(nested, forest, cut, side, seam, edges)
        moved = forest.moved[:flipped]
        new_edges = list_cut(nested.graph, side, seam[:listed], spare)
        new_chance, new_loss = seam_totals(target, spare[:new_edges])
        log_ratio = math.log(cut.ratio) + joins * math.log(chance / new_chance)
        log_ratio += target.beta * target.gamma * (new_loss - loss)
        is_taken, proposed = True, present
        if by_sums:
            propose_sums(ruled.rules.formulas.terms, side, moved, spare[:new_edges], visit.sums)
            is_taken, proposed = try_sums(ruled, a, b, visit.sums.proposed)
        if is_taken and not passes(log_ratio + target.beta * (present - proposed), draw(stream, 4)):
            ruled.rejections[DECLINED] += 1
            is_taken = False
        new_shared = shared + _extra_pieces(target, forest, cut)
        bits = draw(stream, 5)
        if is_taken and _is_allowed(target, replica, space, new_shared, a, b, by_sums, bits):
            cut_cycle(forest, cut.length, cut.i, cut.j)
            adopt_sums(visit.sums)
            root = forest.node[cut.j]
            people = forest.below[root] if side[root] == SECOND else total - forest.below[root]
            seam, spare, edges, shared = spare, seam, new_edges, new_shared
            chance, loss, present, moves = new_chance, new_loss, proposed, moves + 1
        else:
            for unit in moved:
                side[unit] ^= BOTH
    return moves, loss - first_loss


@kernel_part
def _link_within(target: Target, seam: Array, shared: int) -> int:
    """An edge of the seam that lies in all the regions that the sides share, or END.

    One exists exactly when each region's part of the pair is connected, however the pair is split.
    """
    for edge in seam:
        if target.nested.hierarchy.depth[edge] == shared:
            return edge
    return u32(END)


@kernel_part
def _extra_pieces(target: Target, forest: Forest, cut: Proposal) -> int:
    """How many more pieces the trees would have, counted within each region."""
    change = 0
    for place, sign in ((cut.i, 1), (cut.j, 1), (cut.middle, -1), (cut.length - u64(1), -1)):
        if forest.edge[place] != END:
            change += sign * target.nested.hierarchy.depth[forest.edge[place]]
    return change


@kernel_part
def _is_allowed(
    target: Target,
    replica: Replica,
    space: Space,
    shared: int,
    a: int,
    b: int,
    by_sums: bool,
    bits: int,
) -> bool:
    """Whether the new sides pass the hierarchy, and any rules and energy that need the plan itself.

    The trees respect the hierarchy if their extra pieces, `shared`, are all in different districts.
    Unless it is needed here, the plan is left as it is until the visit ends.
    """
    nested, cells, side = target.nested, space.cells, space.side
    if mark_regions(nested, cells, side) != shared or makes_cycle(
        nested.hierarchy, cells, side, a, b, replica.meetings
    ):
        replica.ruled.rejections[HIERARCHY] += 1
        return False
    if by_sums or replica.ruled.rules.is_idle:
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
    a: int,
    b: int,
    loss: float,
    bits: int,
) -> bool:
    """Give the plan the visit's last sides, or its first if the exact test fails; say which."""
    units, side, was, differences = units_of(space.cells), space.side, space.cells.was, 0
    for unit in units:
        differences += side[unit] != was[unit]
    for undoing in (False, True):
        mark_regions(target.nested, space.cells, side)
        apply_split(target, replica, space.cells, side, a, b)
        if not undoing and confirm(target, replica, space, a, b, loss, bits):
            return 0 < differences < len(units)
        for unit in units:
            side[unit] = was[unit]
    replica.ruled.rejections[DECLINED] += 1
    return False
