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
from manymaps.sampler.trees.cells import Terrain, terrain_of
from manymaps.sampler.trees.hierarchy import nested_regions
from manymaps.sampler.trees.wilson import refuse_wide_weights

# Chances are integers, so that their sums depend on the plan and not on the way to it.
LARGEST_CHANCE = 2**30
# How likely an edge inside a region is to be chosen, relative to one between regions. Which districts
# share a region changes only by way of a cut between regions, and a chain is slowest at that.
INNER_FAVOUR = 0.5
LOSS_PER_SHARE = 1.5  # of log τ, when an edge with some share of its ends' λ is cut


class Target(NamedTuple):
    """A target and its graph. The arrays, by edge, tune the proposals and leave the law as it is."""

    terrain: Terrain
    bounds: Bounds
    gamma: float
    beta: float
    chance: Array  # in proportion to which a cut edge is drawn to join two districts' trees
    favour: Array  # chance / λ, in proportion to which a tree's edge is drawn to be cut
    loss: Array  # a guess at how much log τ falls if the edge is cut


def compile_target(settings: TargetSettings, problem: Problem) -> Target:
    """The target of an ensemble."""
    refuse_wide_weights(settings.weights, problem.weights)
    graph = problem.graph
    hierarchy = nested_regions(graph, [problem.regions[name] for name in settings.hierarchy])
    wanted = graph.weight * INNER_FAVOUR ** hierarchy.depth.astype(float)
    chance = np.ceil(wanted / wanted.max() * LARGEST_CHANCE)

    # An edge's ends are the regions, or else the units, that it runs between.
    units = np.arange(len(graph.population)) + len(hierarchy.units)
    cells = np.vstack([hierarchy.region, units])
    ends = np.array([cells[hierarchy.depth, graph.tail], cells[hierarchy.depth, graph.head]])
    degree = np.bincount(ends.ravel(), np.tile(graph.weight, 2))
    return Target(
        terrain=terrain_of(graph, hierarchy),
        bounds=problem.bounds,
        gamma=float(settings.gamma),
        beta=1.0,
        chance=frozen(chance, np.int64),
        favour=frozen(chance / LARGEST_CHANCE / (graph.weight / graph.weight.max()), np.float64),
        loss=frozen(LOSS_PER_SHARE * (graph.weight / degree[ends]).sum(axis=0), np.float64),
    )


@kernel
def balanced_range(target: Target, total: int) -> tuple[int, int]:
    """The fewest and most people that a cut may take from `total`, to leave both parts in bounds."""
    least, most = target.bounds
    return max(least, total - most), min(most, total - least)
