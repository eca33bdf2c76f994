"""Time files of polygons becoming graphs, beside GerryChain.

python benchmarks/polygons.py                  the real maps, and 250,000 synthetic polygons
python benchmarks/polygons.py FILE [--crs CRS]
python benchmarks/polygons.py --units 250000
"""

import argparse
import resource
import warnings
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import geopandas
from timing import DATA, call_cost, scratch, table

from manymaps import synthetic_state
from manymaps.geography.readers.state import read_state
from manymaps.geography.settings import StateSettings

REPEATS = 5
# Each file's settings. Its ids set the order of its polygons, on which repairs depend.
MAPS = {
    "as-found/redist_4x4_grid.zip": {"crs": "EPSG:32119"},
    "as-found/IA_counties.zip": {"id": "GEOID10"},
    "as-found/VT_towns.zip": {"id": "GEOID10"},
    "as-found/Geojson_NH.v06.zip": {"id": "id"},
    "as-found/RI_precincts.zip": {"id": "JOINID"},
    "as-found/DE_precincts.zip": {"id": "ID"},
    "as-found/CT_precincts.zip": {"id": "PRECINCT"},
    "as-found/districtr-plan-ec0a7f81.shp.zip": {},
    "as-found/NC_vtd_quantized_topo.json": {"id": "GEOID20", "crs": "EPSG:4326"},
    "nc/nc_2020_vtd.parquet": {"id": "GEOID20"},
    "nc/nc_2010_vtd.parquet": {"id": "vtd"},
}


def ours(path: Path, settings: dict[str, str]) -> int:
    return len(read_state(StateSettings(file=str(path), **settings), Path()).graph.unit)


def theirs(path: Path, crs: str | None) -> None:
    """Read a file, mend its invalid polygons, which GerryChain refuses, and make a graph.

    This is GerryChain's quickest way. It measures in the file's own units, even in degrees.
    """
    from gerrychain import Graph

    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        member = next(name for name in names if name.endswith((".shp", ".geojson")))
        frame = geopandas.read_file(f"/vsizip/{path}/{member}")
    else:
        frame = (geopandas.read_parquet if path.suffix == ".parquet" else geopandas.read_file)(path)
    if crs:
        frame = frame.set_crs(crs, allow_override=True)
    if (invalid := ~frame.is_valid).any():
        mended = frame.geometry[invalid].make_valid(method="structure", keep_collapsed=False)
        frame.loc[invalid, frame.geometry.name] = mended
    with warnings.catch_warnings(record=True):
        Graph.from_geodataframe(frame, ignore_errors=True)


def least_seconds(*works: Callable[[], object]) -> list[float]:
    """Run each in turn, several times, and return the least CPU time of each."""
    rounds = [[call_cost(work).cpu for work in works] for _ in range(REPEATS)]
    return [min(seconds) for seconds in zip(*rounds, strict=True)]


def compare(maps: dict[Path, dict[str, str]]) -> None:
    header = "file", "units", "manymaps", "GerryChain"
    row = table("Polygons to a graph: CPU seconds, with reading", *header)
    for path, settings in maps.items():
        works = partial(ours, path, settings), partial(theirs, path, settings.get("crs"))
        row(path.name, ours(path, settings), *least_seconds(*works))


def write_synthetic(units: int, path: Path) -> None:
    synthetic_state(units).to_crs(4326).to_parquet(path)


def synthetic(units: int) -> None:
    with scratch() as folder:
        path = folder / "synthetic.parquet"
        with ProcessPoolExecutor(1) as pool:  # so that its memory is not counted
            pool.submit(write_synthetic, units, path).result()
        seconds = call_cost(ours, path, {}).cpu
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"\n{units:,} synthetic polygons: {seconds:.2f} s of CPU, in {gigabytes:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--crs")
    parser.add_argument("--units", type=int)
    options = parser.parse_args()
    if options.file:
        compare({options.file: {"crs": options.crs} if options.crs else {}})
    elif options.units:
        synthetic(options.units)
    else:
        compare({DATA / name: settings for name, settings in MAPS.items()})
        synthetic(250_000)


if __name__ == "__main__":
    main()
