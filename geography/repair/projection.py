"""Chooses and applies the equal-area projection in which a state is measured."""

import numpy as np
import shapely
from pyproj import CRS, Transformer

from manymaps.errors import InputError
from manymaps.jit import Array


def equal_area(points: Array, crs: CRS, source: str) -> str:
    """Return a Lambert azimuthal equal-area projection centred on the points, to 0.1°.

    It names no datum, so that no machine's optional datum grids can move a vertex.
    """
    degrees = Transformer.from_crs(crs, "+proj=longlat +ellps=WGS84", always_xy=True)
    longitude, latitude = degrees.transform(*points.T)
    # Projected coordinates that all lie in the degrees of the United States are surely degrees.
    in_degrees = crs.is_projected and np.all((points >= (-180, 15)) & (points <= (-60, 72)))
    if in_degrees or not (np.all(np.abs(longitude) <= 360) and np.all(np.abs(latitude) <= 90)):
        raise InputError(
            f'the coordinates of {source} are not in its coordinate system, "{crs.name}".',
            'Give the true one in the state\'s table, as crs = "EPSG:...".',
        )
    if np.ptp(longitude) > 180:  # Alaska
        longitude = longitude % 360
    east = ((longitude.min() + longitude.max()) / 2 + 180) % 360 - 180
    north = (latitude.min() + latitude.max()) / 2
    return f"+proj=laea +lat_0={north:.1f} +lon_0={east:.1f} +ellps=WGS84 +units=m"


def project(polygons: Array, crs: CRS, projection: str) -> Array:
    """Transform polygons from the coordinate system `crs` to `projection`."""
    transformer = Transformer.from_crs(crs, projection, always_xy=True)
    return shapely.transform(polygons, transformer.transform, interleaved=False)
