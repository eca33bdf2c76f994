"""Finds where polygons come near each other, so that repairs can skip the rest of their borders.

A stretch is a few consecutive sides that are all shared with one neighbour, or all unshared. Most
of a detailed map's vertices are in stretches that are far from any fault.
"""

import numpy as np
import shapely

from manymaps.geography.repair.segments import NONE, Segments
from manymaps.jit import Array, kernel

MAX_SIDES = 96  # in a stretch


def sides_near_others(segments: Segments, reach: float | Array) -> Array:
    """Return the unshared sides within `reach` of another unit's, and some that are not.

    `reach` is one distance, or one for each unshared side.
    """
    sides = segments.unshared
    return sides[_compare_stretches(segments, sides, segments.twin[sides], reach)[1]]


def misaligned_among(segments: Segments, units: Array, gap_width: float) -> Array:
    """Return those of the sorted `units` that overlap another, or miss it by under `gap_width`."""
    if not units.size:
        return units
    faults = shapely.coverage_invalid_edges(
        _outlines(segments, units, gap_width), gap_width=gap_width
    )
    return units[~shapely.is_empty(faults)]


def _outlines(segments: Segments, units: Array, reach: float) -> Array:
    """Return the polygons of `units`, with short cuts wherever they are near no fault.

    A short cut changes a polygon only within the bounding box of the sides that it replaces. No
    fault can lie there, so the outlines have the same faults as the polygons. They may be invalid.
    """
    rings = segments.rings
    is_chosen = np.bincount(units, minlength=rings.unit[-1] + 1) > 0
    sides = np.flatnonzero(is_chosen[segments.unit])
    start, twin = segments.start[sides], segments.twin[sides]
    twin[~is_chosen[segments.across[sides]]] = NONE
    first, kept = _compare_stretches(segments, sides, twin, reach)
    kept[first] = kept[first - 1] = True

    # GEOS finds a ring's direction from the sides at its highest point.
    y, ring = rings.points[:, 1], rings.ring[start]
    side_top, ring_top = np.maximum(y[start], y[start + 1]), np.full(len(rings.part), -np.inf)
    np.maximum.at(ring_top, ring, side_top)
    kept |= side_top == ring_top[ring]

    # With their twins, so that shared borders still match.
    start = segments.start[np.r_[sides[kept], twin[kept & (twin >= 0)]]]
    is_vertex = np.zeros(len(y), bool)
    is_vertex[start] = is_vertex[start + 1] = True
    return rings.polygons(np.flatnonzero(is_vertex))


def _compare_stretches(
    segments: Segments, sides: Array, twin: Array, reach: float | Array
) -> tuple[Array, Array]:
    """Divide `sides` into stretches; return where each begins, and which sides are near another.

    Two stretches are compared if they belong to different units, and one of them is unshared.
    """
    points, start = segments.rings.points, segments.start[sides]
    is_shared = twin >= 0
    follows = (np.diff(sides) == 1) & (np.diff(segments.rings.ring[start]) == 0)
    follows &= (is_shared[1:] == is_shared[:-1]) & (np.abs(np.diff(twin)) <= 1)
    follows[MAX_SIDES - 1 :: MAX_SIDES] = False
    bounds = np.flatnonzero(np.r_[True, ~follows, True])
    first, last = bounds[:-1], bounds[1:] - 1

    starts, end = points.take(start, axis=0), points[start[last] + 1]
    margin = np.maximum.reduceat(np.broadcast_to(reach, len(sides)), first).astype(float)
    low = np.minimum(np.minimum.reduceat(starts, first), end) - margin[:, None]
    high = np.maximum(np.maximum.reduceat(starts, first), end) + margin[:, None]
    diagonals = shapely.linestrings(np.stack([low, high], axis=1))  # a tree reads only their bounds

    unshared, unit = np.flatnonzero(~is_shared[first]), segments.unit[sides[first]]
    a, b = shapely.STRtree(diagonals).query(diagonals[unshared])
    pairs = np.column_stack([unshared[a], b])[unit[unshared[a]] != unit[b]]
    own, other = np.r_[pairs, pairs[is_shared[first[pairs[:, 1]]], ::-1]].T
    boxes = np.hstack([low[other] - margin[own, None], high[other] + margin[own, None]])
    is_near = np.zeros(len(sides), bool)
    _mark_sides(points, start, first[own], last[own], boxes, is_near)
    return first, is_near


@kernel
def _mark_sides(
    points: Array, start: Array, first: Array, last: Array, boxes: Array, marked: Array
) -> None:
    """Mark sides from first[i] to last[i], until no unmarked run's bounds meet boxes[i]."""
    for i in range(len(boxes)):
        # A run's bounds miss the box if all of its points lie beyond one edge of the box.
        beyond = _edges_beyond(points, start[first[i]], boxes, i)
        for side in range(first[i], last[i] + 1):
            beyond_end = _edges_beyond(points, start[side] + 1, boxes, i)
            beyond &= beyond_end
            if not beyond:
                marked[side], beyond = True, beyond_end


@kernel
def _edges_beyond(points: Array, point: int, boxes: Array, box: int) -> int:
    """Return a bit for each edge of a box, which is set if the point lies beyond that edge."""
    x, y = points[point, 0], points[point, 1]
    west, south, east, north = boxes[box, 0], boxes[box, 1], boxes[box, 2], boxes[box, 3]
    return int(x < west) | int(y < south) << 1 | int(x > east) << 2 | int(y > north) << 3
