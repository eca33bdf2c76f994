"""Random start plans that respect a hierarchy.

Cutting a tree that respects the hierarchy keeps a plan within it. So an area is cut in two again
and again, each side with a whole number of districts, and a dead end sends it back a cut.
"""

from typing import Any

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array, u32
from manymaps.sampler.core.frozen import Frozen
from manymaps.sampler.core.partition import partition
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.target.target import Target
from manymaps.sampler.trees.cells import SECOND, empty_cells, gather
from manymaps.sampler.trees.hierarchy import find_breach
from manymaps.sampler.trees.nested import (
    ANY_SIZE,
    Wanted,
    draw_nested,
    empty_nested_tree,
    mark_nested_sides,
)

CUTS_PER_AREA, TREES_PER_CUT = 4, 100
TREES, TREES_PER_DISTRICT = 100_000, 2_000  # for a whole plan


def random_nested_plan(target: Target, districts: int, frozen: Frozen | None, stream: Any) -> Array:
    """A contiguous plan within tolerance that respects the hierarchy and keeps frozen districts."""
    if frozen is None:
        plan, groups = np.zeros(len(target.nested.graph.population), int), [np.arange(districts)]
    else:
        plan, groups = frozen.plan.copy(), _free_groups(target, frozen)
    divider = _Divider(target, stream, TREES + TREES_PER_DISTRICT * districts)
    for group in groups:
        units = np.flatnonzero(np.isin(plan, group))
        while (division := divider.divide(units, len(group))) is None:
            if divider.trees >= divider.limit:
                raise InputError(
                    f"no random plan of {districts} districts met both the tolerance and the"
                    f" hierarchy in {divider.trees:,} trees.",
                    "Raise the tolerance, drop a level of the hierarchy, or name a plan as `start`.",
                )
        plan[units] = group[division]
    return plan.astype(np.uint16)


def _free_groups(target: Target, frozen: Frozen) -> list[Array]:
    """The districts that are not frozen, merged for as long as the plan respects the hierarchy."""
    graph, hierarchy, plan = target.nested.graph, target.nested.hierarchy, frozen.plan
    # Districts that share a region go first, since merging those never makes a cycle.
    edges = np.argsort(-hierarchy.depth.astype(int), kind="stable")
    pairs = np.sort(np.column_stack([plan[graph.tail[edges]], plan[graph.head[edges]]]), axis=1)
    group = np.arange(len(frozen.districts))
    for a, b in dict.fromkeys(map(tuple, pairs[~frozen.districts[pairs].any(axis=1)].tolist())):
        merged = np.where(group == group[b], group[a], group)
        if group[a] != group[b] and find_breach(graph, hierarchy, merged[plan]) is None:
            group = merged
    return [np.flatnonzero(group == each) for each in np.unique(group)]


class _Divider:
    """Divides areas into districts, until it has drawn `limit` trees."""

    def __init__(self, target: Target, stream: Any, limit: int) -> None:
        self.trees, self.limit = 0, limit
        self._nested, self._bounds, self._stream = target.nested, target.bounds, int(stream)
        self._cells, self._tree = empty_cells(target.nested), empty_nested_tree(target.nested)

    def divide(self, units: Array, districts: int) -> Array | None:
        """Each of the units' district, from 0; None at a dead end."""
        division = np.zeros(len(units), int)
        if districts == 1:
            return division
        for _ in range(CUTS_PER_AREA):
            if self.trees >= self.limit or (cut := self._cut(units, districts)) is None:
                return None
            side, share = cut
            first = self.divide(units[side], share)
            rest = None if first is None else self.divide(units[~side], districts - share)
            if rest is not None:
                division[side], division[~side] = first, share + rest
                return division
        return None

    def _cut(self, units: Array, districts: int) -> tuple[Array, int] | None:
        """One side of a cut, and its number of districts. It is the most even of a tree's cuts."""
        nested, cells, tree, (least, most) = self._nested, self._cells, self._tree, self._bounds
        assignment = np.full(len(nested.graph.population), 2)
        assignment[units] = 0
        gather(nested, partition(assignment, 3), u32(0), u32(1), cells)
        total = int(nested.graph.population[units].sum())
        for attempt in range(TREES_PER_CUT):
            self.trees += 1
            key = stream_key(self._stream, self.trees)
            wanted = Wanted(0, total, ANY_SIZE)
            count = draw_nested(nested, cells, tree, u32(units[0]), wanted, key)[0]
            below = tree.below[tree.cuts[:count]]
            share = np.clip(np.rint(below * (districts / total)), 1, districts - 1).astype(int)
            people, shares = np.array([below, total - below]), np.array([share, districts - share])
            # A side that is to be cut again needs room to spare, which later tries give up.
            spare = (shares - 1) * ((most - least) // 2) * max(0, 0.8 - attempt / TREES_PER_CUT * 2)
            fits = (shares * least + spare <= people) & (people <= shares * most - spare)
            if (valid := np.flatnonzero(fits.all(axis=0))).size:
                best = valid[shares.min(axis=0)[valid].argmax()]
                side = np.empty(len(nested.whole), np.uint8)
                mark_nested_sides(nested, cells, tree, tree.cuts[best], side)
                return side[units] == SECOND, int(share[best])
        return None
