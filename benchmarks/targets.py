"""The chains with a stated target, by effective samples per CPU second, stored and scored."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sampling import warm_up
from timing import (
    DATA,
    bench_state,
    command_cost,
    scratch,
    study_of,
    table,
    with_steps,
    write_study,
)

import manymaps
from manymaps.analysis.diagnostics.mixing import mcse, mixing

CHAINS = ("merge-split", "cycle-walk")
# A short run misses slow drifts, and its rate can be off by a factor of two. So a trial only sets
# the length of the run that counts: enough for so many effective samples, within these CPU seconds.
TRIAL_SECONDS, EFFECTIVE_SAMPLES, MOST_SECONDS = 2, 4_000, 45
# redist 5.0.0.1's merge-split: effective samples of cut edges per second, on a machine where the ReCom
# of 0.1.0, with frcw's rule, took so many steps a second.
REDIST_RECOM = 38_000
REDIST = [
    ({"districts": 13, "tolerance": 0.05}, 9.3),
    ({"districts": 13, "tolerance": 0.01}, 4.0),
    ({"districts": 13, "tolerance": 0.01, "hierarchy": ["county"]}, 4.2),
    ({"districts": 120, "tolerance": 0.05}, 3.4),
]
# CycleWalk.jl's validation: the mean of perimeter² / area on Connecticut, by rank.
DUKE = [27.32, 30.36, 33.27, 36.50, 41.80]
CONNECTICUT = {
    "districts": 5,
    "tolerance": 0.02,
    "gamma": 0.25,
    "energy": "0.3 * sum(perimeter^2 / area)",
}
WARMING = {"chains": 1, "max_steps": None, "burn_in": 0, "thin": 1}
HINGE = "10 * sum(sqrt(greatest(0, 0.33 - vap_black / vap)))"


def north_carolina() -> dict[str, Any]:
    return bench_state("NC", "k13_t5")


def connecticut() -> dict[str, Any]:
    return {"file": str(DATA / "ct/ct_2020_precincts.json"), "population": "pop"}


@contextmanager
def drawn(study: dict[str, Any]) -> Iterator[tuple[Any, float]]:
    """A run's results, and the CPU time that its segments took to draw, score and store."""
    with scratch() as folder:
        results = manymaps.run(study, folder / "out", in_process=True, progress=False)
        yield results, float(manymaps.status(folder / "out")["cpu_seconds"][0])


def steps_in(study: dict[str, Any], seconds: float) -> int:
    """About how many steps take so long."""
    spec = manymaps.Chain(study)._spec
    at = next(spec.segments(0, spec.start(0), 1)).checkpoint
    began = time.thread_time()
    steps = spec.advance(0, at, 10**9, 2_000).checkpoint.stored
    return int(steps / (time.thread_time() - began) * seconds)


def rate_in(study: dict[str, Any], seconds: float) -> tuple[float, str]:
    """Effective samples of cut edges per CPU second in so long a run, and their mean with its error."""
    with drawn(with_steps(study, steps_in(study, seconds))) as (results, cpu):
        cut = results.sql("SELECT cut_edges FROM plans ORDER BY step").to_numpy(float).T
    return mixing(cut)["ess_bulk"] / cpu, f"{cut.mean():,.1f} ± {mcse(cut):.1f}"


def efficiency(state: dict[str, Any], **keys: Any) -> tuple[float, str]:
    """As `rate_in`, for a run with its own seed whose length a trial has set."""
    trial = rate_in(study_of(state, **keys, seed=1), TRIAL_SECONDS)[0]
    return rate_in(study_of(state, **keys, seed=2), min(EFFECTIVE_SAMPLES / trial, MOST_SECONDS))


def beside_redist(released_recom: float) -> None:
    """`released_recom` is the rate of ReCom in 0.1.0 on this machine, by which redist's are scaled."""
    scale = released_recom / REDIST_RECOM
    heads = [f"{name}{what}" for name in CHAINS for what in ("", ": mean cut edges")]
    row = table("Beside redist", "target", "redist, scaled", *heads, "best ÷ redist")
    for keys, theirs in REDIST:
        first, second = (efficiency(north_carolina(), method=m, **keys) for m in CHAINS)
        row(
            _named(keys), theirs * scale, *first, *second, max(first[0], second[0]) / theirs / scale
        )
    print(f"\nredist's figures are scaled by {scale:.2f}.")


