"""Time and memory of `diagnose`, `compare`, `report`, and of the summary that ends a run.

    python benchmarks/exhibits.py nc_2020_vtd.parquet FOLDER --districts 13 120 --plans 1000000

The ensembles are kept in FOLDER, so a second call only measures. Linux only.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import manymaps
from manymaps.orchestration.tracking.dashboard import summarise

STATE = {
    "id": "GEOID20",
    "population": "pop",
    "county": "county",
    "tallies": ["vap", "vap_black"],
    "elections": {"PRE20": {"dem": "pre_20_dem_bid", "rep": "pre_20_rep_tru"}},
}
# A child starts with its parent's peak memory as its own, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{time.perf_counter() - began:.1f} s, {used.ru_utime + used.ru_stime:.1f} CPU s,",
      f"{used.ru_maxrss / 2**20:.2f} GB")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("units", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--districts", type=int, nargs="+", default=[13, 120])
    parser.add_argument("--plans", type=int, default=1_000_000)
    given = parser.parse_args()
    for districts in given.districts:
        out = given.folder / f"{districts}-{given.plans}"
        ensemble = {"state": "NC", "districts": districts, "tolerance": 0.05, "seed": 1}
        study = {
            "states": {"NC": STATE | {"file": given.units}},
            "ensembles": {"m": ensemble | {"steps": given.plans // 4}},
        }
        results = manymaps.run(study, out, in_process=True)
        plan = out.with_suffix(".csv")
        query = "SELECT unit, district FROM assignments WHERE chain = 0 AND step = 1"
        results.sql(query).to_csv(plan, index=False)

        print(f"{given.plans:,} plans of {districts} districts", flush=True)
        began, fresh = time.process_time(), manymaps.open(out)
        summarise(fresh, fresh.manifest.ensemble("m"))
        print(f"  verdict and dashboard: {time.process_time() - began:.2f} CPU s", flush=True)
        for command in (["diagnose"], ["compare", "--plan", plan], ["report", "--plan", plan]):
            print(f"  {command[0]}: ", end="", flush=True)
            arguments = [sys.executable, "-P", "-m", "manymaps", *command, out]
            subprocess.run([sys.executable, "-c", MEASURE, *arguments], check=True)


if __name__ == "__main__":
    main()
