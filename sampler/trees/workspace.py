"""The arrays that a step needs to merge two districts and draw trees on them."""

from typing import NamedTuple

from manymaps.jit import Array
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import MergedPair, empty_merged_pair
from manymaps.sampler.core.pairs import empty_contacts
from manymaps.sampler.trees.tree import Tree, empty_tree
from manymaps.sampler.trees.wilson import Walk, empty_walk


class Workspace(NamedTuple):
    """All the scratch space of a step, made once so that the step allocates nothing."""

    merged: MergedPair
    tree: Tree
    walk: Walk
    contacts: Array  # whether each two districts touch


def empty_workspace(graph: Graph, districts: int) -> Workspace:
    """A workspace for the graph. With 0 `districts`, it keeps no table of contacts."""
    return Workspace(
        empty_merged_pair(graph), empty_tree(graph), empty_walk(graph), empty_contacts(districts)
    )
