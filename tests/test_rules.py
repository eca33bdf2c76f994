"""Rules in compiled code, held to the SQL definitions; and rules in Python."""

import pytest
from helpers import fingerprint, graph_study, grid, run, sampled_plans
from oracles import canonical

from manymaps import InputError
from manymaps.api.chain import Chain

BY_PLAN = "SELECT {} AS value FROM {} GROUP BY chain, step"
OVER = {"tally": "minority", "of": "population", "over": 0.3, "at_least": 2}
APART = [f"synthetic-{i:06}" for i in (1, 2, 3, 4)]
# A rule, SQL for what it bounds, and the values that it allows.
RULES = [
    ({"max_cut_edges": 105}, "SELECT cut_edges FROM plans", lambda n: n <= 105),
    ({"max_split_counties": 14}, "SELECT split_counties FROM plans", lambda n: n <= 14),
    ({"min_polsby_popper": 0.42}, "SELECT polsby_popper FROM plans", lambda x: x >= 0.42),
    (
        {"min_district_polsby_popper": 0.33},
        BY_PLAN.format("min(polsby_popper)", "districts"),
        lambda x: x >= 0.33,
    ),
    (
        {"districts_over": OVER},
        BY_PLAN.format("count(*) FILTER (minority / population > 0.3)", "districts"),
        lambda n: n >= 2,
    ),
    (
        {"apart": APART},
        BY_PLAN.format(f"count(DISTINCT district) FILTER (unit IN {APART})", "assignments"),
        lambda n: n == 4,
    ),
]


@pytest.mark.parametrize(("rules", "query", "allowed"), RULES)
def test_a_rule_holds_from_a_steered_start_and_bites(study, tmp_path, rules, query, allowed):
    free = run(study, tmp_path / "free").sql(query).iloc[:, 0]
    assert not allowed(free).all()
    study["ensembles"]["e"] |= {"rules": rules, "burn_in": 0, "steps": 1500}
    results = run(study, tmp_path / "ruled")
    values = results.sql(query).iloc[:, 0]
    assert allowed(values).all()
    # It is no stricter than it says.
    nearest = free[~allowed(free)].to_numpy()
    assert min(abs(values - each).min() for each in nearest) <= (
        1 if values.dtype.kind == "i" else 0.002
    )
    reasons = results.sql("SELECT reason FROM rejections WHERE proposals > 0")["reason"]
    assert reasons.str.startswith(next(iter(rules))).any()
    assert fingerprint(run(study, tmp_path / "again", segment_steps=400)) == fingerprint(results)


def test_stay_repeats_the_plan_where_retry_moves(study, tmp_path):
    repeats = {}
    for invalid in ("retry", "stay"):
        study["ensembles"]["e"] |= {"rules": {"max_cut_edges": 100}, "invalid": invalid}
        distinct = run(study, tmp_path / invalid).sql(
            "SELECT count(DISTINCT total_perimeter) FROM plans"
        )
        repeats[invalid] = 1 - distinct.iloc[0, 0] / 600
    assert repeats["retry"] < 0.15 < 0.4 < repeats["stay"]


@pytest.mark.parametrize("method", ["recom", "reversible"])
def test_frozen_districts_stay_as_they_are(study, tmp_path, method):
    study["ensembles"]["e"] |= {
        "start": "enacted",
        "tolerance": 0.2,
        "rules": {"frozen": [1]},
        "method": method,
    }
    study["ensembles"]["e"] |= {"steps": 3000, "burn_in": 10}
    shapes = run(study, tmp_path).sql(
        "SELECT count(DISTINCT area) FROM districts GROUP BY district ORDER BY district"
    )
    assert [count > 1 for count in shapes.iloc[:, 0]] == [False, True, True, True]


def test_swap_keeps_rules(tmp_path):
    study = graph_study(
        grid(4, 6),
        tmp_path,
        method="swap",
        nest=4,
        steps=5000,
        rules={"max_cut_edges": 17, "apart": [0, 1]},
    )
    results = run(study, tmp_path / "out")
    assert results.sql("SELECT max(cut_edges) FROM plans").iloc[0, 0] == 17
    assert all(plan[0] != plan[1] for plan in sampled_plans(results))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"start": "enacted", "rules": {"max_cut_edges": 20}},
            r"breaks the rule max_cut_edges = 20 \(the plan has",
        ),
        ({"rules": {"max_cut_edges": 2}}, "did not steer a random plan to keep max_cut_edges = 2"),
        ({"rules": {"apart": ["x", "y"]}}, "units that the state lacks: x, y"),
        ({"rules": {"max_cut_edge": 5}}, 'Did you mean "max_cut_edges"'),
        ({"rules": {"frozen": [1]}}, "named `start`"),
        ({"rules": {"districts_over": OVER | {"of": "vap"}}}, 'no column "vap"'),
    ],
)
def test_rules_that_cannot_be_kept_are_refused(study, tmp_path, monkeypatch, settings, message):
    monkeypatch.setattr("manymaps.sampler.chain.STEERING_EFFORT", 2_000_000)
    study["ensembles"]["e"] |= {"tolerance": 0.2, **settings}
    with pytest.raises(InputError, match=message):
        run(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_chain_yields_the_plans_that_a_run_stores(tmp_path):
    study = graph_study(grid(4, 4), tmp_path, districts=4, tolerance=0, steps=50, thin=2, chains=2)
    plans = [canonical(p.assignment[[str(i) for i in range(16)]]) for p in Chain(study, chain=1)]
    assert plans == sampled_plans(run(study, tmp_path / "out"), "chain = 1")


def test_a_chain_keeps_a_python_predicate_and_converts_to_gerrychain(study):
    from gerrychain.updaters import Tally

    def close_races(plan):
        return (plan.total("blue") > plan.total("gold")).sum() == 2

    assert not all(map(close_races, Chain(study)))
    plans = list(Chain(study, predicate=close_races))
    assert all(map(close_races, plans))
    assert len({plan.districts.tobytes() for plan in plans}) > 250
    partition = plans[-1].to_gerrychain({"blue": Tally("blue")})
    assert partition["blue"] == plans[-1].total("blue").to_dict()
    assert len(partition["cut_edges"]) == plans[-1].scores()["plans"].cut_edges[0]
