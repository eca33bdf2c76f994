"""Repairs T-junctions, where a unit's corner lies on a neighbour's side between two vertices."""

import numpy as np
import pandas as pd
import shapely

from manymaps.geography.repair.borders import Segments, unshared_sides, vertex_numbers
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
    start, sides = unshared_sides(polygons, segments)
    owner = segments.unit[segments.across < 0]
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
    return units, _insert(polygons, start[side] + 1, corners[corner])[units]


def _corners_on_sides(corners: Array, sides: Array) -> pd.DataFrame:
    """List each corner that lies on a side, with its distances along and off the side."""
    first, direction = sides[:, 0], sides[:, 1] - sides[:, 0]
    length = np.hypot(*direction.T)
    reach = (ROUNDING + length**2 / (8 * BEND_RADIUS))[:, None]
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


def _insert(polygons: Array, before: Array, points: Array) -> Array:
    """Insert `points` into the polygons' rings, ahead of the vertices numbered `before`."""
    parts, unit = shapely.get_parts(polygons, return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    old, ring = shapely.get_coordinates(rings, return_index=True)
    rings = shapely.linearrings(
        np.insert(old, before, points, axis=0), indices=np.insert(ring, before, ring[before])
    )
    return shapely.multipolygons(shapely.polygons(rings, indices=part), indices=unit)
