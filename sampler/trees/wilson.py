"""Wilson's algorithm: a spanning tree with a chance in proportion to the product of its λ."""

from typing import NamedTuple

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.merged_pair import EDGES, NODES, MergedPair
from manymaps.sampler.core.streams import draw, uniform
from manymaps.sampler.trees.tree import Tree, peel

MAX_RANGE = 10**4  # of λ: beyond it, a walk can be trapped between strong edges for very long
MAX_WALK = 2**35
FEW_ARROWS = 8
IN_TREE = 0xFFFFFFFF  # in place of an arrow's node


class Walk(NamedTuple):
    """A merged pair's adjacency lists, and the state of a walk on them.

    An arrow is an edge's number, and in its low half the node across that edge.
    """

    first: Array  # by node, and one more: its first slot
    stop: Array  # by node: one past its last slot
    arrow: Array  # by slot
    share: Array  # by slot: of its node's λ, the share in this and its earlier slots
    ahead: Array  # by node: the arrow by which the walk will next leave it
    behind: Array  # by node: the arrow by which it last did


def refuse_wide_weights(name: str | None, weights: Array) -> None:
    """Refuse a λ on which Wilson's walks would not end, and give the `mute` that would do."""
    least, most = weights.min(), weights.max()
    if least * MAX_RANGE < most:
        raise InputError(
            f'λ "{name}" runs from {least:.3g} to {most:.3g}, and with uniform spanning trees a range'
            f" over {MAX_RANGE:,} would make the walk endless.",
            f"Add mute = {most / MAX_RANGE * 1.1:.2g} or more.",
        )


def empty_walk(graph: Graph) -> Walk:
    """Space for Wilson's walks on any part of the graph."""
    units, slots = len(graph.population), 2 * len(graph.tail)
    first = np.empty(units + 1, np.uint32)
    return Walk(
        first=first,
        stop=first[1:],
        arrow=np.empty(slots, np.uint64),
        share=np.empty(slots, np.float64),
        ahead=np.empty(units, np.uint64),
        behind=np.empty(units, np.uint64),
    )


@kernel
def lay_out(merged: MergedPair, walk: Walk, weighted: bool) -> None:
    """Build the adjacency lists of a merged pair, with each edge's chance if it is `weighted`."""
    nodes, edges, first = u64(merged.size[NODES]), u64(merged.size[EDGES]), walk.first
    for v in range(nodes + u64(1)):
        first[v] = 0
    # Four quarters at once, since consecutive edges share ends and would wait on each other.
    quarter = (edges + u64(3)) >> u64(2)
    for i in range(quarter):
        for lane in range(4):
            edge = i + u64(lane) * quarter
            if edge < edges:
                first[merged.tail[edge]] += u32(1)
                first[merged.head[edge]] += u32(1)
    slots = u32(0)
    for v in range(nodes + u64(1)):
        slots = u32(slots + first[v])
        first[v] = slots
    for i in range(quarter):
        for lane in range(4):
            edge = i + u64(lane) * quarter
            if edge < edges:
                a, b = merged.tail[edge], merged.head[edge]
                at_a, at_b = first[a] - u64(1), first[b] - u64(1)
                first[a], first[b] = at_a, at_b
                walk.arrow[at_a], walk.arrow[at_b] = edge << u64(32) | b, edge << u64(32) | a
    for v in range(nodes if weighted else u64(0)):
        share_out(walk, v, merged.weight)


@kernel
def share_out(walk: Walk, v: int, weight: Array) -> None:
    """Fill `share` for a node's arrows, from λ by edge."""
    total = 0.0
    for slot in range(walk.first[v], walk.stop[v]):
        total += weight[walk.arrow[slot] >> u64(32)]
        walk.share[slot] = total
    for slot in range(walk.first[v], walk.stop[v]):
        walk.share[slot] /= total


@kernel
def any_arrow(walk: Walk, v: int, bits: int, weighted: bool) -> int:
    """One of a node's arrows, with a chance in proportion to its λ."""
    slot = u64(walk.first[v])
    if weighted:
        # Most nodes have few arrows, and counting among those spares an unpredictable branch.
        bar, first, last = uniform(bits), slot, walk.stop[v] - u64(1)
        for i in range(FEW_ARROWS):
            slot += u64(walk.share[min(first + u64(i), last)] < bar)
        while walk.share[slot] < bar:
            slot += u64(1)
        return walk.arrow[slot]
    return walk.arrow[slot + ((bits >> u64(24)) * (walk.stop[v] - slot) >> u64(40))]


@kernel
def walk_to_tree(walk: Walk, v: int, stream: int, steps: int, weighted: bool) -> tuple[int, int]:
    """Walk from a node until the tree; return where the walk ends, and the new count of steps.

    Each node's next arrow is drawn one visit early, so that a step waits on one load alone.
    """
    while walk.ahead[v] != IN_TREE:
        arrow = walk.behind[v] = walk.ahead[v]
        walk.ahead[v] = any_arrow(walk, v, draw(stream, steps), weighted)
        v, steps = u64(u32(arrow)), steps + u64(1)
        if steps > MAX_WALK:
            raise RuntimeError("a random walk did not end; soften λ with `mute`")
    return v, steps


@kernel
def walk_tree(merged: MergedPair, walk: Walk, stream: int, weighted: bool, tree: Tree) -> int:
    """Draw a tree on a merged pair that has been laid out; return how many steps the walks took."""
    nodes, ahead, behind = u64(merged.size[NODES]), walk.ahead, walk.behind
    root = u64(0)  # any gives the same law, and one of high degree is found soonest
    for v in range(nodes):
        ahead[v] = any_arrow(walk, v, draw(stream, v), weighted)
        root = max(root, u64(walk.first[v + u64(1)] - walk.first[v]) << u64(32) | v)
    ahead[u32(root)] = IN_TREE
    steps, found = nodes, u64(0)
    for start in range(nodes):
        first_step = steps
        end, steps = walk_to_tree(walk, start, stream, steps, weighted)
        # Following only the last exit from each node erases the walk's loops.
        if steps > first_step:
            v = start
            while v != end:
                ahead[v], tree.edges[found] = IN_TREE, behind[v] >> u64(32)
                v, found = u64(u32(behind[v])), found + u64(1)
    peel(merged, tree)
    return steps
