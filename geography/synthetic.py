"""Makes an invented state, for the demo, tests and benchmarks. Nothing in it is real."""

import geopandas
import numpy as np
import shapely
from scipy.spatial import KDTree

from manymaps.geography.graph import components
from manymaps.geography.repair.segments import match_segments
from manymaps.jit import Array

WIDTH, HEIGHT = 400_000, 250_000  # metres
# Open ocean, so that nobody takes it for a place.
CRS = "+proj=laea +lat_0=30 +lon_0=-40 +ellps=WGS84 +units=m"
CITIES = np.array([[0.22, 0.68], [0.55, 0.3], [0.8, 0.7], [0.12, 0.2]]) * [WIDTH, HEIGHT]
CITY_SHARES = np.array([0.2, 0.14, 0.09, 0.05])


def synthetic_state(units: int = 1500, districts: int = 8, seed: int = 0) -> geopandas.GeoDataFrame:
    """Make an invented state of irregular precincts, in cities and counties, with an election.

    Its columns are `precinct`, `county`, `population`, `minority`, the votes `blue` and `gold`, and
    `enacted`, a plan of `districts` districts that packs blue's cities.
    """
    rng = np.random.default_rng(seed)
    sites = _sites(units, rng)
    frame = shapely.box(0, 0, WIDTH, HEIGHT)
    cells = shapely.get_parts(
        shapely.voronoi_polygons(shapely.multipoints(sites), extend_to=frame, ordered=True)
    )
    outside = ~shapely.contains_properly(frame, cells)
    cells[outside] = shapely.intersection(cells[outside], frame)
    cells = shapely.transform(cells, lambda points: points.round(3))

    to_city = KDTree(CITIES).query(sites)[0]
    urban = np.exp(-((to_city / 35_000) ** 2))
    population = np.rint(rng.gamma(12, 4e6 / units / 12, units)).astype(np.int64)
    voters = rng.binomial(population, 0.45)
    blue = rng.binomial(voters, np.clip(0.36 + 0.4 * urban + rng.normal(0, 0.05, units), 0, 1))
    seats = rng.uniform(0, [WIDTH, HEIGHT], (max(2, min(40, units // 12)), 2))
    return geopandas.GeoDataFrame(
        {
            "precinct": [f"synthetic-{i:06}" for i in range(units)],
            "county": [f"County {i + 1}" for i in KDTree(seats).query(sites)[1]],
            "population": population,
            "minority": rng.binomial(population, 0.08 + 0.5 * urban),
            "blue": blue,
            "gold": voters - blue,
            "enacted": _packed_plan(cells, sites, population, districts) + 1,
        },
        geometry=_wiggle(cells),
        crs=CRS,
    )


def _sites(units: int, rng: np.random.Generator) -> Array:
    """Place the precincts' centres. They hold similar numbers of people, so crowd into cities."""
    city = rng.choice(len(CITIES) + 1, units, p=[*CITY_SHARES, 1 - CITY_SHARES.sum()])
    sites = rng.uniform(0, [WIDTH, HEIGHT], (units, 2))
    urban = city < len(CITIES)
    sites[urban] = CITIES[city[urban]] + rng.normal(0, 15_000, (urban.sum(), 2))
    return sites % [WIDTH, HEIGHT]


def _wiggle(cells: Array) -> Array:
    """Put a zigzag in most borders. Each is a function of its two ends, so both sides agree."""
    points, cell = shapely.get_coordinates(cells, return_index=True)
    _, start, unit, _, across = match_segments(cells)
    a, b = points[start], points[start + 1]
    forward = (across > unit)[:, None]
    a, b = np.where(forward, a, b), np.where(forward, b, a)
    along = b - a
    length = np.hypot(*along.T)
    # A zigzag stays well inside both cells, or it could cross another border.
    centre = shapely.get_coordinates(shapely.centroid(cells))
    room = np.minimum(*(_clearance(a, b, centre[each]) for each in (unit, across)))
    noise = np.sin(a[:, :1] * [1.7, 2.3, 3.1] + b[:, 1:] * [2.9, 1.3, 0.7])
    swing = noise * ((across >= 0) & (np.sin(a[:, 1] + b[:, 0]) < 0.7))[:, None] * room[:, None]
    normal = along[:, ::-1] * [1, -1] / length[:, None]
    bends = (
        a[:, None] + along[:, None] * [[0.25], [0.5], [0.75]] + swing[..., None] * normal[:, None]
    )
    bends = np.where(forward[..., None], bends, bends[:, ::-1])
    rings = np.concatenate([points[start][:, None], bends], axis=1).reshape(-1, 2)
    return shapely.polygons(shapely.linearrings(rings, indices=np.repeat(cell[start], 4)))


def _clearance(a: Array, b: Array, centre: Array) -> Array:
    """Return how far the middle half of side ab can move within its triangle with `centre`."""
    (x, y), (u, v) = (b - a).T, (centre - a).T
    height = np.abs(x * v - y * u)
    reach = np.maximum(np.hypot(u, v), np.hypot(*(centre - b).T))
    return 0.2 * height / reach


def _packed_plan(cells: Array, sites: Array, population: Array, districts: int) -> Array:
    """Draw discs around the two largest cities, and then strips from west to east."""
    plan = np.full(len(cells), -1)
    for district in range(districts):
        packed = district < min(2, districts // 4)
        key = np.hypot(*(sites - CITIES[district]).T) if packed else sites[:, 0]
        free = np.flatnonzero(plan < 0)
        free = free[np.argsort(key[free])]
        share = np.cumsum(population[free]) <= population[free].sum() / (districts - district)
        plan[free[share]] = district
    # Hand each stray piece to a neighbouring district.
    _, _, unit, _, across = match_segments(cells)
    edges = np.column_stack([unit, across])[across >= 0]
    for _ in range(100):
        piece = components(len(cells), edges[plan[edges[:, 0]] == plan[edges[:, 1]]])
        size = np.bincount(piece)[piece] - piece / len(cells)
        largest = np.zeros(districts)
        np.maximum.at(largest, plan, size)
        stray = size < largest[plan]
        if not stray.any():
            break
        inward = edges[stray[edges[:, 0]] & ~stray[edges[:, 1]]]
        plan[inward[:, 0]] = plan[inward[:, 1]]
    return plan
