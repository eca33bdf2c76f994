"""The equal-area projection in which a state is measured."""

import numpy as np
import shapely
from pyproj import CRS, Transformer

from manymaps.errors import InputError
from manymaps.jit import Array


def equal_area(points: Array, crs: CRS, source: str) -> str:
    """A Lambert azimuthal projection centred, to 0.1°, on the points' longitudes and latitudes.

    It names no datum, so that no machine's optional datum grids can move a vertex.
    """
    degrees = Transformer.from_crs(crs, "+proj=longlat +ellps=WGS84", always_xy=True)
    longitude, latitude = degrees.transform(*points.T)
    in_degrees = crs.is_projected and np.all((points >= (-180, 15)) & (points <= (-60, 72)))  # US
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
    transformer = Transformer.from_crs(crs, projection, always_xy=True)
    return shapely.transform(polygons, transformer.transform, interleaved=False)
