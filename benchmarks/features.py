"""Wall time of every feature, through the command line and through Python, on varied inputs."""

import copy
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernels import NC, VOTES
from sampling import warm_up
from timing import (
    DATA,
    call_cost,
    command_cost,
    run_cost,
    scratch,
    study_of,
    table,
    with_steps,
    write_study,
)

import manymaps

VIEWS = ("plans", "districts", "outcomes", "units", "edges")
ONE_PLAN = "SELECT * FROM assignments WHERE chain = 1 AND step = 150"
QUERIES = {"assignments": ONE_PLAN} | {
    view: f"SELECT max(COLUMNS(*)) FROM {view}" for view in VIEWS
}


def _inputs(folder: Path) -> Iterator[tuple[str, dict[str, Any], int, int]]:
    """A name, a state, its districts, and the steps in each of two chains."""
    yield "NC", NC | {"elections": {"E": VOTES}}, 13, 25_000
    wards = {
        "file": str(DATA / "wi/wi_vtds_dual_graph.zip"),
        "population": "TOTPOP20",
        "county": "COUNTY",
    }
    yield "WI wards", wards | {"elections": {"E": {"dem": "SEN18D", "rep": "SEN18R"}}}, 99, 25_000
    groups = {
        "file": str(DATA / "large/ca_2020_block_groups.json"),
        "id": "GEOID",
        "population": "TOTAL_POP",
    }
    groups |= {"county": "COUNTY", "elections": {"E": {"dem": "DEM_VOTES", "rep": "REP_VOTES"}}}
    yield "CA block groups", groups, 52, 10_000
    blocks = {"file": str(DATA / "large/block_contiguity.json"), "population": "pop"}
    blocks |= {"tables": [{"file": str(DATA / "large/ri_2010_block.csv"), "id": "GEOID"}]}
    yield "RI blocks", blocks | {"elections": {"E": {"a": "pop", "b": "vap"}}}, 38, 5000
    manymaps.synthetic_state(250_000).to_parquet(folder / "large.parquet")
    large = {"file": str(folder / "large.parquet"), "id": "precinct", "population": "population"}
    yield (
        "250,000 units",
        large | {"county": "county", "elections": {"E": {"a": "blue", "b": "gold"}}},
        13,
        200,
    )


def _times(state: dict[str, Any], districts: int, steps: int, by_command: bool) -> dict[str, float]:
    study = study_of(
        copy.deepcopy(state), districts=districts, tolerance=0.05, chains=2, steps=steps
    )
    times = {}
    with scratch() as folder:
        path, out, plan, ben = (
            folder / name for name in ("study.toml", "out", "plan.csv", "plans.ben")
        )

        def time(feature: str, call: Any, *command: Any) -> None:
            write_study(study, path)
            times[feature] = (command_cost(*command) if by_command else call_cost(call)).wall

        def run(feature: str) -> None:
            time(
                feature, lambda: manymaps.run(path, out, progress=False), "run", path, "--out", out
            )

        time("check", lambda: manymaps.check(path), "check", path)
        run("run")
        for name, query in QUERIES.items():
            time(
                f"query {name}",
                lambda query=query: manymaps.open(out).sql(query),
                "query",
                out,
                query,
                "--format",
                "csv",
            )
        time("diagnose", lambda: manymaps.open(out).diagnose(), "diagnose", out)
        time(
            "export a plan",
            lambda: manymaps.export(out, plan, step=100),
            "export",
            out,
            plan,
            "--step",
            100,
        )
        time("compare", lambda: manymaps.open(out).compare(plan), "compare", out, "--plan", plan)
        time("report", lambda: manymaps.open(out).report(), "report", out)
        time("verify", lambda: manymaps.verify(out), "verify", out)
        time(
            "export a chain",
            lambda: manymaps.export(out, ben, chain=0),
            "export",
            out,
            ben,
            "--chain",
            0,
        )
        copied = folder / "copy"
        time(
            "import it",
            lambda: manymaps.import_plans(path, ben, copied, name="i"),
            "import",
            path,
            ben,
            "--out",
            copied,
            "--name",
            "i",
        )
        elections = study["states"]["S"]["elections"]
        elections["F"] = dict(reversed(elections["E"].items()))
        run("add an election")
        shutil.rmtree(out)
        study["ensembles"]["e"] |= {"rules": {"max_cut_edges": 10**6}, "start": "best"}
        search = {
            "state": "S",
            "districts": districts,
            "tolerance": 0.05,
            "chains": 2,
            "steps": steps,
        }
        study["searches"] = {"best": search | {"minimize": "cut_edges", "seed": 1}}
        run("search, then run with a rule")
    return times


def features() -> None:
    with scratch() as folder:
        for name, state, districts, steps in _inputs(folder):
            title = f"{name}: {districts} districts, {2 * steps:,} plans"
            row = table(title, "wall seconds", "by command", "from Python")
            command, python = (_times(state, districts, steps, by) for by in (True, False))
            for feature in command:
                row(feature, command[feature], python[feature])


def latency() -> None:
    cells = table(
        "Waiting times: NC, 13 districts",
        "what",
        "wall seconds",
        "CPU seconds",
        "largest process, MB",
    )

    def row(what: str, *cost: float) -> None:
        cells(what, *cost[:3])

    state, keys = NC | {"elections": {"E": VOTES}}, {"districts": 13, "tolerance": 0.05}
    study, one_chain = (study_of(state, chains=each, steps=50_000, **keys) for each in (4, 1))
    row("`--help`", *command_cost("--help"))
    with scratch() as folder:
        cold = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
        row("4 × 50,000 steps, first run after installing", *run_cost(study, env=cold)[0])
        warm_up(study)
        row("1 × 50,000 steps", *run_cost(one_chain)[0])
        row("4 × 50,000 steps", *run_cost(study)[0])
        row("4 × 500,000 steps", *run_cost(with_steps(study, 500_000))[0])
        manymaps.run(with_steps(study, 250_000), folder / "out", progress=False)
        histogram = "SELECT seats, count(*) FROM outcomes WHERE ensemble = 'e' GROUP BY seats"
        row("seat histogram of a million plans", *command_cost("query", folder / "out", histogram))
        row(
            "one plan of a million",
            *command_cost("query", folder / "out", ONE_PLAN, "--format", "csv"),
        )
