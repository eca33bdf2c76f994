"""Draws a spanning tree that respects a hierarchy of regions, only as far as its cuts need.

It is a tree by Wilson's algorithm on the parts of each cell. Those trees are independent, so a
cell that cannot hold a cut is never opened. With no hierarchy, the only cell opened is the whole.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, kernel, u32, u64
from manymaps.sampler.core.merged_pair import NODES
from manymaps.sampler.core.partition import END
from manymaps.sampler.core.streams import draw
from manymaps.sampler.trees.cells import Cells, Terrain, most_cells
from manymaps.sampler.trees.wilson import IN_TREE, any_arrow, walk_to_tree

MIXED = 2  # in place of a side, for a cell that holds the cut


class Wanted(NamedTuple):
    """Which of a tree's edges are cuts."""

    least: int  # people below the edge
    most: int
    inner: bool  # whether it may lie inside a region


class NestedTree(NamedTuple):
    """All by cell, except `order` and `cuts`. A cell's arrow to its parent is its walk's `behind`."""

    below: Array  # the people in its subtree
    order: Array  # like the cells' `parts`, but each before its parent, so the root is last
    cuts: Array  # the cells whose arrow leaves the wanted number of people below it
    near: Array  # its node from which its arrow leaves; for a root, that of the cell that holds it
    far: Array  # the node at which its arrow arrives
    depth: Array
    heaviest: Array  # the most people in one subtree that hangs from it
    first_hanging: Array  # those subtrees, as a linked list
    next_hanging: Array
    follows: Array  # the next in `order`
    opened: Array  # a queue
    side: Array


def empty_nested_tree(terrain: Terrain) -> NestedTree:
    """Space for a tree on any part of the graph."""
    types = {"below": np.int64, "heaviest": np.int64, "side": np.uint8}
    count = most_cells(terrain)
    return NestedTree(*(np.empty(count, types.get(name, np.uint32)) for name in NestedTree._fields))


@kernel
def draw_nested(
    cells: Cells, tree: NestedTree, root: int, wanted: Wanted, weighted: bool, stream: int
) -> tuple[int, int]:
    """Draw a tree rooted at a node, and list the cuts that are wanted.

    Returns how many there are, and how many steps the walks took.
    """
    top, (least, most, inner) = u32(cells.merged.size[NODES]), wanted
    tree.opened[0], tree.depth[top], tree.near[top], tree.first_hanging[top] = top, 0, root, END
    done, queued, cuts, steps = 0, 1, u64(0), u64(0)
    while done < queued:
        cell, done = tree.opened[done], done + 1
        first, stop = cells.first_part[cell], cells.first_part[cell + u64(1)]
        parts, order = cells.parts[first:stop], tree.order[first:stop]
        depth = u64(tree.depth[cell]) + u64(1)
        of, are_nodes = cells.of[depth], depth + u64(1) == len(cells.of)
        _hang(cells, tree, cell, parts, of, are_nodes)
        order[-1] = of[tree.near[cell]]
        tree.near[order[-1]] = tree.near[cell]
        steps += _walk(cells, tree, parts, order, weighted, draw(stream, cell))
        for part in order[:-1]:
            if u64(tree.below[part] - least) <= u64(most - least):
                tree.cuts[cuts] = part
                cuts += u64(1)
        if are_nodes:
            continue
        _join(cells, tree, order, of)
        for part in order:
            # An edge inside has no more people below than the part, and each subtree on one side.
            if inner and tree.below[part] >= least and tree.heaviest[part] <= most:
                tree.opened[queued], tree.depth[part] = part, depth
                queued += 1
    return cuts, steps


@kernel
def _hang(
    cells: Cells, tree: NestedTree, cell: int, parts: Array, of: Array, are_nodes: bool
) -> None:
    """Give each part its own people, and the subtrees of other cells that hang from it."""
    for part in parts:
        tree.below[part] = cells.graph.population[part]
    for i in range(0 if are_nodes else len(parts)):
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
    cells: Cells, tree: NestedTree, parts: Array, order: Array, weighted: bool, stream: int
) -> int:
    """Draw a tree on the parts, towards the last of `order`; fill that, and sum the subtrees.

    Each branch ends on an earlier one. So the branches, latest first, list children before parents.
    """
    walk, steps, latest = cells.walk, u64(0), u32(0)
    if len(parts) == 1:
        return steps
    for part in parts:
        walk.ahead[part] = any_arrow(walk, part, draw(stream, steps), weighted)
        steps += u64(1)
    walk.ahead[order[-1]] = IN_TREE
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
def _join(cells: Cells, tree: NestedTree, order: Array, of: Array) -> None:
    """Find the nodes at the ends of each part's arrow, and hang the part from its parent."""
    for part in order[:-1]:
        edge = edge_above(cells, part)
        tail, head = cells.merged.tail[edge], cells.merged.head[edge]
        tree.near[part], tree.far[part] = (tail, head) if of[tail] == part else (head, tail)
        _attach(tree, part, u32(cells.walk.behind[part]))


@kernel
def edge_above(cells: Cells, cell: int) -> int:
    """The pair's edge by which the tree leaves a cell."""
    return u32(cells.walk.behind[cell] >> u64(32))


@kernel
def mark_nested_sides(cells: Cells, tree: NestedTree, cut: int, side: Array) -> None:
    """Put the nodes below the arrow of the cell `cut` on side 1, and the rest on side 0."""
    top, flat = u32(cells.merged.size[NODES]), len(cells.of) == 2
    marks, mixed, cell = side if flat else tree.side, u32(END), u32(cut)
    while cell != top:
        cell = top if flat else cells.whole[cell]
        first, stop = u64(cells.first_part[cell]), u64(cells.first_part[cell + u64(1)])
        root = tree.order[stop - u64(1)]
        marks[root] = MIXED if root == mixed else 0
        for i in range(u64(1), stop - first):
            part = tree.order[stop - u64(1) - i]
            mark = marks[u32(cells.walk.behind[part])]
            if mark == MIXED:
                mark = _side_of(cells, marks, tree.far[part], u64(tree.depth[mixed]))
            marks[part] = MIXED if part == mixed else mark | (part == cut)
        mixed = cell
    for v in range(u32(0) if flat else top):
        side[v] = _side_of(cells, marks, u32(v), u64(0))


@kernel
def _side_of(cells: Cells, marks: Array, v: int, depth: int) -> int:
    """The side of a node whose cell at this depth holds the cut."""
    depth += u64(1)
    while marks[cells.of[depth, v]] == MIXED:
        depth += u64(1)
    return marks[cells.of[depth, v]]
