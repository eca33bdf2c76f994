"""A district's convex hull and smallest enclosing circle, from the hull points of its units."""

from typing import NamedTuple

import numpy as np
import shapely
from numba.cpython.unsafe.numbers import trailing_zeros

from manymaps.jit import Array, frozen, kernel, u32, u64
from manymaps.sampler.core.changes import Changes
from manymaps.sampler.core.streams import below, draw

SIDES = 8


class Hulls(NamedTuple):
    """The convex hulls of a state's units, with what it takes to skip the inner ones quickly."""

    points: Array  # the hull points of all units, each once, sorted by x and then y
    first: Array  # by unit, and one more: where its entries in `member` begin
    member: Array  # numbers of points
    circle: Array  # by unit: x, y and radius of a circle around it
    reach: Array  # [unit, side]: how far it extends in each of SIDES directions
    extreme: Array  # [unit, side]: the point that extends so far


def unit_hulls(wkb: Array) -> Hulls:
    """The hulls of units that are given as WKB polygons."""
    hulls = shapely.convex_hull(shapely.from_wkb(wkb))
    xy, unit = shapely.get_coordinates(hulls, return_index=True)
    points, member = np.unique(xy.view(np.complex128).ravel(), return_inverse=True)
    first = np.searchsorted(unit, np.arange(len(hulls) + 1))
    angle = np.arange(SIDES) * 2 * np.pi / SIDES
    extents = [xy[:, 0] * np.cos(each) + xy[:, 1] * np.sin(each) for each in angle]
    reach = np.column_stack([np.maximum.reduceat(each, first[:-1]) for each in extents])
    extreme = np.zeros(reach.shape, np.uint32)
    for side, extent in enumerate(extents):
        farthest = extent == reach[unit, side]
        extreme[unit[farthest], side] = member[farthest]
    centre = shapely.bounds(hulls).reshape(-1, 2, 2).mean(axis=1)
    radius = np.maximum.reduceat(np.hypot(*(xy - centre[unit]).T), first[:-1])
    return Hulls(
        frozen(points.view(np.float64).reshape(-1, 2), np.float64),
        frozen(first, np.uint32),
        frozen(member, np.uint32),
        frozen(np.column_stack([centre, radius]), np.float64),
        frozen(reach, np.float64),
        frozen(extreme, np.uint32),
    )


