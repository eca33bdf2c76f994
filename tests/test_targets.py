"""The chains with a stated target, against every plan of a small graph."""

import pytest
from exact_laws import exact_law, small_state
from helpers import graph_study, run, sampled_plans
from oracles import follows

AGREE = 1e-3
CASES = {
    "plain": {},
    "all": {"gamma": 0.5, "hierarchy": ["county", "town"], "weight": "shared_perim"},
}


@pytest.mark.parametrize("case", CASES)
def test_merge_split_follows_its_target(tmp_path, case):
    graph, keys = small_state(), dict(CASES[case])
    law = exact_law(graph, 4, 0.5, **keys)
    if keys.pop("weight", None):
        keys["weights"] = {"name": "w", "sql": "length"}
    keys |= {"method": "merge-split", "districts": 4, "tolerance": 0.5, "steps": 20_000, "thin": 60}
    study = graph_study(graph, tmp_path, {"county": "county"}, **keys)
    assert follows(sampled_plans(run(study, tmp_path / "out")), law) > AGREE
