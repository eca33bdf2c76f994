"""The chains with a stated target, against figures that others computed."""

import pandas as pd
import pytest
from helpers import graph_study, grid, run

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("method", "gamma"), [("merge-split", 0), ("cycle-walk", 0), ("cycle-walk", 1)]
)
def test_the_7_by_7_grid_has_its_enumerated_cut_edges(data, tmp_path, method, gamma):
    """Cannon, Duchin, Randall and Rule listed all its plans of 7 equal districts."""
    listed = pd.read_csv(data.parent / "reference/grid_7x7.csv", index_col="cut_edges")
    law = listed["plans" if gamma else "spanning_forests"]
    steps, thin = 50_000, 10 if method == "merge-split" else 3
    keys = {"districts": 7, "tolerance": 0, "gamma": gamma, "steps": steps, "thin": thin}
    results = run(graph_study(grid(7, 7), tmp_path, method=method, **keys), tmp_path / "out")
    found = results.sql("SELECT cut_edges FROM plans")["cut_edges"].value_counts(normalize=True)
    distance = found.sub(law / law.sum(), fill_value=0).abs().sum() / 2
    print(f"total variation: {distance:.4f}")
    assert distance < 0.02


@pytest.mark.parametrize("method", ["merge-split", "cycle-walk"])
@pytest.mark.parametrize(("districts", "mean"), [(13, 752), (50, 1534), (120, 2275)])
def test_north_carolina_has_the_mean_cut_edges_of_other_programs(
    data, tmp_path, method, districts, mean
):
    state = {"file": str(data / "bench/NC.json"), "population": "pop"}
    thin = districts // (2 if method == "merge-split" else 6)
    keys = {"districts": districts, "tolerance": 0.05, "steps": 20_000, "thin": thin, "chains": 1}
    ensemble = {"state": "NC", "method": method, "seed": 1, **keys}
    results = run({"states": {"NC": state}, "ensembles": {"e": ensemble}}, tmp_path / "out")
    found = results.sql("SELECT avg(cut_edges) FROM plans").iloc[0, 0]
    print(f"mean cut edges: {found:.1f}")
    assert found == pytest.approx(mean, abs=4)