def row_hulls(hulls: Hulls, changes: Changes) -> Array:
    """For each row's district, the area of its hull and the radius of its enclosing circle."""
    points = len(hulls.points)
    result = np.empty((2, len(changes.district)))
    _measure(
        hulls,
        frozen(changes.offset, np.int32),
        frozen(changes.runs, np.int32),
        np.empty((4, SIDES)),
        np.zeros(points // 64 + 1, np.uint64),
        np.empty(points + SIDES, np.uint32),
        np.empty((2 * points, 2)),
        result,
    )
    return result


@kernel
def _measure(
    hulls: Hulls,
    offset: Array,
    runs: Array,
    sides: Array,
    marks: Array,
    candidates: Array,
    hull: Array,
    result: Array,
) -> None:
    for row in range(result.shape[1]):
        own = runs[offset[row] : offset[row + 1]]
        _inner_polygon(hulls, own, sides, candidates)
        count = _outer_points(hulls, own, sides, marks, candidates)
        corners = hull[: _monotone_chain(hulls.points, candidates[:count], hull)]
        area = 0.0
        for i in range(2, len(corners)):
            area += _turn(corners[0], corners[i - 1], corners[i]) / 2
        result[0, row], result[1, row] = area, _enclosing_radius(corners)


@kernel
def _inner_polygon(hulls: Hulls, runs: Array, sides: Array, corner: Array) -> None:
    """Join the district's extreme points. Side i has inside it x·sides[0] + y·sides[1] < sides[2]."""
    for side in range(SIDES):
        sides[3, side] = -np.inf
    for run in range(0, len(runs), 2):
        for unit in range(u64(runs[run]), u64(runs[run + 1])):
            for side in range(SIDES):
                farther = hulls.reach[unit, side] > sides[3, side]
                corner[side] = hulls.extreme[unit, side] if farther else corner[side]
                sides[3, side] = max(sides[3, side], hulls.reach[unit, side])
    for side in range(SIDES):
        a, b = hulls.points[corner[side]], hulls.points[corner[(side + 1) % SIDES]]
        length = max(np.sqrt((b[0] - a[0]) ** 2 + (b[1] - a[1]) ** 2), 1e-300)
        x, y = (b[1] - a[1]) / length, (a[0] - b[0]) / length
        sides[0, side], sides[1, side] = x, y
        # A millimetre inward, so that rounding cannot hide a corner.
        sides[2, side] = x * a[0] + y * a[1] - 1e-3 if length > 1e-300 else np.inf


@kernel
def _is_outside(sides: Array, x: float, y: float, radius: float) -> bool:
    outside = False
    for side in range(SIDES):
        outside |= x * sides[0, side] + y * sides[1, side] + radius >= sides[2, side]
    return outside


@kernel
def _outer_points(hulls: Hulls, runs: Array, sides: Array, marks: Array, found: Array) -> int:
    """List the points outside the inner polygon. Marking them in a bit set sorts them for free."""
    low, high = u64(len(marks)), u64(0)
    for run in range(0, len(runs), 2):
        for unit in range(u64(runs[run]), u64(runs[run + 1])):
            circle = hulls.circle[unit]
            if _is_outside(sides, circle[0], circle[1], circle[2]):
                for i in range(u64(hulls.first[unit]), u64(hulls.first[unit + u64(1)])):
                    point = u64(hulls.member[i])
                    outside = _is_outside(
                        sides, hulls.points[point, 0], hulls.points[point, 1], 0.0
                    )
                    word = point >> u64(6)
                    marks[word] |= u64(outside) << (point & u64(63))
                    low, high = min(low, word), max(high, word)
    count = 0
    for word in range(low, high + u64(1)):
        bits, marks[word] = marks[word], 0
        while bits:
            found[count] = (word << u64(6)) + trailing_zeros(bits)  # type: ignore[call-arg]
            bits &= bits - u64(1)
            count += 1
    return count


@kernel
def _turn(a: Array, b: Array, c: Array) -> float:
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


@kernel
def _monotone_chain(points: Array, order: Array, hull: Array) -> int:
    """Andrew's algorithm: there and back through sorted points. Returns the hull's size."""
    size, floor = 0, 1
    for i in range(2 * len(order) - 1):
        point = points[order[min(i, 2 * len(order) - 2 - i)]]
        while size > floor and _turn(hull[u32(size - 2)], hull[u32(size - 1)], point) <= 0:
            size -= 1
        hull[u32(size), 0], hull[u32(size), 1] = point[0], point[1]
        size += 1
        if i == len(order) - 1:
            floor = size
    return size - 1


@kernel
def _enclosing_radius(points: Array) -> float:
    """Welzl's algorithm, after a fixed shuffle, so that it takes linear time and has one answer."""
    for i in range(len(points)):
        j = below(draw(0, i), i + 1)
        for axis in range(2):
            points[i, axis], points[j, axis] = points[j, axis], points[i, axis]
    x, y, square = points[0, 0], points[0, 1], 0.0
    for i in range(len(points)):
        a = points[i]
        if _covers(x, y, square, a):
            continue
        x, y, square = a[0], a[1], 0.0
        for j in range(i):
            b = points[j]
            if _covers(x, y, square, b):
                continue
            u, v = b[0] - a[0], b[1] - a[1]
            x, y, square = a[0] + u / 2, a[1] + v / 2, (u * u + v * v) / 4
            for c in points[:j]:
                if not _covers(x, y, square, c):
                    # The centre moves along the bisector of ab until c is on the circle.
                    dot = (c[0] - a[0]) * (c[0] - b[0]) + (c[1] - a[1]) * (c[1] - b[1])
                    t = dot / (2 * _turn(a, b, c))
                    x, y = a[0] + u / 2 - t * v, a[1] + v / 2 + t * u
                    square = (x - a[0]) ** 2 + (y - a[1]) ** 2
    return np.sqrt(square)


@kernel
def _covers(x: float, y: float, square: float, point: Array) -> bool:
    return (point[0] - x) ** 2 + (point[1] - y) ** 2 <= square * (1 + 1e-10)
