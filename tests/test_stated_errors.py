"""Over many seeds, the 95% intervals of ensembles that ran until converged hold the truth."""

import shutil

import pandas as pd
import pytest
from helpers import graph_study, grid, run

import manymaps

pytestmark = pytest.mark.long
SCORE = ["score", "election", "rank"]


def estimates(study, out, plan, **keys):
    """Each mean of `diagnose`, and each share that `compare` finds below the plan, with its error."""
    ensemble = study["ensembles"]["e"] | {"chains": 4} | keys
    results = run(study | {"ensembles": {"e": ensemble}}, out, tracking=False)
    assert results.verdict("e").converged
    means = results.diagnose().rename(columns={"mean": "found", "mcse": "error"})
    shares = results.compare(plan).rename(columns={"below": "found", "mcse_below": "error"})
    rows = pd.concat([means.assign(kind="mean"), shares.assign(kind="share")])
    rows = rows.assign(length=results.sql("SELECT steps * thin FROM ensembles").iloc[0, 0])
    shutil.rmtree(out)
    return rows.dropna(subset="error")[["kind", *SCORE, "found", "error", "length"]]


def a_typical_plan(study, folder, where):
    """Export the first plan of a short run that meets a condition."""
    short = study | {"ensembles": {"e": study["ensembles"]["e"] | {"steps": 2000, "seed": 0}}}
    results = run(short, folder / "short", tracking=False)
    step = results.sql(f"SELECT min(step) FROM plans WHERE {where}").iloc[0, 0]
    manymaps.export(results.out.root, folder / "plan.csv", step=int(step))
    return folder / "plan.csv"


def assert_covered(study, folder, plan, seeds, truth):
    runs = pd.concat(estimates(study, folder / "out", plan, seed=seed) for seed in seeds)
    rows = runs.merge(truth)
    rows["covered"] = (rows["found"] - rows["truth"]).abs() <= 1.96 * rows["error"]
    covered = rows.groupby("kind")["covered"].agg(["mean", "size"])
    print(f"\n{covered}\nmedian steps a chain: {rows['length'].median():,.0f}")
    assert (covered["size"] >= len(seeds)).all() and len(covered) == 2
    assert (covered["mean"] >= 0.88).all()


def test_on_a_grid_whose_plans_have_all_been_counted(data, tmp_path):
    listed = pd.read_csv(data.parent / "reference/grid_7x7.csv", index_col="cut_edges")
    law = listed["spanning_forests"] / listed["spanning_forests"].sum()
    study = graph_study(grid(7, 7), tmp_path, method="merge-split", districts=7, tolerance=0)
    plan = a_typical_plan(study, tmp_path, "cut_edges = 31")
    values = {"mean": (law * law.index).sum(), "share": law[law.index < 31].sum()}
    truth = pd.DataFrame({"kind": list(values), "score": "cut_edges", "truth": values.values()})
    assert_covered(study, tmp_path, plan, range(1, 41), truth)


def test_on_a_chain_that_mixes_slowly(study, tmp_path):
    """The truth is from one run with about 20 times the effective sample size."""
    study["ensembles"]["e"] |= {"districts": 20, "tolerance": 0.05, "weights": "slack"}
    del study["ensembles"]["e"]["steps"]
    plan = a_typical_plan(study, tmp_path, "step = 2000")
    long = estimates(study, tmp_path / "out", plan, seed=0, chains=8, effective_samples=15_000)
    # A share near 0 or 1 has no 95% interval of that form.
    long = long[(long["kind"] == "mean") | long["found"].between(0.02, 0.98)]
    truth = long[["kind", *SCORE, "found"]].rename(columns={"found": "truth"})
    assert_covered(study, tmp_path, plan, range(1, 21), truth)
