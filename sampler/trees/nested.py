"""Draws a spanning tree that respects a hierarchy of regions, only as far as its cuts need.

It is a tree by Wilson's algorithm on the parts of each cell. Those trees are independent, so a
cell that cannot hold a cut is never opened. With no hierarchy, the only cell opened is the whole.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, kernel_part, u32, u64
from manymaps.sampler.core.partition import END
from manymaps.sampler.core.streams import draw
from manymaps.sampler.trees.cells import (
    BOTH,
    FIRST,
    SECOND,
    Cells,
    lay_out_cell,
    parts_of,
    wholes_of,
)
from manymaps.sampler.trees.nested_graph import NestedGraph
from manymaps.sampler.trees.wilson import IN_TREE, any_arrow, walk_to_tree

ANY_SIZE = np.inf
MOST_SUMS = 64  # of the subtrees that hang from a region; with more, it is just opened


class Wanted(NamedTuple):
    """Which of a tree's edges are cuts."""

    least: int  # people below the edge
    most: int
    largest: float  # it may lie inside a region of at most so many units


class NestedTree(NamedTuple):
    """All by cell, except the lists. A cell's arrow to its parent is its walk's `behind`."""

    below: Array  # the people in its subtree
    order: Array  # like the cells' `parts`, but each before its parent, so the root is last
    cuts: Array  # the cells whose arrow leaves the wanted number of people below it
    near: Array  # its unit from which its arrow leaves; for a root, that of the cell that holds it
    far: Array  # the unit at which its arrow arrives
    depth: Array
    heaviest: Array  # the most people in one subtree that hangs from it
    first_hanging: Array  # those subtrees, as a linked list
    next_hanging: Array
    follows: Array  # the next in `order`
    opened: Array  # a queue
    sums: Array  # a list for `_could_hold`


def empty_nested_tree(nested: NestedGraph) -> NestedTree:
    """Space for a tree on any part of the graph."""
    types = {"below": np.int64, "heaviest": np.int64, "sums": np.int64}
    count = max(len(nested.whole), MOST_SUMS)
    return NestedTree(*(np.empty(count, types.get(name, np.uint32)) for name in NestedTree._fields))


@kernel
def draw_nested(
    nested: NestedGraph, cells: Cells, tree: NestedTree, root: int, wanted: Wanted, stream: int
) -> tuple[int, int]:
    """Draw a tree rooted at a unit, and list the cuts that are wanted.

    Returns how many there are, and how many steps the walks took.
    """
    top, (least, most, largest) = u32(len(nested.whole) - 1), wanted
    tree.opened[0], tree.depth[top], tree.near[top], tree.first_hanging[top] = top, 0, root, END
    done, queued, cuts, steps = 0, 1, u64(0), u64(0)
    while done < queued:
        cell, done = tree.opened[done], done + 1
        lay_out_cell(nested, cells, cell)
        parts, order = parts_of(nested, cells, cell), _order_of(nested, cells, tree, cell)
        depth = u64(tree.depth[cell]) + u64(1)
        of, are_units = nested.of[depth], depth + u64(1) == len(nested.of)
        _hang(cells, tree, cell, parts, of, are_units)
        order[-1] = of[tree.near[cell]]
        tree.near[order[-1]] = tree.near[cell]
        hub = cells.hub[cell]
        steps += _walk(cells, tree, parts, order, hub, nested.weighted, draw(stream, cell))
        for part in order[:-1]:
            if u64(tree.below[part] - least) <= u64(most - least):
                tree.cuts[cuts] = part
                cuts += u64(1)
        if are_units:
            continue
        _join(nested, cells, tree, order, of)
        for part in order:
            # An edge inside has no more people below than the part, and each subtree on one side.
            if (tree.below[part] < least) | (tree.heaviest[part] > most):
                continue
            is_small = nested.hierarchy.units[part - len(cells.was)] <= largest
            if is_small and _could_hold(tree, part, least - cells.people[part], most):
                tree.opened[queued], tree.depth[part] = part, depth
                queued += 1
    return cuts, steps


@kernel
def _could_hold(tree: NestedTree, region: int, least: int, most: int) -> bool:
    """Whether some set of the subtrees that hang from a region could have so many people in all."""
    sums, count, hanging, found = tree.sums, u64(1), tree.first_hanging[region], least <= 0
    sums[0] = 0
    while hanging != END and count < MOST_SUMS:
        for i in range(count):
            sums[count + i] = people = sums[i] + tree.below[hanging]
            found |= (least <= people) & (people <= most)
        count, hanging = count * u64(2), tree.next_hanging[hanging]
    return found or hanging != END


@kernel_part
def _order_of(nested: NestedGraph, cells: Cells, tree: NestedTree, cell: int) -> Array:
    first = u64(nested.first_part[cell])
    return tree.order[first : first + cells.part_count[cell]]


