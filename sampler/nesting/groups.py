"""Draws a random nested plan by grouping House districts, or says why none exists.

Here a unit is a House district, and a set of units is the bits of an integer.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from manymaps.errors import InputError, listing
from manymaps.jit import Array
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.streams import draw, stream_key

ATTEMPTS = 12
GROUPS_PER_ATTEMPT = 3000  # tried, besides a few for each district


def neighbour_sets(graph: Graph) -> list[int]:
    """Each unit's neighbours, as a set."""
    return [sum(1 << v for v in graph.neighbours(u)) for u in range(len(graph.population))]


def members(units: int) -> Iterator[int]:
    """The units in a set, in ascending order."""
    while units:
        lowest = units & -units
        yield lowest.bit_length() - 1
        units ^= lowest


def groups(near: Sequence[int], unit: int, free: int, size: int, rank: Any = None) -> Iterator[int]:
    """Each connected set of `size` free units that holds `unit`, once; low `rank` first."""
    stack = [(1 << unit, near[unit] & free, free & ~(1 << unit))]
    while stack:
        group, frontier, free = stack.pop()
        if group.bit_count() == size:
            yield group
        elif frontier:
            # Either the next unit of the frontier is in the group, or it never will be.
            other = min(members(frontier), key=rank)
            free &= ~(1 << other)
            stack.append((group, frontier & free, free))
            stack.append((group | 1 << other, (frontier | near[other]) & free, free))


def stranded(near: Sequence[int], free: int, nest: int) -> int:
    """A connected piece of `free` whose size `nest` does not divide, or 0."""
    while free:
        piece = frontier = free & -free
        while frontier:
            reach = 0
            for unit in members(frontier):
                reach |= near[unit]
            frontier = reach & free & ~piece
            piece |= frontier
        if piece.bit_count() % nest:
            return piece
        free &= ~piece
    return 0


def random_nesting(graph: Graph, nest: int, stream: Any, names: Sequence[str]) -> Array:
    """A random plan of connected groups of `nest` units. It is not uniform among such plans."""
    near = neighbour_sets(graph)
    for attempt in range(ATTEMPTS):
        key = stream_key(int(stream), attempt)
        chosen, exhausted = _cover(near, nest, [draw(key, unit) for unit in range(len(near))])
        if chosen:
            plan = np.empty(len(near), np.uint16)
            for district, group in enumerate(chosen):
                plan[list(members(group))] = district
            return plan
        if exhausted or not attempt:
            refuse_uncoverable(near, nest, names)
        if exhausted:
            raise no_nesting(nest)
    raise InputError(
        f"no nesting of the House map was found in {ATTEMPTS} attempts.",
        "Name a nested plan as `start`; `manymaps nestings` counts them, and can write one.",
    )


def _cover(near: list[int], nest: int, luck: list[int]) -> tuple[list[int], bool]:
    """Backtrack, covering the most hemmed-in unit first. Also says if every way was tried."""
    free = (1 << len(near)) - 1
    chosen: list[int] = []

    def options(free: int) -> Iterator[int]:
        def rank(unit: int) -> tuple[int, int]:
            return (near[unit] & free).bit_count(), luck[unit]

        return groups(near, min(members(free), key=rank), free, nest, luck.__getitem__)

    stack = [options(free)]
    for _ in range(GROUPS_PER_ATTEMPT + 3 * len(near)):
        if (group := next(stack[-1], None)) is None:
            stack.pop()
            if not stack:
                return [], True
            free |= chosen.pop()
        elif not stranded(near, free & ~group, nest):
            chosen.append(group)
            if not (free := free & ~group):
                return chosen, False
            stack.append(options(free))
    return [], False


def refuse_uncoverable(near: list[int], nest: int, names: Sequence[str]) -> None:
    """Raise if some House district is in no Senate district that leaves the rest a chance."""
    everything = (1 << len(near)) - 1
    for unit in range(len(near)):
        for tried, group in enumerate(groups(near, unit, everything, nest)):
            if tried > 200 or not stranded(near, everything & ~group, nest):
                break
        else:
            left = stranded(near, everything & ~group, nest)
            raise InputError(
                f"House district {names[unit]} cannot be covered, so the map has no nesting.",
                f"Each connected set of {nest} that holds it cuts off a number of districts that"
                f" {nest} does not divide, such as {listing([names[i] for i in members(left)])}.",
            )


def no_nesting(nest: int) -> InputError:
    """The error for a House map that has no nested plan."""
    return InputError(
        f"the House map has no nesting: no way of grouping its districts in connected {nest}s"
        " covers them all."
    )
