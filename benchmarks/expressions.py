"""What expressions cost as rules and as scores, what core retention costs, and how searches climb."""

import statistics
from typing import Any

from kernels import NC, QUIETLY, VOTES
from sampling import SHORT
from timing import DATA, call_cost, command_cost, scratch, study_of, table, with_steps, write_study

import manymaps

STATE = NC | {"elections": {"E": VOTES}, "tallies": ["vap", "vap_black", "vap_hisp"]}
NEVER_BROKEN = ["count_if(vap_black / vap > 0.9) = 0", "split_counties <= 100", "cut_edges < 9000"]
TEN_SCORES = {
    "district_scores": {
        "black": "vap_black / vap",
        "coalition": "(vap_black + vap_hisp) / vap",
        "margin": "abs(E.share - 0.5)",
    },
    "scores": {
        "majority": "count_if(black > 0.5)",
        "effective": "count_if(coalition > 0.37 AND E.share > 0.5)",
        "competitive": "count_if(margin < 0.05)",
        "most_black": "max(black)",
        "mean_margin": "avg(margin)",
        "hinge": "sum(sqrt(greatest(0.4 - black, 0)))",
        "spread": "max(E.share) - min(E.share)",
    },
}
THIRTEEN = {"districts": 13, "tolerance": 0.05}
ROUNDS = 5


def _seconds(study: dict[str, Any]) -> float:
    with scratch() as folder:
        return call_cost(manymaps.run, study, folder / "out", **QUIETLY).cpu


def _added_seconds(*studies: dict[str, Any], steps: int) -> list[float]:
    """What `steps` more steps cost in each study. They take turns, as a machine's speed drifts."""

    def once(study: dict[str, Any]) -> float:
        short, long = (_seconds(with_steps(study, count)) for count in (SHORT, SHORT + steps))
        return long - short

    rounds = [[once(study) for study in studies] for _ in range(ROUNDS)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def costs() -> None:
    row = table(
        "Expressions: NC, 13 districts at 5%", "run", "seconds for 200,000 steps", "÷ plain"
    )
    old = {"plans": {"old": {"file": str(DATA / "nc/nc_2020_unbalanced_plan.csv")}}, "cores": "old"}
    studies = {
        "plain": study_of(STATE, **THIRTEEN),
        "three rules": study_of(STATE, **THIRTEEN, rules={"require": NEVER_BROKEN}),
        "ten scores": study_of(STATE | TEN_SCORES, **THIRTEEN),
        "core retention": study_of(STATE | old, **THIRTEEN),
    }
    seconds = _added_seconds(*studies.values(), steps=200_000)
    for label, each in zip(studies, seconds, strict=True):
        row(label, each, each / seconds[0])

    row = table("Adding `cores` to a stored run", "plans", "seconds", "megabytes")
    for steps in (20_000, 200_000, 800_000):
        with scratch() as folder:
            manymaps.run(study_of(STATE, **THIRTEEN, steps=steps), folder / "out", **QUIETLY)
            path = write_study(study_of(STATE | old, **THIRTEEN, steps=steps), folder / "s.toml")
            cost = command_cost("run", path, "--out", folder / "out", "--in-process")
            row(f"{steps:,}", cost.wall, cost.megabytes)


def searches() -> None:
    row = table(
        "Majority-Black districts: NC, 120 at 5%",
        "strategy",
        "chains",
        "steps",
        "best, by seed",
        "seconds",
    )
    search = {"state": "S", "districts": 120, "tolerance": 0.05}
    search["maximize"] = "count_if(vap_black / vap > 0.5)"
    for strategy, chains, steps, seeds in (
        ("short-bursts", 1, 200_000, 5),
        ("annealing", 1, 200_000, 5),
        ("short-bursts", 2, 10_000_000, 1),
        ("short-bursts", 32, 600_000, 1),
    ):
        best, seconds = [], []
        for seed in range(1, seeds + 1):
            keys = search | {"strategy": strategy, "chains": chains, "steps": steps, "seed": seed}
            with scratch() as folder:
                study = {"states": {"S": STATE}, "searches": {"best": keys}}
                path = write_study(study, folder / "study.toml")
                seconds.append(command_cost("run", path, "--out", folder / "out").wall)
                best.append(manymaps.open(folder / "out").sql("FROM searches")["best"][0])
        found = ", ".join(f"{each:.0f}" for each in best)
        row(strategy, chains, f"{steps:,}", found, statistics.median(seconds))
