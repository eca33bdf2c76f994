"""Parallel tempering: a ladder of chains, from the plain target to the stated one, that swap plans.

Rung i of n has the target τ · g^β with β = i / (n − 1), and only the last is stored. Every so many
steps, one step of the stored chain is a round instead: the lower rungs catch up, and then the even
or the odd pairs of neighbours, in turn, are offered a swap.
"""

import math
from typing import Any, Protocol

import numpy as np

from manymaps.jit import Array, u64
from manymaps.sampler.core.budget import NEVER, Budget, new_budget, tick
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.partition import Partition, assign, partition
from manymaps.sampler.core.rules import RuleState, energy, rule_state
from manymaps.sampler.core.streams import draw, stream_key, uniform
from manymaps.sampler.method import ChainState
from manymaps.sampler.target.acceptance import Replica, Space
from manymaps.sampler.target.target import Target

STEPS_PER_DISTRICT = 2  # between two rounds
# The saved arrays: the lower rungs' plans, end to end; by rung, the end of the ladder that its plan
# was at last; by pair of rungs, the swaps offered and made; and the count of round trips.
PLANS, CAME_FROM, OFFERS, SWAPS, TRIPS = "rungs", "came from", "offers", "swaps", "round_trips"
NEITHER, BOTTOM, TOP = range(3)


class Walker(Protocol):
    """What tempering needs of a chain. `TargetChain` describes these."""

    target: Target

    def replica(self, space: Space, plan: Partition, ruled: RuleState) -> Replica: ...

    def walk(
        self,
        target: Target,
        replica: Replica,
        space: Space,
        key: Any,
        steps: int,
        budget: Budget,
        log: ChangeLog,
    ) -> bool: ...


def temper(
    chain: Walker, rungs: int, space: Space, state: ChainState, key: Any, budget: Budget
) -> None:
    """Advance a chain with its ladder, whose lower rungs start from the same plan."""
    saved, districts = state.saved, len(state.plan.first_run)
    if PLANS not in saved:
        saved[PLANS] = np.tile(state.plan.district, rungs - 1)
        saved[CAME_FROM], saved[TRIPS] = np.full(rungs, NEITHER), np.zeros(1, np.int64)
        saved[OFFERS], saved[SWAPS] = np.zeros((2, rungs - 1), np.int64)
    plans = [partition(each, districts) for each in saved[PLANS].reshape(rungs - 1, -1)]
    ladder = [chain.replica(space, plan, rule_state(state.rules.rules, plan)) for plan in plans]
    ladder.append(chain.replica(space, state.plan, state.rules))
    targets = [chain.target._replace(beta=rung / (rungs - 1)) for rung in range(rungs)]
    # One more than a multiple, so that a round does not always take the same district's turn.
    period, going = STEPS_PER_DISTRICT * districts + 1, True
    while going:
        rounds, place = divmod(int(budget.step), period)
        if place < period - 1:
            steps = period - 1 - place
            going = chain.walk(chain.target, ladder[-1], space, key, steps, budget, state.log)
            continue
        for rung in range(rungs - 1):
            own = new_budget(rounds * (period - 1), NEVER, 0, NEVER)
            stream = stream_key(int(key), "rung", rung)
            chain.walk(targets[rung], ladder[rung], space, stream, period - 1, own, state.log)
            budget.effort -= NEVER - own.effort + 5_000
            budget.trees += own.trees
        top = ladder[-1]
        _swap(ladder, targets, rounds % 2, stream_key(int(key), "round", rounds), saved)
        moved = ladder[-1] is not top and _take_over(top, ladder, state.rules.rejections)
        going = tick(budget, ladder[-1].plan, state.log, moved)
    saved[PLANS] = np.concatenate([each.plan.district for each in ladder[:-1]])
    assign(state.plan, ladder[-1].plan.district)


def _swap(
    ladder: list[Replica], targets: list[Target], first: int, key: Any, saved: dict[str, Array]
) -> None:
    """Offer a swap to every other pair of neighbouring rungs, from the rung `first` up."""
    came_from = saved[CAME_FROM]
    for low in range(first, len(ladder) - 1, 2):
        high = low + 1
        gap = _cost(targets[high], ladder[high]) - _cost(targets[low], ladder[low])
        log_ratio = (targets[high].beta - targets[low].beta) * gap
        saved[OFFERS][low] += 1
        if math.log(uniform(u64(draw(key, low)))) < log_ratio:
            ladder[low], ladder[high] = ladder[high], ladder[low]
            came_from[[low, high]] = came_from[[high, low]]
            saved[SWAPS][low] += 1
    # A round trip is a plan's way from the bottom to the top and back.
    saved[TRIPS] += came_from[0] == TOP
    came_from[0] = BOTTOM
    if came_from[-1] == BOTTOM:
        came_from[-1] = TOP


def _cost(target: Target, replica: Replica) -> float:
    """U = −log g, for a replica's plan."""
    return target.gamma * math.fsum(replica.log_trees) + energy(replica.ruled)


def _take_over(old: Replica, ladder: list[Replica], rejections: Array) -> bool:
    """Make the replica that has reached the top the stored one; return whether its plan differs."""
    new = ladder[-1]
    ladder[-2] = old._replace(ruled=old.ruled._replace(rejections=new.ruled.rejections))
    ladder[-1] = new._replace(ruled=new.ruled._replace(rejections=rejections))
    new.plan.is_redrawn[:], new.plan.redrawn[:] = True, np.arange(len(new.plan.redrawn))
    return not np.array_equal(old.plan.district, new.plan.district)


def ladder_counts(saved: dict[str, Array]) -> dict[str, list[int]] | None:
    """A tempered chain's offers, swaps and round trips since it began, burn-in included."""
    return (
        {name: saved[name].tolist() for name in (OFFERS, SWAPS, TRIPS)} if PLANS in saved else None
    )
