"""Measures polygons, and the borders that their shared segments make."""

import numpy as np
import shapely

from manymaps.geography.repair.segments import Segments
from manymaps.jit import Array


def measure(segments: Segments, projected: Array) -> dict[str, Array]:
    """Return the edges and measures of a `DualGraph`, from projected polygons and their sides."""
    start, unit, across = segments.start, segments.unit, segments.across
    units, points = len(projected), segments.rings.points
    lengths = _distance(points[:-1], points[1:])[start]
    outer_border = np.bincount(unit[across < 0], lengths[across < 0], units)

    shared = across > unit  # each border once
    start = start[shared]
    pairs, edge = np.unique(unit[shared] * units + across[shared], return_inverse=True)
    length = np.bincount(edge, lengths[shared], len(pairs)).astype(float)
    chord = _chords(points, start, edge, len(pairs))
    return {
        "area": shapely.area(projected),
        "outer_border": outer_border,
        "edges": np.column_stack(np.divmod(pairs, units)),
        "length": length,
        "chord": np.where(chord > 0, np.minimum(chord, length), length),
    }


def _chords(points: Array, start: Array, edge: Array, edges: int) -> Array:
    """Return each edge's chord: the distance between its border's ends, summed over pieces."""
    if not edges:
        return np.zeros(0)
    breaks = np.flatnonzero((np.diff(edge) != 0) | (np.diff(start) != 1)) + 1
    first, last = np.r_[0, breaks], np.r_[breaks, len(start)] - 1
    ends, edge = np.stack([points[start[first]], points[start[last] + 1]], axis=1), edge[first]
    lone = np.bincount(edge)[edge] == 1
    chord = np.bincount(edge[lone], _distance(ends[lone, 0], ends[lone, 1]), edges).astype(float)

    # Several stretches of one border may join up, as where a ring starts in the middle of it.
    several = np.flatnonzero(~lone)
    several = several[np.argsort(edge[several], kind="stable")]
    if several.size:
        numbers, group = np.unique(edge[several], return_inverse=True)
        merged = shapely.line_merge(
            shapely.multilinestrings(shapely.linestrings(ends[several]), indices=group)
        )
        pieces, group = shapely.get_parts(merged, return_index=True)
        spans = shapely.distance(shapely.get_point(pieces, 0), shapely.get_point(pieces, -1))
        chord[numbers] = np.bincount(group, spans, len(numbers))
    return chord


def _distance(a: Array, b: Array) -> Array:
    x, y = (a - b).T
    return np.sqrt(x * x + y * y)
