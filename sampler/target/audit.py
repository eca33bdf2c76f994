"""Checks that plans respect an ensemble's hierarchy, with none of the code that proposes them."""

import numpy as np

from manymaps.jit import Array, frozen, kernel
from manymaps.sampler.core.changes import Changes
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.sums import make_terms, row_sums
from manymaps.sampler.problem import Problem
from manymaps.sampler.settings import EnsembleSettings
from manymaps.sampler.target.settings import TargetSettings
from manymaps.sampler.trees.hierarchy import nested_regions


def level_audits(settings: EnsembleSettings, problem: Problem) -> dict[str, "LevelAudit"]:
    """The check of each level of an ensemble's hierarchy, if it has one, by column."""
    columns = settings.hierarchy if isinstance(settings, TargetSettings) else []
    hierarchy = nested_regions(problem.graph, [problem.regions[name] for name in columns])
    return {
        name: LevelAudit(problem.graph, region, problem.districts)
        for name, region in zip(columns, hierarchy.region, strict=True)
    }


class LevelAudit:
    """The check of one level of a hierarchy, whose regions are given by unit."""

    def __init__(self, graph: Graph, region: Array, districts: int) -> None:
        self._region, self._districts = frozen(region - region.min(), np.int64), districts
        edges = np.column_stack([graph.tail, graph.head]).astype(np.int64)
        none = np.zeros((0, len(edges)), np.int64)
        self._terms = make_terms(edges, np.array([graph.population]), none, self._region)

    def first_breach(self, changes: Changes) -> int:
        """The first step whose plan does not respect the level, or 0. The plans must be whole."""
        size, districts = np.bincount(self._region), self._districts
        return _first_breach(
            Changes(*(frozen(column, np.int64) for column in changes)),
            frozen(row_sums(self._terms, changes)[:, -1], np.int64),
            self._region,
            size,
            np.zeros_like(size),
            np.zeros((districts, districts + 1), np.int64),
            np.zeros(districts + len(size), np.int64),
        )


@kernel
def _first_breach(
    changes: Changes,
    fragments: Array,
    region: Array,
    size: Array,
    held: Array,
    split: Array,
    parent: Array,
) -> int:
    """A district's row of `split` has how many regions it holds in part, and then those."""
    steps = changes.first_step
    for row in range(len(steps)):
        runs = changes.runs[changes.offset[row] : changes.offset[row + 1]]
        own, met = split[changes.district[row]], 0
        own[0] = 0
        for run in range(0, len(runs), 2):
            for each in region[runs[run] : runs[run + 1]]:
                met += held[each] == 0
                held[each] += 1
        if fragments[row] != met:
            return steps[row]
        for run in range(0, len(runs), 2):
            for each in region[runs[run] : runs[run + 1]]:
                if 0 < held[each] < size[each]:
                    own[0] += 1
                    if own[0] == len(own):  # two of them must lead to the same district
                        return steps[row]
                    own[own[0]] = each
                held[each] = 0
        if (row + 1 == len(steps) or steps[row + 1] != steps[row]) and _has_cycle(split, parent):
            return steps[row]
    return 0


@kernel
def _has_cycle(split: Array, parent: Array) -> bool:
    """`parent` is a forest on the districts and then the regions, of those that are joined."""
    districts = len(split)
    for district in range(districts):
        parent[district] = district
        for each in split[district, 1 : split[district, 0] + 1]:
            parent[districts + each] = districts + each
    for district in range(districts):
        for each in split[district, 1 : split[district, 0] + 1]:
            root = districts + each
            while parent[root] != root:
                root = parent[root]
            if root == district:
                return True
            parent[root] = district
    return False
