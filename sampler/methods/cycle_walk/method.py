"""The Cycle Walk of DeFord, Herschlag and Mattingly, taken one pair of districts at a time.

A step visits some pairs of districts, as `visit.py` describes. The fresh trees that a visit draws
take the place of the authors' one-tree moves, so no tree is kept between steps.

A visit leaves the target as it is, and which pairs a step visits depends on no more than their
being adjacent, which a visit does not change.
"""

from typing import Any

from pydantic import Field

from manymaps.jit import Array, kernel, u32
from manymaps.sampler.core.budget import Budget, tick
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.pairs import empty_contacts, find_contacts, update_contacts
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.core.rules import is_frozen
from manymaps.sampler.core.streams import draw
from manymaps.sampler.methods.cycle_walk.forest import empty_forest
from manymaps.sampler.methods.cycle_walk.pair_sums import empty_pair_sums
from manymaps.sampler.methods.cycle_walk.visit import Visit, visit_pair
from manymaps.sampler.target.acceptance import Replica, Space
from manymaps.sampler.target.method import TargetChain
from manymaps.sampler.target.settings import TargetChainSettings
from manymaps.sampler.target.target import Target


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
        # More help little: the slowest scores need large moves, and those need fresh trees.
        least = 30 if self.hierarchy else 20 if self.energy else 8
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
    # Which districts share a region changes by way of cuts between regions, so those are preferred.
    inner_chance = 0.5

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
        sums = empty_pair_sums(replica.ruled.rules.formulas.terms)
        visit = Visit(self.settings.proposals(), empty_forest(self.problem.graph), sums)
        return _run(target, visit, replica, space, key, steps, budget, log)


@kernel
def _run(
    target: Target,
    visit: Visit,
    replica: Replica,
    space: Space,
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
                if visit_pair(target, visit, replica, space, a, b, key, budget):
                    update_contacts(target.nested.graph, plan, space.cells.merged, a, b, contacts)
                    moved = True
        budget.effort -= districts
        if not tick(budget, plan, log, moved):
            return False
    return True
