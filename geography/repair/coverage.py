"""Projected polygons become a coverage: valid, without overlaps or slivers, and with each border
drawn alike from both sides. A repair touches only the units at fault and those beside them."""

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from manymaps.errors import InputError, counted
from manymaps.geography.messages import name_units
from manymaps.geography.repair.borders import loose_sides, match_segments, measure, vertex_numbers
from manymaps.geography.repair.junctions import SNAP, add_junctions
from manymaps.geography.repair.log import RepairLog
from manymaps.jit import Array

POLYGONAL = [shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON]
CLEANINGS = 4
SLIVER_WIDTH = 10  # metres
CRACK_WIDTH = 1  # metres, where it opens on the state's border beside no other fault
SLIVER_SHARE = 0.1  # of the area of the largest unit beside it
THIN = 0.1  # a gap's width over its perimeter: a square's is 0.25


class Coverage:
    """`polygons` and their `segments`, kept in step through each repair."""

    def __init__(self, polygons: Array, ids: Array, source: str, log: RepairLog) -> None:
        self.polygons, self.ids, self.source, self.log = polygons.copy(), ids, source, log
        invalid = np.flatnonzero(~shapely.is_valid(polygons))
        self._replace(invalid, polygons[invalid], "has a polygon with no area for")
        log.add_units("invalid polygon", "Repaired the invalid polygon of", ids[invalid])

    def repair(self) -> None:
        unmatched, polygons = add_junctions(self.polygons, self.segments)
        if unmatched.size:
            self._replace(unmatched, polygons, "has a polygon with no area for")
        self.log.add_units(
            "mismatched border",
            "Added the corners of neighbours to the sides of",
            self.ids[unmatched],
        )
        misfits = self._remove_overlaps()
        slivers, holes = self._fill(self._gaps(), misfits)
        if (mouths := self._mouths(misfits)).size:
            cracks = self._fill(self._gaps(mouths), misfits[:0])[0]
            slivers = pd.concat([slivers, cracks.assign(gap=-1 - cracks["gap"])])
        if len(slivers):
            self._clean(self._misfits(0))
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
        invalid = ~shapely.is_valid(polygons)
        polygons[invalid] = shapely.make_valid(
            polygons[invalid], method="structure", keep_collapsed=False
        )
        refuse_empty(polygons, self.ids[units], self.source, fault)
        self.polygons[units] = polygons
        self.segments = match_segments(self.polygons)

    def _misfits(self, gap_width: float) -> Array:
        """The units that overlap another, or nearly meet it.

        Only a polygon with an unmatched segment can show that, so the rest need not be examined.
        """
        near = self._around(np.unique(self.segments.unit[self.segments.across < 0]))
        faults = shapely.coverage_invalid_edges(self.polygons[near], gap_width=gap_width)
        return near[~shapely.is_empty(faults)]

    def _around(self, units: Array) -> Array:
        west, south, east, north = shapely.bounds(self.polygons[units]).T
        boxes = shapely.box(west - SNAP, south - SNAP, east + SNAP, north + SNAP)
        return np.unique(shapely.STRtree(self.polygons).query(boxes)[1])

    def _clean(self, misfits: Array) -> None:
        # Snapping at the rim of the cleaned patch can upset a unit just outside it.
        for _ in range(CLEANINGS):
            if not misfits.size:
                break
            patch = self._around(misfits)
            # The smaller unit keeps an overlap, so one drawn on top of another survives.
            cleaned = shapely.coverage_clean(
                self.polygons[patch], snapping_distance=SNAP, merge_strategy="min_area"
            )
            self._replace(patch, cleaned, "has other polygons covering all of")
            misfits = self._misfits(0)
        if misfits.size:
            raise InputError(
                f"{self.source} has overlaps that cannot be repaired, at"
                f" {name_units(self.ids[misfits])}.",
                "Redraw those polygons.",
            )

    def _remove_overlaps(self) -> Array:
        """Returns the units that were at fault or changed."""
        before, at_fault = self.polygons.copy(), self._misfits(SNAP)
        self._clean(at_fault)
        if at_fault.size:
            change = np.abs(shapely.area(self.polygons) - shapely.area(before))
            snapped = shapely.get_num_coordinates(self.polygons) != shapely.get_num_coordinates(
                before
            )
            changed = np.union1d(at_fault, np.flatnonzero((change > 1e-3) | snapped))
            share = change / shapely.area(before)
            self.log.add_units(
                "overlap",
                f"Removed overlaps and near misses, changing no area by more than {100 * share.max():.2g}%"
                f" ({self.ids[share.argmax()]}), at",
                self.ids[changed],
            )
            return changed
        return at_fault

    def _mouths(self, misfits: Array) -> Array:
        """Lines across the cracks that run out to the state's border, wider beside the misfits."""
        ends = loose_sides(self.polygons, self.segments)[1].reshape(-1, 2)
        owner = self.segments.unit[self.segments.across < 0].repeat(2)
        vertex = vertex_numbers(ends)
        reach = SLIVER_WIDTH if misfits.size else CRACK_WIDTH
        a, b = KDTree(ends).query_pairs(reach, output_type="ndarray").T
        units = len(self.polygons)
        owned = vertex * units + owner
        apart = ~np.isin(vertex[a] * units + owner[b], owned)
        apart &= ~np.isin(vertex[b] * units + owner[a], owned)
        span = np.hypot(*(ends[a] - ends[b]).T)
        apart &= (span <= CRACK_WIDTH) | np.isin(owner[a], misfits) | np.isin(owner[b], misfits)
        if not apart.any():
            return np.zeros((0, 2, 2))
        a, b, span = a[apart], b[apart], span[apart]
        # Only vertices that are each other's nearest: two drawings of one point.
        nearest = np.full(len(ends), np.inf)
        np.minimum.at(nearest, np.r_[vertex[a], vertex[b]], np.r_[span, span])
        twins = (span == nearest[vertex[a]]) & (span == nearest[vertex[b]])
        pairs = np.unique(np.sort(np.column_stack([vertex[a], vertex[b]])[twins], axis=1), axis=0)
        mouths = ends[np.unique(vertex, return_index=True)[1]][pairs]
        lines = shapely.linestrings(mouths)
        tree = shapely.STRtree(lines)
        free = np.ones(len(lines), bool)
        free[tree.query(self.polygons[np.unique(owner)], "crosses")[1]] = False
        free[tree.query(self.polygons[np.unique(owner)], "covers")[1]] = False
        one, other = tree.query(lines, "crosses")
        free[one[free[other] & (other < one)]] = False
        return mouths[free]

    def _gaps(self, mouths: Array | None = None) -> Array:
        """The holes in the map, and what `mouths` would shut in."""
        sides = loose_sides(self.polygons, self.segments)[1]
        lines = _stretches(sides if mouths is None else np.r_[sides, mouths])
        faces = shapely.get_parts(shapely.polygonize(lines))
        inside = shapely.point_on_surface(faces)
        covered = shapely.STRtree(self.polygons).query(inside, "within")[0]
        return np.delete(faces, covered)

    def _shores(self, gaps: Array) -> pd.DataFrame:
        """A row for each gap and unit beside it."""
        near = np.unique(shapely.STRtree(self.polygons).query(gaps)[1])
        together = np.r_[gaps, self.polygons[near]]
        measured = measure(match_segments(together), together)
        gap, other = measured["edges"].T
        is_shore = (gap < len(gaps)) & (other >= len(gaps))
        gap, other = gap[is_shore], other[is_shore]
        return pd.DataFrame(
            {
                "gap": gap,
                "width": 2 * shapely.length(shapely.maximum_inscribed_circle(gaps))[gap],
                "unit": near[other - len(gaps)],
                "area": measured["area"][other],
                # To the millimetre, so that the file's coordinate system cannot decide a tie.
                "length": measured["length"][is_shore].round(3),
            }
        )

    def _fill(self, gaps: Array, misfits: Array) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Give each sliver to the unit longest beside it; return the shores of slivers and of holes.

        A sliver would count as state border, and so lengthen the perimeter of its district.
        """
        shores = self._shores(gaps)
        gap, width = gaps[shores["gap"]], shores["width"]
        by_gap = shores.assign(misfit=shores["unit"].isin(misfits)).groupby("gap")
        # Units that overlap were drawn apart, so a thin gap between them is no lake either.
        drawn_apart = (by_gap["misfit"].transform("sum") >= 2) & (
            width < THIN * shapely.length(gap)
        )
        small = shapely.area(gap) < SLIVER_SHARE * by_gap["area"].transform("max")
        is_sliver = small & ((width < SLIVER_WIDTH) | drawn_apart)
        slivers = shores[is_sliver]
        if len(slivers):
            longest = slivers.loc[slivers.groupby("gap")["length"].idxmax()]
            gains = longest.groupby("unit")["gap"].agg(list)
            filled = [shapely.union_all([self.polygons[u], *gaps[own]]) for u, own in gains.items()]
            self._replace(
                gains.index.to_numpy(), np.array(filled), "has a polygon with no area for"
            )
        return slivers, shores[~is_sliver]


def _stretches(sides: Array) -> Array:
    """Sides strung into lines that break wherever others meet them, as `polygonize` needs."""
    vertex = vertex_numbers(sides.reshape(-1, 2))
    first, last = vertex[::2], vertex[1::2]
    opens = np.r_[True, first[1:] != last[:-1]] | (np.bincount(vertex)[first] > 2)
    kept = np.column_stack([opens, np.ones(len(sides), bool)])
    return shapely.linestrings(sides[kept], indices=(np.cumsum(opens) - 1).repeat(1 + opens))


def refuse_empty(polygons: Array, ids: Array, source: str, fault: str) -> None:
    empty = ~np.isin(shapely.get_type_id(polygons), POLYGONAL) | shapely.is_empty(polygons)
    if empty.any():
        raise InputError(
            f"{source} {fault} {name_units(ids[empty])}.",
            "Give each a polygon of its own, or add its people and votes to another unit's row.",
        )
