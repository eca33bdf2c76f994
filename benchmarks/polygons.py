"""Time a file of polygons becoming a graph, beside GerryChain.

python benchmarks/polygons.py FILE POPULATION_COLUMN
python benchmarks/polygons.py --units 250000
"""

import argparse
import resource
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import geopandas

from manymaps import synthetic_state
from manymaps.geography.readers.state import read_state
from manymaps.geography.settings import StateSettings


def write_synthetic(units: int, path: Path) -> None:
    synthetic_state(units).to_crs(4326).to_parquet(path)


def ours(path: Path, population: str) -> int:
    return len(read_state(StateSettings(file=str(path), population=population), Path()).graph.edges)


def theirs(path: Path) -> int:
    from gerrychain import Graph

    frame = geopandas.read_parquet(path) if path.suffix == ".parquet" else geopandas.read_file(path)
    with warnings.catch_warnings(action="ignore"):
        return len(Graph.from_geodataframe(frame, ignore_errors=True).edges)


def report(name: str, work: Callable[[], int], repeats: int) -> None:
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        edges = work()
        seconds.append(time.process_time() - start)
    print(f"{name}: {edges:,} edges in {min(seconds):.2f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("population", nargs="?", default="population")
    parser.add_argument("--units", type=int, default=250_000)
    options = parser.parse_args()
    if options.file:
        report("manymaps", lambda: ours(options.file, options.population), 2)
        report("GerryChain", lambda: theirs(options.file), 2)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "synthetic.parquet"
        with ProcessPoolExecutor(1) as pool:  # so that its memory is not counted
            pool.submit(write_synthetic, options.units, path).result()
        report("manymaps", lambda: ours(path, "population"), 1)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
