"""How a run scales. Use a quiet machine, after any run has compiled the kernels.

    python benchmarks/scaling.py states [--states 50] [--steps 50000]   the driver's share
    python benchmarks/scaling.py workers STUDY [--steps 1000000]        two workers against one
    python benchmarks/scaling.py study STUDY                            wall time, bytes, `verify`

`workers` runs the study with its `steps = ...` lines replaced.
"""

import argparse
import re
import tempfile
from pathlib import Path

from timing import command_cost

import manymaps
from manymaps.store.backends.locate import folder_at

CHAMBERS = {"congress": 4, "senate": 10, "house": 20}
STATE = """
[states.{0}]
file = "{0}.parquet"
id = "precinct"
population = "population"
county = "county"
elections.E = {{ blue = "blue", gold = "gold" }}
"""
ENSEMBLE = """
[ensembles.{}]
state = {}
districts = {}
tolerance = 0.1
chains = 4
steps = {}
seed = 1
"""


def measured(label: object, *arguments: object) -> float:
    """Print a command's cost, and give its wall time."""
    cost = command_cost(*arguments)
    print(
        f"{label}: {cost.wall:.1f} s, {cost.cpu:.1f} CPU s; the driver took {cost.own_cpu:.1f}"
        f" ({cost.own_cpu / cost.cpu:.1%}) and {cost.own_megabytes:.0f} MB"
    )
    return cost.wall


def describe(out: Path) -> None:
    rows, sizes = manymaps.status(out), (folder_at(out) / "ensembles").sizes()
    plans = rows["plans"].sum()
    assert (rows["status"] == "complete").all()
    print(f"{len(rows)} ensembles, {plans:,} plans, {len(sizes):,} files")
    print(f"{plans / rows['cpu_seconds'].sum():,.0f} plans per CPU second in segments")
    for kind in ("/assignments/", "/scores-"):
        size = sum(size for name, size in sizes.items() if kind in name)
        print(f"{kind.strip('/-')}: {size / plans:.0f} bytes a plan")


def states(folder: Path, count: int, steps: int) -> None:
    names = [f"S{number}" for number in range(count)]
    for seed, name in enumerate(names):
        manymaps.synthetic_state(600, seed=seed).to_parquet(folder / f"{name}.parquet")
    tables = [STATE.format(name) for name in names]
    tables += [ENSEMBLE.format(name, names, seats, steps) for name, seats in CHAMBERS.items()]
    (folder / "study.toml").write_text("".join(tables))
    measured("run", "run", folder / "study.toml", "--out", folder / "out", "--workers", 2)
    describe(folder / "out")
    measured("again", "run", folder / "study.toml", "--out", folder / "out")


def workers(folder: Path, study: Path, steps: int) -> None:
    walls = []
    with tempfile.NamedTemporaryFile("w", dir=study.parent, suffix=".toml") as longer:
        longer.write(re.sub(r"(?m)^steps *=.*", f"steps = {steps}", study.read_text()))
        longer.flush()
        for count in (1, 2):
            out = folder / str(count)
            walls.append(measured(count, "run", longer.name, "--out", out, "--workers", count))
    print(f"two workers give {walls[0] / walls[1]:.2f} times the rate of one, start-up included")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=["states", "workers", "study"])
    parser.add_argument("study", nargs="?", type=Path)
    parser.add_argument("--states", type=int, default=50)
    parser.add_argument("--steps", type=int)
    given = parser.parse_args()
    if given.what != "states" and given.study is None:
        parser.error("name a study")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if given.what == "states":
            states(folder, given.states, given.steps or 50_000)
        elif given.what == "workers":
            workers(folder, given.study, given.steps or 1_000_000)
        else:
            measured("run", "run", given.study, "--out", folder)
            describe(folder)
            measured("verify", "verify", folder)


if __name__ == "__main__":
    main()
