"""Repairs T-junctions, where a unit's corner lies on a neighbour's side between two vertices."""

import numpy as np
import pandas as pd
import shapely

from manymaps.geography.repair.segments import Rings, Segments, vertex_numbers
from manymaps.geography.repair.stretches import sides_near_others
from manymaps.jit import Array

SNAP = 0.01  # metres: vertices nearer than this are one
ROUNDING = 0.1  # metres: six decimals of a degree
# A side that is straight in one coordinate system is an arc in another. This is the arc's least
# radius: that of the parallel at 65°.
BEND_RADIUS = 3e6
SHALLOW = 0.1  # a vertex further off a side than this, for its way along it, is not on it


def add_junctions(polygons: Array, segments: Segments) -> tuple[Array, Array]:
    """Return the units that lack a neighbour's corner, and their polygons with it added.

    No existing vertex moves.
    """
    near = sides_near_others(segments, _reach(segments.ends(segments.unshared)))
    start, sides, owner = segments.start[near], segments.ends(near), segments.unit[near]
    ends = sides.reshape(-1, 2)
    vertex = vertex_numbers(ends)
    corners = ends[np.unique(vertex, return_index=True)[1]]

    found = _corners_on_sides(corners, sides)
    # A unit gains each corner once, on its nearest side, and none that it has already.
    found["gain"] = found["corner"] * len(polygons) + owner[found["side"]]
    found = found[~found["gain"].isin(vertex * len(polygons) + owner.repeat(2))]
    found = found.sort_values(["off", "side"]).drop_duplicates("gain")
    side, corner = found.sort_values(["side", "along"])[["side", "corner"]].to_numpy().T
    units = np.unique(owner[side])
    if not units.size:
        return units, polygons[units]
    return units, _insert(segments.rings, start[side] + 1, corners[corner], units)


def _reach(sides: Array) -> Array:
    """Return the furthest that a corner can be from each side, and still lie on it."""
    return ROUNDING + np.hypot(*(sides[:, 1] - sides[:, 0]).T) ** 2 / (8 * BEND_RADIUS)


def _corners_on_sides(corners: Array, sides: Array) -> pd.DataFrame:
    """List each corner that lies on a side, with its distances along and off the side."""
    first, direction = sides[:, 0], sides[:, 1] - sides[:, 0]
    length = np.hypot(*direction.T)
    reach = _reach(sides)[:, None]
    boxes = shapely.box(*(sides.min(axis=1) - reach).T, *(sides.max(axis=1) + reach).T)
    side, corner = shapely.STRtree(shapely.points(corners)).query(boxes)
    x, y = (direction[side] / length[side, None]).T
    u, v = (corners[corner] - first[side]).T
    along, off = x * u + y * v, np.abs(x * v - y * u)
    rest = length[side] - along
    inward = np.minimum(along, rest)
    allowed = np.minimum(ROUNDING + along * rest / (2 * BEND_RADIUS), SHALLOW * inward)
    found = pd.DataFrame({"side": side, "corner": corner, "along": along, "off": off})
    return found[(inward > SNAP) & (off < allowed)].copy()


def _insert(rings: Rings, before: Array, points: Array, units: Array) -> Array:
    """Return the polygons of `units`, with `points` ahead of the vertices numbered `before`."""
    rings = rings._replace(
        points=np.insert(rings.points, before, points, axis=0),
        ring=np.insert(rings.ring, before, rings.ring[before]),
    )
    return rings.polygons(np.flatnonzero(np.isin(rings.unit[rings.part], units)[rings.ring]))