def which_chain() -> None:
    row = table("Which chain", "state", "target", *CHAINS, "mean cut edges")
    cases = [
        *(("NC", {"districts": 13, "tolerance": each}) for each in (0.005, 0.001)),
        *(("NC", {"districts": 50, "tolerance": each}) for each in (0.05, 0.01)),
        ("NC", {"districts": 13, "tolerance": 0.01, "weights": "county"}),
        ("NC", {"districts": 13, "tolerance": 0.01, "hierarchy": ["county"], "thin": 20}),
        ("NC", {"districts": 13, "tolerance": 0.001, "hierarchy": ["county"]}),
        ("NC", {"districts": 13, "tolerance": 0.01, "gamma": 0.25}),
        ("CT", CONNECTICUT),
        ("CT", CONNECTICUT | {"tolerance": 0.001}),
        ("CT", CONNECTICUT | {"gamma": 1}),
    ]
    for name, keys in cases:
        state = north_carolina() if name == "NC" else connecticut()
        first, second = (efficiency(state, method=each, **keys) for each in CHAINS)
        row(name, _named(keys), first[0], second[0], f"{first[1]}; {second[1]}")


def whole_run(study: dict[str, Any], folder: Any, *options: str) -> tuple[Any, Any]:
    """The cost of the command `manymaps run`, start-up and verdict included, and its results."""
    warm_up(study | {"ensembles": {"e": study["ensembles"]["e"] | WARMING}})
    cost = command_cost(
        "run", write_study(study, folder / "study.toml"), "--out", folder / "out", *options
    )
    return cost, manymaps.open(folder / "out")


def ranked_means(results: Any) -> pd.Series:
    """The mean of perimeter² / area, for the districts in order of that."""
    return results.sql(
        "SELECT avg(score) AS mean FROM (SELECT perimeter^2 / area AS score, row_number() OVER"
        " (PARTITION BY chain, step ORDER BY score) AS rank FROM districts) GROUP BY rank ORDER BY rank"
    )["mean"]


def beside_duke() -> None:
    """Whether a run of one length converges is partly luck, so there are several seeds."""
    heads = "steps", "seed", "means by rank", "furthest from Duke's", "CPU seconds", "converged"
    row = table("Connecticut, by the Cycle Walk", *heads)
    for length, seed in itertools.product(({"steps": 7_000, "thin": 10}, {}), range(1, 6)):
        keys = CONNECTICUT | {"method": "cycle-walk", "chains": 4, "seed": seed} | length
        with scratch() as folder:
            cost, results = whole_run(study_of(connecticut(), **keys), folder, "--in-process")
            means, converged = ranked_means(results), results.verdict("e").converged
        shown, gap = ", ".join(f"{mean:.2f}" for mean in means), float(np.abs(means - DUKE).max())
        row(length.get("steps", "until converged"), seed, shown, gap, cost.cpu, converged)


def with_a_hinge() -> None:
    row = table("A hierarchy and a hinge", "method", "converged", "CPU seconds", "seconds")
    state = {"file": str(DATA / "nc/nc_2020_vtd.parquet"), "id": "GEOID20", "population": "pop"}
    state |= {"county": "county", "tallies": ["vap", "vap_black"]}
    state["elections"] = {"E": {"dem": "pre_20_dem_bid", "rep": "pre_20_rep_tru"}}
    keys = {"districts": 14, "tolerance": 0.005, "hierarchy": ["county"], "energy": HINGE}
    keys["chains"] = 4
    with scratch() as folder:
        cost, results = whole_run(study_of(state, method="merge-split", **keys), folder)
        row("merge-split", results.verdict("e").converged, cost.cpu, cost.wall)
        print(f"\n{results.verdict('e')}")


def _named(keys: dict[str, Any]) -> str:
    others = [f"{key} = {keys[key]}" for key in keys if key not in ("districts", "tolerance")]
    return ", ".join([f"{keys['districts']} districts", f"{keys['tolerance'] * 100:g}%", *others])


def targets(released_recom: float) -> None:
    for method in CHAINS:
        warm_up(study_of(north_carolina(), method=method, districts=13, tolerance=0.05))
    beside_redist(released_recom)
    which_chain()
    beside_duke()
    with_a_hinge()
