"""The target as the kernels take it.

A plan's weight is τ · g^β, where τ is its number of spanning forests, each counted by the product
of its λ, and g = τ^(−gamma) · exp(−energy). β is 1, except on the lower rungs of a tempering ladder.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, frozen, kernel
from manymaps.sampler.core.graph import Bounds
from manymaps.sampler.problem import Problem
from manymaps.sampler.target.settings import TargetSettings
from manymaps.sampler.trees.hierarchy import nested_regions
from manymaps.sampler.trees.nested_graph import NestedGraph, nested_graph
from manymaps.sampler.trees.wilson import refuse_wide_weights

# Chances are integers, so that their sums depend on the plan and not on the way to it.
LARGEST_CHANCE = 2**30
LOSS_PER_SHARE = 1.5  # of log τ, when an edge with some share of its ends' λ is cut


class Target(NamedTuple):
    """A target and its graph. What follows β tunes the proposals, and leaves the law as it is."""

    nested: NestedGraph
    bounds: Bounds
    gamma: float
    beta: float
    chance: Array  # by edge: in proportion to which a cut edge is drawn to join two trees
    cut_weight: Array  # chance / λ, in proportion to which a tree's edge is drawn to be cut
    loss: Array  # a guess at how much log τ falls if the edge is cut
    typical_region: float  # merge-split seldom looks inside one with many more units than this


def compile_target(settings: TargetSettings, problem: Problem, inner_chance: float) -> Target:
    """The target of an ensemble. An edge's chance has a factor for each region that it lies in."""
    refuse_wide_weights(settings.weights, problem.weights)
    graph = problem.graph
    hierarchy = nested_regions(graph, [problem.regions[name] for name in settings.hierarchy])
    nested = nested_graph(graph, hierarchy)
    coarsest = max(1, int(np.count_nonzero(hierarchy.level == 0)))
    wanted = graph.weight * inner_chance ** hierarchy.depth.astype(float)
    chance = np.ceil(wanted / wanted.max() * LARGEST_CHANCE)

    # An edge's ends are the regions, or else the units, that it runs between.
    depth = hierarchy.depth + 1
    ends = np.array([nested.of[depth, graph.tail], nested.of[depth, graph.head]])
    degree = np.bincount(ends.ravel(), np.tile(graph.weight, 2))
    return Target(
        nested=nested,
        bounds=problem.bounds,
        gamma=float(settings.gamma),
        beta=1.0,
        chance=frozen(chance, np.int64),
        cut_weight=frozen(
            chance / LARGEST_CHANCE / (graph.weight / graph.weight.max()), np.float64
        ),
        loss=frozen(LOSS_PER_SHARE * (graph.weight / degree[ends]).sum(axis=0), np.float64),
        # Nor is a region large beside the number of regions that two districts have.
        typical_region=max(len(graph.population) / coarsest, 2 * coarsest / problem.districts),
    )


@kernel
def balanced_range(target: Target, total: int) -> tuple[int, int]:
    """The fewest and most people that a cut may take from `total`, to leave both parts in bounds."""
    least, most = target.bounds
    return max(least, total - most), min(most, total - least)
