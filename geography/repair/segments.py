"""Lists the sides of polygons, and matches each with the same side of a neighbour."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from manymaps.jit import Array, i64, kernel, u64

NONE, CROWDED = -1, -2
# Multiplying by a large odd number mixes a coordinate's bits into the high ones.
MIX_X, MIX_Y = u64(0x9E3779B97F4A7C15), u64(0xC2B2AE3D27D4EB4F)


class Rings(NamedTuple):
    """The vertices of all polygons, in order, with what each belongs to."""

    points: Array
    ring: Array  # by point
    part: Array  # by ring
    unit: Array  # by part
    on_left: Array  # by ring: whether its unit lies to the left of it

    @staticmethod
    def of(polygons: Array) -> "Rings":
        """Take polygons apart."""
        parts, unit = shapely.get_parts(polygons, return_index=True)
        rings, part = shapely.get_rings(parts, return_index=True)
        points, ring = shapely.get_coordinates(rings, return_index=True)
        is_shell = np.diff(part, prepend=-1) != 0
        return Rings(points, ring, part, unit, shapely.is_ccw(rings) == is_shell)

    def polygons(self, which: Array) -> Array:
        """Build a multipolygon for each unit that has any of the points `which`, from those."""
        rings, ring = _renumbered(self.ring[which])
        parts, part = _renumbered(self.part[rings])
        shapes = shapely.linearrings(self.points.take(which, axis=0), indices=ring)
        shapes = shapely.polygons(shapes, indices=part)
        return shapely.multipolygons(shapes, indices=_renumbered(self.unit[parts])[1])


def _renumbered(numbers: Array) -> tuple[Array, Array]:
    """Return the distinct values among sorted `numbers`, and each number's place among them."""
    is_new = np.diff(numbers, prepend=-1) != 0
    return numbers[is_new], np.cumsum(is_new) - 1


class Segments(NamedTuple):
    """The sides of all polygons, in ring order. Side i runs from vertex start[i] to the next."""

    rings: Rings
    start: Array
    unit: Array
    twin: Array  # the side that is the same segment, or -1
    across: Array  # the twin's unit, or -1

    @property
    def unshared(self) -> Array:
        """The numbers of the sides that have no unit across them."""
        return np.flatnonzero(self.across < 0)

    def ends(self, sides: Array) -> Array:
        """Return the coordinates of `sides`, as [side, end, axis]."""
        return self.rings.points.take(self.start[sides, None] + [0, 1], axis=0)


def match_segments(polygons: Array) -> Segments:
    """List the sides of all polygons, each with the unit across it.

    Two units share a segment if they alone have it, exactly, and lie on its two sides.
    """
    rings = Rings.of(polygons)
    vertex, ring = _as_complex(rings.points), rings.ring
    start = np.flatnonzero((ring[:-1] == ring[1:]) & (vertex[:-1] != vertex[1:]))
    ring, bits = ring[start], vertex.view(np.uint64).reshape(-1, 2)
    table, twin = np.full(2 * len(start), NONE, np.int32), np.full(len(start), NONE)
    _find_twins(bits, start, rings.on_left[ring], table, twin)
    unit = rings.unit[rings.part][ring]
    return Segments(rings, start, unit, twin, np.where(twin < 0, NONE, unit[twin]))


@kernel
def _find_twins(bits: Array, start: Array, on_left: Array, table: Array, twin: Array) -> None:
    """Fill `twin`, given each point's `bits` and whether each side has its unit on its left.

    `table` is a hash table of the first side on each segment. It is never more than half full.
    """
    for side in range(len(start)):
        a, b = start[side], start[side] + 1
        slot = i64((_hash(bits, a) + _hash(bits, b)) * u64(len(table)) >> u64(32))
        first, same_way = NONE, False
        for _ in range(len(table)):
            first = table[slot]
            if first == NONE:
                break
            c, d = start[first], start[first] + 1
            same_way = _same(bits, a, c) and _same(bits, b, d)
            if same_way or (_same(bits, a, d) and _same(bits, b, c)):
                break
            slot = slot + 1 if slot + 1 < len(table) else 0
        if first == NONE:
            table[slot] = side
        elif twin[first] == NONE and same_way != (on_left[side] == on_left[first]):
            twin[first], twin[side] = side, first
        else:  # an overlap, so no side on this segment is shared
            if twin[first] >= 0:
                twin[twin[first]] = NONE
            twin[first] = CROWDED
    for side in range(len(start)):
        twin[side] = max(twin[side], NONE)


@kernel
def _hash(bits: Array, point: int) -> int:
    """Return 31 bits that depend on all those of a point's coordinates."""
    x, y = bits[point, 0], bits[point, 1]
    return ((x ^ x >> u64(32)) * MIX_X + (y ^ y >> u64(32)) * MIX_Y) >> u64(33)


@kernel
def _same(bits: Array, a: int, b: int) -> bool:
    return bits[a, 0] == bits[b, 0] and bits[a, 1] == bits[b, 1]


def vertex_numbers(points: Array) -> Array:
    """Number the points so that equal points get the same number."""
    return pd.factorize(_as_complex(points))[0]


def _as_complex(points: Array) -> Array:
    return (points + 0.0).view(np.complex128).ravel()  # + 0.0 unites ±0
