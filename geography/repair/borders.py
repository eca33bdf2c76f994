"""Finds the borders between polygons and measures them, by matching their shared segments."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from manymaps.jit import Array


class Segments(NamedTuple):
    """The sides of all polygons, in ring order. Side i runs from vertex start[i] to the next."""

    start: Array
    unit: Array
    across: Array  # the unit that has the same segment, or -1


def match_segments(polygons: Array) -> Segments:
    """List the sides of all polygons, each with the unit across it.

    Two units share a segment if they alone have it, exactly, and lie on its two sides.
    """
    parts, unit_of_part = shapely.get_parts(polygons, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    vertex = vertex_numbers(points)
    start = np.flatnonzero((ring[:-1] == ring[1:]) & (vertex[:-1] != vertex[1:]))
    unit = unit_of_part[part_of_ring[ring[start]]]
    a, b = vertex[start], vertex[start + 1]
    segment = pd.factorize(np.minimum(a, b) * len(points) + np.maximum(a, b))[0]
    is_shell = np.diff(part_of_ring, prepend=-1) != 0
    on_left = (shapely.is_ccw(rings) == is_shell)[ring[start]] == (a < b)
    shared = (np.bincount(segment) == 2) & (np.bincount(segment, on_left) == 1)
    both_units = np.bincount(segment, unit)[segment].astype(np.int64)
    return Segments(start, unit, np.where(shared[segment], both_units - unit, -1))


def vertex_numbers(points: Array) -> Array:
    """Number the points so that equal points get the same number."""
    return pd.factorize((points + 0.0).view(np.complex128).ravel())[0]  # + 0.0 unites ±0


def unshared_sides(polygons: Array, segments: Segments) -> tuple[Array, Array]:
    """Return the segments with no unit across them: their first vertices, and their ends."""
    start = segments.start[segments.across < 0]
    return start, shapely.get_coordinates(polygons)[start[:, None] + [0, 1]]


def measure(segments: Segments, projected: Array) -> dict[str, Array]:
    """Return the edges and measures of a `DualGraph`, from projected polygons and their sides."""
    start, unit, across = segments
    units, points = len(projected), shapely.get_coordinates(projected)
    lengths = _distance(points[start], points[start + 1])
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
    return np.sqrt(np.square(a - b).sum(axis=1))
