"""Projects, repairs and measures a state's polygons, to give the geometry of its dual graph."""

from typing import Any

import numpy as np
import shapely
from pyproj import CRS

from manymaps.errors import InputError
from manymaps.geography.messages import name_units
from manymaps.geography.repair.borders import measure
from manymaps.geography.repair.coverage import POLYGONAL, Coverage, refuse_empty
from manymaps.geography.repair.log import RepairLog
from manymaps.geography.repair.projection import equal_area, project
from manymaps.jit import Array


def measure_polygons(
    polygons: Array, crs: CRS, ids: Array, source: str, log: RepairLog
) -> dict[str, Any]:
    """Repair and measure polygons, and return the geometric fields of a `DualGraph`.

    Repairs come after projection and are set in metres, so the file's own coordinate system cannot
    sway them.
    """
    polygons = _only_polygons(polygons, ids, log)
    refuse_empty(polygons, ids, source, "has no polygon for")
    points, unit = shapely.get_coordinates(polygons, return_index=True)
    if (lost := np.unique(unit[~np.isfinite(points).all(axis=1)])).size:
        raise InputError(
            f"{source} has coordinates that are not numbers for {name_units(ids[lost])}.",
            "Redraw those polygons.",
        )
    projection = equal_area(points, crs, source)
    coverage = Coverage(project(polygons, crs, projection), ids, source, log)
    coverage.repair()
    log.add_units(
        "several parts",
        "A unit in several parts counts as connected. So it is for",
        ids[shapely.get_num_geometries(coverage.polygons) > 1],
    )
    fields = {"polygons": shapely.to_wkb(coverage.polygons), "projection": projection}
    return measure(coverage.segments, coverage.polygons) | fields


def _only_polygons(shapes: Array, ids: Array, log: RepairLog) -> Array:
    """Drop the stray lines and points that clipping a map leaves beside some polygons."""
    shapes = shapes.copy()
    mixed = np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION)
    for unit in mixed:
        parts = shapely.get_parts(shapely.get_parts(shapes[unit]))
        shapes[unit] = shapely.MultiPolygon(
            list(parts[np.isin(shapely.get_type_id(parts), POLYGONAL)])
        )
    log.add_units("stray lines", "Kept only the polygons in the shapes of", ids[mixed])
    return shapes
