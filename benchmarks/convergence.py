"""The time to a converged verdict, and effective samples per CPU second, for every method."""

import tomllib
from typing import Any

from kernels import NC, VOTES
from sampling import warm_up
from timing import DATA, ROOT, command_cost, ohio_house, scratch, study_of, table, write_study

import manymaps
from manymaps.orchestration.length.schedule import steps_taken

# Reversible ReCom would take most of an hour, so it is stopped after a minute or two.
REVERSIBLE_STEPS = 3_000_000


def until_converged(study: dict[str, Any], row: Any, label: str) -> None:
    """Time the command `manymaps run`, start-up and verdict included, and print its rows."""
    with scratch() as folder:
        out = folder / "out"
        cost = command_cost("run", write_study(study, folder / "study.toml"), "--out", out)
        results, status = manymaps.open(out), manymaps.status(out).set_index("ensemble")
        for record in results.manifest.ensembles:
            seconds = status["cpu_seconds"][record.name]
            drawing = seconds - sum(each.cpu_seconds for each in record.rounds)
            cut_edges = results.diagnose(record.name).set_index("score")["ess_bulk"]["cut_edges"]
            row(
                label if len(status) == 1 else record.name,
                "yes" if status["converged"][record.name] else "no",
                f"{steps_taken(record.rounds):,}",
                record.settings.thin,
                cut_edges / drawing,
                record.rounds[-1].ess / drawing,
                seconds,
                *(cost[:2] if len(status) == 1 else (None, None)),
            )
        if len(status) > 1:
            row(label, *[None] * 5, status["cpu_seconds"].sum(), *cost[:2])


def _table(title: str) -> Any:
    rates = (f"effective samples a CPU second: {each}" for each in ("cut edges", "slowest score"))
    whole = "whole run: wall seconds", "CPU seconds"
    return table(title, "", "converged", "steps a chain", "thin", *rates, "CPU seconds", *whole)


def methods() -> None:
    row, state = _table("Until converged"), NC | {"elections": {"E": VOTES}}
    congress = {"districts": 13, "tolerance": 0.05, "chains": 4}
    for method, its_state, keys in (
        ("recom", state, congress),
        ("merge-split", state, congress),
        ("cycle-walk", state, congress),
        ("reversible", state, congress | {"max_steps": REVERSIBLE_STEPS}),
        ("swap", ohio_house(), {"nest": 3, "chains": 4}),
        ("exact", ohio_house(), {"nest": 3, "chains": 4}),
    ):
        study = study_of(its_state, method=method, **keys)
        warm_up(study)
        until_converged(study, row, method)
    keys = {"districts": 14, "tolerance": 0.01, "weights": ["standard", "county"], "chains": 4}
    until_converged(study_of(state, **keys), row, "the README's study")


def compactness() -> None:
    study = tomllib.loads((ROOT / "examples/compactness/study.toml").read_text())
    study["states"]["NC"]["file"] = str(DATA / "nc/nc_2020_vtd.parquet")
    study["ensembles"]["nc"]["weights"] = ["standard", "county", "perimeter", "slack"]
    until_converged(study, _table("The compactness paper's ensembles"), "all twelve")
