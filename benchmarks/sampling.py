"""Whole runs, with every plan stored and scored, beside GerryChain and frcw."""

import itertools
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from peers import Frcw, gerrychain_rate, gerrychain_swap_rate
from timing import DATA, bench_state, ohio_house, run_cost, scratch, study_of, table, with_steps

import manymaps

# By state and district count, at 5%: enough that the noise in start-up is small beside them.
STEPS = {
    "NC": {13: 600_000, 50: 1_500_000, 120: 2_500_000},
    "PA": {13: 180_000, 50: 600_000, 120: 1_100_000},
}
# Start-up is the cost of a run just long enough to fill the subsample of its closing verdict.
SHORT = 8000
FRCW_WITHOUT_BINARY = 100  # times GerryChain
THIN = 100


def warm_up(study: dict[str, Any]) -> None:
    """Compile, so that no timed run pays for it."""
    with scratch() as folder:
        manymaps.run(with_steps(study, 200), folder / "out", in_process=True, progress=False)


def rate(study: dict[str, Any], steps: int) -> tuple[float, float]:
    """Steps per CPU second, and bytes of assignments per plan."""
    warm_up(study)
    base = run_cost(with_steps(study, SHORT))[0].cpu
    cost, stored = run_cost(with_steps(study, steps))
    return (steps - SHORT) / (cost.cpu - base), stored / steps


def both_rates(study: dict[str, Any], steps: int) -> tuple[float, float, float]:
    """`rate`, and the steps taken per CPU second when one in THIN is stored."""
    stored = rate(study, steps)
    study = study | {"ensembles": {"e": study["ensembles"]["e"] | {"thin": THIN}}}
    few, many = SHORT // THIN, steps // THIN
    base, whole = (run_cost(with_steps(study, plans))[0].cpu for plans in (few, many))
    return *stored, (many - few) * THIN / (whole - base)


def between(
    peer: Callable[[], float] | None,
    study: dict[str, Any],
    steps: int,
    measure: Callable[..., tuple[float, ...]] = rate,
) -> tuple[Any, ...]:
    """Our rate, and the mean of a peer's just before and after, since a machine's speed drifts."""
    before, ours = peer and peer(), measure(study, steps)
    return *ours, peer and (before + peer()) / 2


def from_plan(name: str, districts: int, percent: int, **settings: Any) -> dict[str, Any]:
    settings = {"start": "p", "burn_in": 0, "tolerance": percent / 100, **settings}
    return study_of(bench_state(name, f"k{districts}_t{percent}"), districts=districts, **settings)


def recom(frcw: Frcw | None, share: float) -> None:
    """The twelve cases, each for that `share` of its usual steps."""
    row = table(
        "ReCom",
        "graph",
        "districts",
        "tolerance",
        "manymaps",
        f"thin = {THIN}",
        "frcw",
        "GerryChain",
        "÷ frcw",
        "thinned ÷ frcw",
        "÷ GerryChain",
        "bytes a plan",
    )
    stored, thinned = [], []
    for name, cases in STEPS.items():
        file = DATA / f"bench/{name}.json"
        for (districts, most), percent in itertools.product(cases.items(), (5, 1)):
            start = f"k{districts}_t{percent}"
            steps = int(share * (most if percent == 5 else most / 2))
            study = from_plan(name, districts, percent, trees_per_pair=1)
            theirs = frcw and partial(frcw.rate, file, start, percent / 100, steps // 40)
            ours, size, sparse, peer = between(theirs, study, steps, both_rates)
            chain = gerrychain_rate(file, start, percent / 100, seconds=2 * share)
            peer = peer or FRCW_WITHOUT_BINARY * chain
            stored.append(ours / peer)
            thinned.append(sparse / peer)
            rates = ours, sparse, peer, chain
            row(name, districts, f"{percent}%", *rates, stored[-1], thinned[-1], ours / chain, size)
    for label, ratios in (("Every plan stored", stored), (f"With thin = {THIN}", thinned)):
        least, mean = min(ratios), statistics.geometric_mean(ratios)
        print(f"\n{label}: {least:.1f} times frcw at least, {mean:.1f} on the geometric mean.")


def methods(frcw: Frcw | None) -> None:
    row = table("Other chains", "chain", "manymaps", "peer", "its rate", "ratio")
    file = DATA / "bench/NC.json"
    theirs = partial(gerrychain_rate, file, "k13_t5", 0.05, 8)
    ours, _, peer = between(theirs, from_plan("NC", 13, 5), 600_000)
    row("default ReCom", ours, "GerryChain", peer, ours / peer)
    fresh = {"trees_per_pair": 1}
    for label, settings, steps, variant in (
        ("uniform trees", {"tree": "uniform", **fresh}, 400_000, ["cut-edges-ust"]),
        (
            "surcharge",
            {"surcharge": {"county": 0.5}, **fresh},
            600_000,
            ["cut-edges-region-aware", "--region-weights", '{"county": 0.5}'],
        ),
        (
            "reversible",
            {"method": "reversible"},
            4_000_000,
            ["reversible", "-M", "30", "--batch-size", "32"],
        ),
    ):
        theirs = frcw and partial(frcw.rate, file, "k13_t5", 0.05, steps // 20, *variant)
        ours, _, peer = between(theirs, from_plan("NC", 13, 5, **settings), steps)
        row(label, ours, "frcw", peer, peer and ours / peer)

    house = ohio_house()
    file = Path(house["file"])
    swap = study_of(house, method="swap", nest=3, start="p")
    ours, _, peer = between(partial(gerrychain_swap_rate, file, "E_S_ID"), swap, 25_000_000)
    row("Swap, Ohio", ours, "GerryChain", peer, ours / peer)
    row(
        "exact, Ohio",
        rate(study_of(house, method="exact", nest=3), 500_000)[0],
        None,
        None,
        None,
    )