@kernel
def _hang(
    cells: Cells, tree: NestedTree, cell: int, parts: Array, of: Array, are_units: bool
) -> None:
    """Give each part its own people, and the subtrees of other cells that hang from it."""
    for part in parts:
        tree.below[part] = cells.people[part]
    for i in range(0 if are_units else len(parts)):
        tree.heaviest[parts[i]], tree.first_hanging[parts[i]] = 0, END
    hanging = tree.first_hanging[cell]
    while hanging != END:
        following, part = tree.next_hanging[hanging], of[tree.far[hanging]]
        tree.below[part] += tree.below[hanging]
        _attach(tree, hanging, part)
        hanging = following


@kernel
def _attach(tree: NestedTree, hanging: int, part: int) -> None:
    tree.heaviest[part] = max(tree.heaviest[part], tree.below[hanging])
    tree.next_hanging[hanging], tree.first_hanging[part] = tree.first_hanging[part], hanging


@kernel
def _walk(
    cells: Cells,
    tree: NestedTree,
    parts: Array,
    order: Array,
    hub: int,
    weighted: bool,
    stream: int,
) -> int:
    """Draw a tree on the parts, towards the last of `order`; fill that, and sum the subtrees.

    The first branch is a walk from that root to the hub, turned round, since walks find the hub
    sooner. Each later branch ends on an earlier one. So the branches, latest first, list
    children before parents.
    """
    walk, steps, latest = cells.walk, u64(0), hub
    if len(parts) == 1:
        return steps
    for part in parts:
        walk.ahead[part] = any_arrow(walk, part, draw(stream, steps), weighted)
        steps += u64(1)
    walk.ahead[hub], v = IN_TREE, order[-1]
    steps = walk_to_tree(walk, u64(v), stream, steps, weighted)[1]
    arrow = walk.behind[v]
    while v != hub:
        child, onward = u32(arrow), walk.behind[u32(arrow)]
        walk.behind[child] = arrow >> u64(32) << u64(32) | v
        walk.ahead[v], tree.follows[child] = IN_TREE, v
        v, arrow = child, onward
    for start in parts:
        if walk.ahead[start] != IN_TREE:
            end, steps = walk_to_tree(walk, u64(start), stream, steps, weighted)
            v = last = start
            while v != end:
                last, v = v, u32(walk.behind[v])
                walk.ahead[last], tree.follows[last] = IN_TREE, v
            tree.follows[last], latest = latest, start
    for i in range(u64(len(parts) - 1)):
        order[i] = latest
        tree.below[u32(walk.behind[latest])] += tree.below[latest]
        latest = tree.follows[latest]
    return steps


@kernel
def _join(nested: NestedGraph, cells: Cells, tree: NestedTree, order: Array, of: Array) -> None:
    """Find the units at the ends of each part's arrow, and hang the part from its parent."""
    for part in order[:-1]:
        edge = edge_above(cells, part)
        tail, head = nested.graph.tail[edge], nested.graph.head[edge]
        tree.near[part], tree.far[part] = (tail, head) if of[tail] == part else (head, tail)
        _attach(tree, part, u32(cells.walk.behind[part]))


@kernel
def edge_above(cells: Cells, cell: int) -> int:
    """The edge by which the tree leaves a cell."""
    return u32(cells.walk.behind[cell] >> u64(32))


@kernel
def mark_nested_sides(
    nested: NestedGraph, cells: Cells, tree: NestedTree, cut: int, side: Array
) -> None:
    """Put the cells below the arrow of the cell `cut` on the second side, and the rest on the first."""
    top, holder, cell = u32(len(nested.whole) - 1), u32(END), u32(cut)
    while cell != top:
        cell = nested.whole[cell]
        order = _order_of(nested, cells, tree, cell)
        side[order[-1]] = BOTH if order[-1] == holder else FIRST
        for i in range(u64(1), u64(len(order))):
            part = order[u64(len(order) - 1) - i]
            mark = side[u32(cells.walk.behind[part])]
            if mark == BOTH:
                mark = _side_of(nested, side, tree.far[part], u64(tree.depth[holder]))
            side[part] = BOTH if part == holder else SECOND if part == cut else mark
        holder = cell
    for region in wholes_of(cells)[-2::-1]:
        mark = side[region]
        if mark != BOTH:
            for part in parts_of(nested, cells, region):
                side[part] = mark


@kernel
def _side_of(nested: NestedGraph, side: Array, unit: int, depth: int) -> int:
    """The side of a unit whose cell at this depth holds the cut."""
    depth += u64(1)
    while side[nested.of[depth, unit]] == BOTH:
        depth += u64(1)
    return side[nested.of[depth, unit]]
