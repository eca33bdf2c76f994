"""Repairs projected polygons until they form a coverage.

In a coverage every polygon is valid, there are no overlaps or slivers, and each border has the same
vertices on both sides. A repair touches only the units at fault and those beside them.
"""

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from manymaps.errors import InputError, counted
from manymaps.geography.messages import name_units
from manymaps.geography.repair.borders import measure
from manymaps.geography.repair.junctions import SNAP, add_junctions
from manymaps.geography.repair.log import RepairLog
from manymaps.geography.repair.segments import match_segments, vertex_numbers
from manymaps.geography.repair.stretches import misaligned_among, sides_near_others
from manymaps.jit import Array

POLYGONAL = [shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON]
MAX_CLEANINGS = 4
SLIVER_WIDTH = 10  # metres
CRACK_WIDTH = 1  # metres, where it opens on the state's border beside no other fault
SLIVER_SHARE = 0.1  # of the area of the largest unit beside it
THIN = 0.1  # a gap's width over its perimeter: a square's is 0.25


class Coverage:
    """A state's polygons under repair, with their matched `segments` kept up to date."""

    def __init__(self, polygons: Array, ids: Array, source: str, log: RepairLog) -> None:
        self.polygons = polygons.copy()
        self.ids, self.source, self.log = ids, source, log
        invalid = np.flatnonzero(~shapely.is_valid(polygons))
        self._replace(invalid, polygons[invalid], "has a polygon with no area for")
        log.add_units("invalid polygon", "Repaired the invalid polygon of", ids[invalid])

    def repair(self) -> None:
        """Add missing corners, remove overlaps and close slivers, and log each change."""
        unmatched, polygons = add_junctions(self.polygons, self.segments)
        if unmatched.size:
            self._replace(unmatched, polygons, "has a polygon with no area for")
        self.log.add_units(
            "mismatched border",
            "Added the corners of neighbours to the sides of",
            self.ids[unmatched],
        )
        misaligned = self._remove_overlaps()
        slivers, holes = self._fill(self._gaps(), misaligned)
        if (mouths := self._crack_mouths(misaligned)).size:
            cracks, _ = self._fill(self._gaps(mouths), misaligned=np.zeros(0, int))
            # Negative numbers keep the cracks apart from the gaps that were filled before.
            slivers = pd.concat([slivers, cracks.assign(gap=-1 - cracks["gap"])])
        if len(slivers):
            self._clean(self._misaligned_units(0))
        self.log.add_units(
            "sliver",
            f"Closed {counted(slivers['gap'].nunique(), 'sliver')}, the widest"
            f" {slivers['width'].max():,.2f} m across, beside",
            self.ids[slivers["unit"].unique()],
        )
        self.log.add_units(
            "hole",
            f"Left {counted(holes['gap'].nunique(), 'hole')} open, to count as state border, beside",
            self.ids[holes["unit"].unique()],
        )

    def _replace(self, units: Array, polygons: Array, fault: str) -> None:
        """Give `units` new polygons, made valid. `fault` words the error if one vanishes."""
        invalid = ~shapely.is_valid(polygons)
        polygons[invalid] = shapely.make_valid(
            polygons[invalid], method="structure", keep_collapsed=False
        )
        refuse_empty(polygons, self.ids[units], self.source, fault)
        self.polygons[units] = polygons
        self.segments = match_segments(self.polygons)

    def _misaligned_units(self, gap_width: float, changed: Array | None = None) -> Array:
        """Return the units that overlap another, or miss it by under `gap_width`.

        Only a polygon with an unmatched segment can show that, so the rest need not be examined.
        `changed` are the units that the last repair replaced, if those include all that were at fault.
        """
        near = self._around(self._shore())
        if changed is not None:
            # The rest of the map had no fault. It is examined again only to list one in full.
            beside = np.intersect1d(near, self._around(changed))
            if not misaligned_among(self.segments, beside, gap_width).size:
                return near[:0]
        return misaligned_among(self.segments, near, gap_width)

    def _shore(self) -> Array:
        """Return the units that have an unshared side."""
        return np.flatnonzero(np.bincount(self.segments.unit[self.segments.unshared]))

    def _around(self, units: Array) -> Array:
        """Return `units`, and every unit whose bounding box touches one of theirs."""
        west, south, east, north = shapely.bounds(self.polygons[units]).T
        boxes = shapely.box(west - SNAP, south - SNAP, east + SNAP, north + SNAP)
        return np.unique(shapely.STRtree(self.polygons).query(boxes)[1])

    def _clean(self, misaligned: Array) -> None:
        """Snap the misaligned units to their neighbours, until no overlap is left."""
        # Snapping at the rim of the cleaned patch can upset a unit just outside it.
        for _ in range(MAX_CLEANINGS):
            if not misaligned.size:
                break
            patch = self._around(misaligned)
            # The smaller unit keeps an overlap, so one drawn on top of another survives.
            with np.errstate(invalid="ignore"):  # GEOS sets that flag on some valid polygons
                cleaned = shapely.coverage_clean(
                    self.polygons[patch], snapping_distance=SNAP, merge_strategy="min_area"
                )
            self._replace(patch, cleaned, "has other polygons covering all of")
            misaligned = self._misaligned_units(0, changed=patch)
        if misaligned.size:
            raise InputError(
                f"{self.source} has overlaps that cannot be repaired, at"
                f" {name_units(self.ids[misaligned])}.",
                "Redraw those polygons.",
            )

    def _remove_overlaps(self) -> Array:
        """Remove overlaps and near misses; return the units at fault or changed."""
        before, at_fault = self.polygons.copy(), self._misaligned_units(SNAP)
        self._clean(at_fault)
        if not at_fault.size:
            return at_fault
        change = np.abs(shapely.area(self.polygons) - shapely.area(before))
        snapped = shapely.get_num_coordinates(self.polygons) != shapely.get_num_coordinates(before)
        changed = np.union1d(at_fault, np.flatnonzero((change > 1e-3) | snapped))
        share = change / shapely.area(before)
        self.log.add_units(
            "overlap",
            f"Removed overlaps and near misses, changing no area by more than {100 * share.max():.2g}%"
            f" ({self.ids[share.argmax()]}), at",
            self.ids[changed],
        )
        return changed

    def _crack_mouths(self, misaligned: Array) -> Array:
        """Return a line across the mouth of each crack that opens on the state's border.

        A mouth may be wider beside a misaligned unit than elsewhere.
        """
        reach = SLIVER_WIDTH if misaligned.size else CRACK_WIDTH
        sides = sides_near_others(self.segments, reach)
        ends, owner = self.segments.ends(sides).reshape(-1, 2), self.segments.unit[sides].repeat(2)
        vertex = vertex_numbers(ends)
        a, b = KDTree(ends).query_pairs(reach, output_type="ndarray").T
        units = len(self.polygons)
        # A mouth joins two vertices of which neither belongs to the unit of the other.
        owned = vertex * units + owner
        apart = ~np.isin(vertex[a] * units + owner[b], owned)
        apart &= ~np.isin(vertex[b] * units + owner[a], owned)
        span = np.hypot(*(ends[a] - ends[b]).T)
        apart &= (
            (span <= CRACK_WIDTH) | np.isin(owner[a], misaligned) | np.isin(owner[b], misaligned)
        )
        if not apart.any():
            return np.zeros((0, 2, 2))
        a, b, span = a[apart], b[apart], span[apart]
        # Only vertices that are each other's nearest: two drawings of one point.
        nearest = np.full(len(ends), np.inf)
        np.minimum.at(nearest, np.r_[vertex[a], vertex[b]], np.r_[span, span])
        mutual = (span == nearest[vertex[a]]) & (span == nearest[vertex[b]])
        pairs = np.unique(np.sort(np.column_stack([vertex[a], vertex[b]])[mutual], axis=1), axis=0)
        mouths = ends[np.unique(vertex, return_index=True)[1]][pairs]
        lines = shapely.linestrings(mouths)
        tree = shapely.STRtree(lines)
        free = np.ones(len(lines), bool)
        shore = self.polygons[self._shore()]
        free[tree.query(shore, "crosses")[1]] = False
        free[tree.query(shore, "covers")[1]] = False
        one, other = tree.query(lines, "crosses")
        free[one[free[other] & (other < one)]] = False
        return mouths[free]

    def _gaps(self, mouths: Array | None = None) -> Array:
        """Return the holes in the map, and the cracks that lines across `mouths` enclose."""
        sides = self.segments.ends(self.segments.unshared)
        lines = _unbranched_lines(sides if mouths is None else np.r_[sides, mouths])
        faces = shapely.get_parts(shapely.polygonize(lines))
        inside = shapely.point_on_surface(faces)
        covered = shapely.STRtree(self.polygons).query(inside, "within")[0]
        return np.delete(faces, covered)

    def _units_beside(self, gaps: Array) -> pd.DataFrame:
        """Return a table with a row for each gap and each unit beside it."""
        near = np.unique(shapely.STRtree(self.polygons).query(gaps)[1])
        together = np.r_[gaps, self.polygons[near]]
        measured = measure(match_segments(together), together)
        gap, other = measured["edges"].T
        is_beside = (gap < len(gaps)) & (other >= len(gaps))
        gap, other = gap[is_beside], other[is_beside]
        return pd.DataFrame(
            {
                "gap": gap,
                "width": 2 * shapely.length(shapely.maximum_inscribed_circle(gaps))[gap],
                "unit": near[other - len(gaps)],
                "area": measured["area"][other],
                # To the millimetre, so that the file's coordinate system cannot decide a tie.
                "length": measured["length"][is_beside].round(3),
            }
        )

    def _fill(self, gaps: Array, misaligned: Array) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Give each sliver to the unit that has the longest border on it.

        A sliver would count as state border, and so lengthen the perimeter of its district. The
        result is the rows of `_units_beside` for the slivers, and those for the holes left open.
        """
        beside = self._units_beside(gaps)
        gap, width = gaps[beside["gap"]], beside["width"]
        by_gap = beside.assign(misaligned=beside["unit"].isin(misaligned)).groupby("gap")
        # Units that overlap were drawn apart, so a thin gap between them is no lake either.
        drawn_apart = (by_gap["misaligned"].transform("sum") >= 2) & (
            width < THIN * shapely.length(gap)
        )
        small = shapely.area(gap) < SLIVER_SHARE * by_gap["area"].transform("max")
        is_sliver = small & ((width < SLIVER_WIDTH) | drawn_apart)
        slivers = beside[is_sliver]
        if len(slivers):
            longest = slivers.loc[slivers.groupby("gap")["length"].idxmax()]
            gains = longest.groupby("unit")["gap"].agg(list)
            filled = [shapely.union_all([self.polygons[u], *gaps[own]]) for u, own in gains.items()]
            self._replace(
                gains.index.to_numpy(), np.array(filled), "has a polygon with no area for"
            )
        return slivers, beside[~is_sliver]


def _unbranched_lines(sides: Array) -> Array:
    """Join sides into lines that end wherever others meet them, as `polygonize` needs."""
    is_new_run = np.r_[True, (sides[1:, 0] != sides[:-1, 1]).any(axis=1)]
    ends_run = np.roll(is_new_run, -1)
    vertex = vertex_numbers(np.r_[sides[:, 0], sides[ends_run, 1]])
    opens = is_new_run | (np.bincount(vertex)[vertex[: len(sides)]] > 1)
    kept = np.column_stack([opens, np.ones(len(sides), bool)])
    points = sides.reshape(-1, 2).compress(kept.ravel(), axis=0)
    return shapely.linestrings(points, indices=(np.cumsum(opens) - 1).repeat(1 + opens))


def refuse_empty(polygons: Array, ids: Array, source: str, fault: str) -> None:
    """Refuse units whose shape is empty or not a polygon. `fault` words the error."""
    empty = ~np.isin(shapely.get_type_id(polygons), POLYGONAL) | shapely.is_empty(polygons)
    if empty.any():
        raise InputError(
            f"{source} {fault} {name_units(ids[empty])}.",
            "Give each a polygon of its own, or add its people and votes to another unit's row.",
        )
