"""`Chain.store`, and what the results then say of a Python predicate."""

import pytest
from helpers import graph_study, grid, run, sampled_plans
from oracles import canonical
from test_report import text_of
from test_verdicts import grid_study

import manymaps
from manymaps import Chain

UNITS = [str(node) for node in range(16)]


def corner_is_whole(plan):
    return plan.assignment["0"] == plan.assignment["1"]


def test_a_predicate_is_applied_recorded_and_never_replayed(tmp_path, caplog):
    rules = {"max_cut_edges": 12}
    study, out = (
        grid_study(tmp_path, chains=2, steps=150, burn_in=10, rules=rules),
        tmp_path / "out",
    )
    results = Chain(study, predicate=corner_is_whole).store(out, name="kept")
    chains = [Chain(study, chain=chain, predicate=corner_is_whole) for chain in (0, 1)]
    plans = sampled_plans(results)
    assert plans == [canonical(plan.assignment[UNITS]) for chain in chains for plan in chain]
    assert len(set(plans)) > 5 and all(plan[0] == plan[1] for plan in plans)

    record = results.manifest.ensemble("kept")
    assert (record.predicate, record.settings.rules.max_cut_edges) == ("corner_is_whole", 12)
    row = manymaps.verify(out, replay_all=True).iloc[0]
    assert row["replayed"] == 0 and "predicate corner_is_whole" in row["skipped"]
    uneven = {unit: min(int(unit) // 3, 3) for unit in UNITS}
    rows = results.compare(uneven)
    assert "tolerance = 0" in rows["broken_rules"][0] and "corner_is_whole" in rows["verdict"][0]
    assert "satisfies it has not been checked" in caplog.text
    shaped = results.sql("SELECT ensemble, predicate FROM ensembles WHERE predicate IS NOT NULL")
    assert shaped.to_numpy().tolist() == [["kept", "corner_is_whole"]]
    text = text_of(results.report())
    assert "cannot replay these plans" in text and "def corner_is_whole" in text

    run(study, out, tracking=False)
    assert sampled_plans(results, "ensemble = 'kept'") == plans
    assert not all(plan[0] == plan[1] for plan in sampled_plans(results, "ensemble = 'e'"))
    assert results.manifest.ensemble("kept") == record
    with pytest.raises(manymaps.InputError, match="no run can continue"):
        run(study | {"ensembles": {"kept": study["ensembles"]["e"]}}, out, tracking=False)


def test_without_a_predicate_it_stores_the_plans_of_run_and_they_replay(tmp_path):
    study, out = grid_study(tmp_path, start="rows"), tmp_path / "out"
    run(study, out, tracking=False)
    results = Chain(study).store(out, name="copy")
    assert sampled_plans(results, "ensemble = 'copy'") == sampled_plans(results, "ensemble = 'e'")
    row = manymaps.verify(out, "copy", replay_all=True).iloc[0]
    assert row["replayed"] == row["shards"] == 4
    verdict = results.verdict("copy")
    assert not verdict.converged and "agree from one start" in verdict.reason


def test_a_nested_chain_is_stored_on_its_house_map(tmp_path):
    state = {"plans": {"house": {node: node // 2 for node in range(16)}}}
    study = graph_study(grid(4, 4), tmp_path, state, method="exact", nest=2, base="house", steps=30)
    chain = Chain(study, predicate=lambda plan: plan.assignment["0"] != plan.assignment["2"])
    plans = sampled_plans(chain.store(tmp_path / "out", name="kept"))
    assert plans == [canonical(plan.assignment[UNITS]) for plan in chain]
    assert manymaps.verify(tmp_path / "out")["plans"][0] == 30


def test_a_refused_or_failed_store_leaves_no_ensemble(tmp_path):
    study, out = grid_study(tmp_path, chains=2, steps=20, burn_in=0), tmp_path / "out"
    with pytest.raises(manymaps.InputError, match="the study's own"):
        Chain(study).store(out, name="e")
    answers = []  # enough for the first chain, and for the second to start
    list(Chain(study, predicate=lambda _: answers.append(True) or True))
    answers.append(True)
    with pytest.raises(IndexError):
        Chain(study, predicate=lambda _: answers.pop()).store(out, name="kept")
    assert not list(out.rglob("*.parquet"))

    chain = Chain(study)
    chain.store(out, name="kept")
    with pytest.raises(manymaps.InputError, match="is taken"):
        chain.store(out, name="kept")
    (tmp_path / "graph.json").write_text((tmp_path / "graph.json").read_text() + " ")
    with pytest.raises(manymaps.InputError, match="changed since this Chain was made"):
        chain.store(tmp_path / "other", name="kept")


def test_a_plan_comes_back_as_a_geodataframe(study, synthetic):
    plan = next(iter(Chain(study)))
    units, districts = plan.to_geodataframe(), plan.to_geodataframe(dissolve=True)
    assert units["unit"].tolist() == synthetic["precinct"].tolist()
    assert units["district"].tolist() == plan.assignment[units["unit"]].tolist()
    assert districts["population"].tolist() == plan.total().tolist()
    assert districts.area.tolist() == pytest.approx(plan.total("area").tolist())
