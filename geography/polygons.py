"""Polygons as people have them become a clean coverage, and then the measures of a graph."""

from typing import Any

import numpy as np
import shapely
from pyproj import CRS

from manymaps.errors import InputError
from manymaps.geography.borders import Segments, match_segments, measure
from manymaps.geography.graph import name_units
from manymaps.geography.projection import equal_area, project
from manymaps.jit import Array

POLYGONAL = [shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON]


def measure_polygons(
    polygons: Array, crs: CRS, ids: Array, source: str
) -> tuple[dict[str, Any], list[str]]:
    """The geometric fields of a `DualGraph`, and a sentence for each kind of repair made."""
    polygons, repairs = shapely.force_2d(polygons), []
    _refuse_empty(polygons, ids, source, "has no polygon for")
    projection = equal_area(polygons, crs, source)
    if (invalid := ~shapely.is_valid(polygons)).any():
        polygons[invalid] = shapely.make_valid(
            polygons[invalid], method="structure", keep_collapsed=False
        )
        _refuse_empty(polygons, ids, source, "has a polygon with no area for")
        repairs.append(f"Repaired the invalid polygon of {name_units(ids[invalid])}.")
    segments = match_segments(polygons)
    if (misfits := _misfits(polygons, segments)).size:
        polygons = shapely.coverage_clean(polygons)
        _refuse_empty(polygons, ids, source, "has other polygons covering all of")
        segments = match_segments(polygons)
        repairs.append(f"Matched the borders, and removed overlaps, of {name_units(ids[misfits])}.")
    projected = project(polygons, crs, projection)
    fields = {"polygons": shapely.to_wkb(projected), "projection": projection}
    return measure(segments, projected) | fields, repairs


def _misfits(polygons: Array, segments: Segments) -> Array:
    """The units that overlap another, or whose shared border has other vertices on the far side.

    Only a polygon with an unmatched segment can show that, so the rest need not be examined.
    """
    loose = np.unique(segments.unit[segments.across < 0])
    if not loose.size:  # two copies of one polygon
        return np.arange(len(polygons))
    near = np.unique(shapely.STRtree(polygons).query(polygons[loose])[1])
    return near[~shapely.is_empty(shapely.coverage_invalid_edges(polygons[near]))]


def _refuse_empty(polygons: Array, ids: Array, source: str, fault: str) -> None:
    empty = ~np.isin(shapely.get_type_id(polygons), POLYGONAL) | shapely.is_empty(polygons)
    if empty.any():
        raise InputError(
            f"{source} {fault} {name_units(ids[empty])}.",
            "Give each a polygon of its own, or add its people and votes to another unit's row.",
        )
