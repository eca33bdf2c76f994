"""The arrays that a step needs to merge two districts and draw trees on them."""

from typing import NamedTuple

from manymaps.jit import Array
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.pairs import empty_contacts
from manymaps.sampler.trees.pair_cache import PairCache, empty_pair_cache
from manymaps.sampler.trees.tree import Tree, empty_tree


class Workspace(NamedTuple):
    """All the scratch space of a step, made once so that the step allocates nothing."""

    pairs: PairCache
    tree: Tree
    contacts: Array  # whether each two districts touch


def empty_workspace(graph: Graph, districts: int, room: int, keeps_contacts: bool) -> Workspace:
    """A workspace for plans on the graph, with that `room` in its cache of pairs."""
    contacts = empty_contacts(districts if keeps_contacts else 0)
    return Workspace(empty_pair_cache(graph, districts, room), empty_tree(graph), contacts)
