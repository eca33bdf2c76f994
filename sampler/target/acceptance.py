"""The part of a Metropolis-Hastings test that depends on the target, for any proposal.

The test has stages, each a test of its own (delayed acceptance). The earlier ones use a guess at
the change in log τ, so that determinants are computed only for proposals that are likely to pass.
"""

import math
from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, kernel_part, u32, u64
from manymaps.sampler.core.merged_pair import keep_first_number
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.core.rules import (
    DECLINED,
    HIERARCHY,
    REJECTED,
    RuleState,
    energy,
    take_back,
    try_split,
)
from manymaps.sampler.core.streams import below, uniform
from manymaps.sampler.target.determinant import (
    WIDEST_BAND,
    Elimination,
    empty_elimination,
    log_trees,
)
from manymaps.sampler.target.meetings import Meetings, adopt, makes_cycle, meetings_of
from manymaps.sampler.target.target import Target
from manymaps.sampler.trees.cells import SECOND, Cells, empty_cells, units_of
from manymaps.sampler.trees.nested import NestedTree, empty_nested_tree

LINKED_PAIR_EVERY = 32


class Replica(NamedTuple):
    """A plan, and what a chain keeps up to date about it. All of that follows from the plan alone."""

    plan: Partition
    ruled: RuleState
    meetings: Meetings
    log_trees: Array  # by district; 0 if gamma is
    pairs: Array  # the method's own table, from which it chooses two districts


class Space(NamedTuple):
    """The scratch space of a step."""

    cells: Cells
    tree: NestedTree
    elimination: Elimination
    side: Array  # by cell, in the proposed plan
    seam: Array  # the pair's edges between the sides
    new_seam: Array
    new_log_trees: Array  # of the two districts


def empty_space(target: Target) -> Space:
    """Space for a step on any two districts."""
    nested = target.nested
    return Space(
        empty_cells(nested),
        empty_nested_tree(nested),
        empty_elimination(nested, WIDEST_BAND if target.gamma else 0),
        side=np.zeros(len(nested.whole), np.uint8),
        seam=np.empty(len(nested.graph.tail) + 1, np.uint32),
        new_seam=np.empty(len(nested.graph.tail) + 1, np.uint32),
        new_log_trees=np.zeros(2),
    )


def replica_of(
    target: Target, space: Space, plan: Partition, ruled: RuleState, pairs: Array
) -> Replica:
    """The replica of a plan that the target allows."""
    districts = len(plan.first_run)
    logs = np.zeros(districts)
    if target.gamma:
        logs[:] = [
            log_trees(target.nested, plan, u32(each), space.elimination)
            for each in range(districts)
        ]
    meetings = meetings_of(target.nested.hierarchy, plan.district, districts)
    return Replica(plan, ruled, meetings, logs, pairs)


@kernel
def passes(log_ratio: float, bits: int) -> bool:
    """True with the chance min(1, ratio)."""
    return log_ratio >= 0 or math.log(uniform(bits)) < log_ratio


@kernel
def is_passed_over(is_linked: bool, bits: int) -> bool:
    """Whether to skip a pair that is linked only through other districts, and so can seldom move.

    That depends on the pair's union alone, so it favours neither direction of a move.
    """
    return is_linked and below(bits, LINKED_PAIR_EVERY) != 0


@kernel
def seam_totals(target: Target, seam: Array) -> tuple[int, float]:
    """The total chance of a seam's edges, and their total loss."""
    chance, loss = 0, 0.0
    for edge in seam:
        chance += target.chance[edge]
        loss += target.loss[edge]
    return chance, loss


@kernel_part
def apply_split(
    target: Target, replica: Replica, cells: Cells, side: Array, a: int, b: int
) -> tuple[int, int, int, float]:
    """Make two sides, cut from a nested tree, districts a and b, unless the target forbids it.

    Returns the outcome, the districts of the two sides, and the logarithm of the energy's factor
    in the ratio. A split that has MOVED must in the end be confirmed or declined.
    """
    merged, ruled = cells.merged, replica.ruled
    for v, unit in enumerate(units_of(cells)):
        merged.side[u64(v)] = side[unit] == SECOND
    a, b = keep_first_number(merged, replica.plan, a, b)
    if makes_cycle(target.nested.hierarchy, cells, side, a, b, replica.meetings):
        ruled.rejections[HIERARCHY] += 1
        return REJECTED, a, b, 0.0
    before = energy(ruled)
    outcome = try_split(ruled, merged, replica.plan, a, b)
    return outcome, a, b, target.beta * (before - energy(ruled))


@kernel_part
def confirm(
    target: Target, replica: Replica, space: Space, a: int, b: int, loss: float, bits: int
) -> bool:
    """Take the last stage of the test, given the guess `loss` that earlier stages used."""
    if target.gamma:
        new, logs = space.new_log_trees, replica.log_trees
        for i in range(2):
            new[i] = log_trees(target.nested, replica.plan, u32(b if i else a), space.elimination)
        surprise = (new[0] + new[1]) - (logs[a] + logs[b]) + loss
        if not passes(-target.beta * target.gamma * surprise, bits):
            return False
        logs[a], logs[b] = new[0], new[1]
    adopt(replica.meetings)
    return True


@kernel_part
def decline(replica: Replica, cells: Cells, a: int, b: int) -> None:
    """Undo a split that has been applied."""
    replica.ruled.rejections[DECLINED] += 1
    take_back(replica.ruled, cells.merged, replica.plan, a, b)
