"""Ensembles around a plan: that their p-values are exact, and that nothing claims more of them."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from exact_laws import exact_law, small_state
from helpers import cli, fingerprint, graph_study, run
from oracles import canonical
from scipy import stats

import manymaps
from manymaps.analysis.comparison.p_values import p_values
from manymaps.analysis.wording import p_value
from manymaps.orchestration.reconcile.prepare import prepare_study
from manymaps.sampler.branches import Around
from manymaps.sampler.chain import ChainSpec
from manymaps.sampler.core.changes import whole_plans
from manymaps.sampler.core.streams import stream_key
from manymaps.store.records import read_ledger, write_ledger
from manymaps.study.reading import read_study

AGREE, BRANCHES = 1e-3, 4
AROUND = {"method": "merge-split", "around": "enacted", "steps": 60, "thin": 5}
BOTH = {"gamma": 0.5, "hierarchy": ["county"]}
# Each as a study gives it, and as `exact_law` takes it. Every unit has an area of 1.
TARGETS = {
    "plain": ({}, {}),
    "all": (
        BOTH
        | {"weights": {"name": "w", "sql": "length"}, "energy": "0.3 * sum(area^2)"}
        | {"rules": {"require": "min(area) >= 3"}},
        BOTH
        | {"weight": "shared_perim", "energy": lambda parts: 0.3 * sum(len(p) ** 2 for p in parts)}
        | {"rule": lambda parts: min(map(len, parts)) >= 3},
    ),
}


def setup_of(folder, target, thin):
    keys = {"method": "merge-split", "districts": 3, "tolerance": 0.4, "thin": thin, "burn_in": 0}
    study = graph_study(small_state(), folder, {"county": "county"}, **keys, **TARGETS[target][0])
    return prepare_study(read_study(study)).jobs[0].setup


def trials(folder, target, thin, count, hub=True):
    """A score without ties between plans, for plans from the exact law and then their branches."""
    setup, random = setup_of(folder, target, thin), np.random.default_rng(1)
    law = exact_law(small_state(), 3, 0.4, **TARGETS[target][1])
    nodes, edges = setup.state.graph.unit.astype(int), setup.units
    length, scores = 2.0 ** random.permutation(len(edges.tail)), []
    for trial, plan in enumerate(random.choice(list(law), count, p=list(law.values()))):
        method = Around(setup.spec.method, plan[nodes], stream_key("hub", trial))
        if not hub:
            method.hub = plan[nodes]
        spec = ChainSpec(method, (trial,), [plan[nodes]])
        changes = spec.advance(0, spec.start(0), BRANCHES).changes
        plans = np.array([plan[nodes], *(p.copy() for p in whole_plans(changes, 1, BRANCHES))])
        scores.append((plans[:, edges.tail] != plans[:, edges.head]) @ length)
    return np.array(scores)


def exchangeable(scores):
    """The p-value that the plan's rank among its branches is uniform, with ties broken by lot."""
    drawn = scores + np.random.default_rng(2).random(scores.shape)
    ranks = (drawn[:, 1:] < drawn[:, :1]).sum(axis=1)
    return stats.chisquare(np.bincount(ranks, minlength=BRANCHES + 1)).pvalue


@pytest.mark.parametrize(("target", "thin"), [("plain", 1), ("all", 1), ("all", 4)])
def test_a_plan_from_the_target_has_p_values_that_are_uniform_or_larger(tmp_path, target, thin):
    scores = trials(tmp_path, target, thin, 1000)
    assert exchangeable(scores) > AGREE
    for column in pd.DataFrame([p_values(row[1:], row[0]) for row in scores]).to_numpy().T:
        assert column.min() <= 0.4
        for level in np.unique(column):
            small = np.count_nonzero(column <= level)
            assert stats.binomtest(small, len(column), level, "greater").pvalue > AGREE


@pytest.mark.parametrize("target", TARGETS)
def test_merge_split_makes_each_move_as_often_as_its_reverse(tmp_path, target):
    """Having the right distribution is not enough for exact p-values. This is Bowker's test."""
    spec, steps = setup_of(tmp_path, target, 1).spec, 40_000
    changes = spec.advance(0, spec.start(0), steps).changes
    plans = [canonical(plan.tolist()) for plan in whole_plans(changes, 1, steps)]
    moves = Counter(pair for pair in pairwise(plans) if pair[0] != pair[1])
    pairs = {tuple(sorted(pair)) for pair in moves}
    uneven = sum((moves[a, b] - moves[b, a]) ** 2 / (moves[a, b] + moves[b, a]) for a, b in pairs)
    assert moves.total() > 10 * len(pairs)
    assert stats.chi2.sf(uneven, len(pairs)) > AGREE


def test_without_the_hub_a_plan_is_not_exchangeable_with_its_branches(tmp_path):
    assert exchangeable(trials(tmp_path, "plain", 1, 1000, hub=False)) < AGREE


def test_ties_count_against_a_small_p_value():
    branches = np.array([1, 2, np.nextafter(2, 3), 3, 3, 3, 4, 5, 6])
    assert p_values(branches, 2) == {"p_value": 0.8, "p_low": 0.4, "p_high": 0.9}
    assert p_values(branches, 7) == {"p_value": 0.2, "p_low": 1, "p_high": 0.1}
    assert p_values(np.ones(9), 1) == {"p_value": 1, "p_low": 1, "p_high": 1}
    assert [p_value(p) for p in (0.05, 0.0501, 2 / 10_001, 0.999)] == [
        "0.05",
        "0.051",
        "0.0002",
        "1",
    ]


@pytest.fixture
def around(study):
    study["ensembles"]["e"] |= AROUND
    return study


def test_every_chain_has_one_hub_that_is_as_far_from_the_plan_as_from_a_branch(around, tmp_path):
    around["ensembles"]["e"] |= {"thin": 1, "chains": 3}
    results = run(around, tmp_path)
    hub = manymaps.Chain(around)._spec.method.hub + 1
    units = list(results.state("S").graph.unit)
    plans = results.sql("FROM assignments").pivot(index=["chain", "step"], columns="unit")
    plans = np.vstack(
        [results.state("S").plans["enacted"].assignment + 1, plans["district"][units]]
    )
    redrawn = [len(set(hub[plan != hub])) for plan in plans]
    assert max(redrawn) == 2
    assert 0 < redrawn.count(0) < len(plans) / 2  # a rejection is a step


def test_frozen_districts_stay_as_the_plan_has_them(around):
    around["ensembles"]["e"]["rules"] = {"frozen": 2}
    chain = manymaps.Chain(around)
    enacted = manymaps.check(around).states["S"].plans["enacted"].assignment + 1
    assert all(np.array_equal(plan.districts == 2, enacted == 2) for plan in chain)
    assert any((plan.districts != enacted).any() for plan in chain)


def test_branches_do_not_depend_on_segments_or_on_an_extension(around, tmp_path):
    whole = run(around, tmp_path / "whole")
    plans = [plan.districts for plan in manymaps.Chain(around, chain=1)]
    last = whole.geodataframe("e", 1, 60).set_index("unit")["district"]
    assert last[whole.state("S").graph.unit].astype(int).tolist() == plans[-1].tolist()
    around["ensembles"]["e"] |= {"steps": 25, "chains": 1}
    run(around, tmp_path / "parts", segment_steps=11)
    around["ensembles"]["e"] |= {"steps": 60, "chains": 2}
    parts = run(around, tmp_path / "parts", segment_steps=17)
    assert fingerprint(parts) == fingerprint(whole)
    checked = manymaps.verify(tmp_path / "parts", replay_all=True).iloc[0]
    assert (checked["replayed"], checked["skipped"]) == (checked["shards"], "")


def test_only_the_very_plan_gets_p_values_and_nothing_claims_convergence(
    around, synthetic, tmp_path, caplog
):
    around["ensembles"]["sample"] = {"state": "S", "districts": 4, "tolerance": 0.05, "steps": 20}
    results = run(around, tmp_path)
    rows = results.compare("enacted", shares=["minority/population"])
    own, others = rows[rows["ensemble"] == "e"], rows[rows["ensemble"] != "e"]
    assert own["p_value"].notna().all()
    assert others["p_value"].isna().all()
    assert own[["converged", "mcse", "ess"]].isna().all(axis=None)
    assert own["rank"].count() == 8
    for row, values in (
        (own[own["score"] == "cut_edges"], "SELECT cut_edges AS v FROM plans WHERE {}"),
        (
            own[(own["election"] == "E") & (own["rank"] == 4)],
            "SELECT max(blue / (blue + gold)) AS v FROM districts WHERE {} GROUP BY chain, step",
        ),
    ):
        value, found = row["value"].item(), results.sql(values.format("ensemble = 'e'"))["v"]
        low, high = (1 + (found <= value).sum()) / 121, (1 + (found >= value).sum()) / 121
        expected = [min(1, 2 * low, 2 * high), low, high]
        assert row[["p_value", "p_low", "p_high"]].iloc[0].tolist() == pytest.approx(expected)

    renamed = synthetic.set_index("precinct")["enacted"].map(lambda label: f"d{9 - int(label)}")
    assert results.compare(renamed, "e")["p_value"].equals(
        results.compare("enacted", "e")["p_value"]
    )
    other = results.geodataframe("sample", 0, 20).set_index("unit")["district"]
    assert results.compare(other, "e")["p_value"].isna().all()
    assert 'no p-values, since it is around plan "enacted"' in caplog.text

    assert results.verdict("e").converged is None
    assert results.diagnose("e")[["rhat", "ess_bulk", "converged"]].isna().all(axis=None)
    assert pd.isna(manymaps.status(tmp_path)["converged"][0])
    record = results.manifest.ensemble("e")
    ledger = read_ledger(results.out, record)
    assert (
        ledger.assessment.metrics["E.seats.p_value"] == own.set_index("score")["p_value"]["seats"]
    )
    assert not {"converged", "cut_edges.mean"} & set(ledger.assessment.metrics)
    results.report(ensemble="e")
    page = re.sub(r'src="[^"]*"', "", (tmp_path / "report.html").read_text("utf-8"))
    assert re.search(r"<p>0 sampled plans and \d+ branches in 1 ensemble", page)
    assert all(words in page for words in ("exact two-sided p-value is", "Besag", "not a sample"))
    assert not re.search(r'"e" has (not )?converged|do not rely|central 95% range of', page)
    printed = cli("compare", tmp_path, "--plan", "enacted", "--ensemble", "e").stdout
    assert "p_value" in printed
    assert "median " not in printed.replace("mean_median", "")

    ledger.chains[1].clear()  # as if the run had been cut short
    write_ledger(results.out, record, ledger)
    assert results.compare("enacted", "e")["p_value"].isna().all()
    assert "has 60 of its 120 branches" in str(results.verdict("e"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"start": "random"}, "cannot go with start, since"),
        ({"burn_in": 10}, "cannot go with burn_in, since"),
        ({"max_steps": 100}, "cannot go with max_steps, since"),
        ({"tempering": 3, "gamma": 0.5}, "cannot go with tempering, since"),
        ({"method": "recom"}, "does not take around"),
        ({"around": "enacte"}, 'Did you mean "enacted"'),
        ({"districts": 5}, "Give districts = 4"),
        ({"hierarchy": "county"}, "out of `hierarchy`"),
        ({"energy": "nullif(0 * cut_edges, 0)"}, "energy is NULL"),
        ({"rules": {"require": "cut_edges < 5"}}, r"Loosen that to allow \d+,"),
    ],
)
def test_what_could_not_be_exact_is_refused(around, keys, message):
    around["ensembles"]["e"] |= keys
    with pytest.raises(manymaps.InputError, match=message):
        manymaps.check(around)


@pytest.mark.parametrize(
    "keys", [{"energy": "-core_retention"}, {"rules": {"require": "core_retention > 0.8"}}]
)
def test_a_target_that_is_built_on_the_plan_is_refused(around, keys):
    around["states"]["S"]["cores"] = "enacted"
    manymaps.check(around)
    around["ensembles"]["e"] |= keys
    with pytest.raises(manymaps.InputError, match="measured against that very plan"):
        manymaps.check(around)


def test_a_predicate_is_refused(around):
    with pytest.raises(manymaps.InputError, match="predicate cannot go with `around`"):
        manymaps.Chain(around, predicate=lambda plan: True)


def test_the_tolerance_and_rules_that_a_refusal_names_admit_the_plan(around, tmp_path):
    ensemble = around["ensembles"]["e"]
    ensemble |= {"tolerance": 1e-5, "rules": {"max_cut_edges": 5, "min_polsby_popper": 0.99}}
    with pytest.raises(manymaps.InputError, match='cannot be drawn around plan "enacted"') as error:
        run(around, tmp_path / "out")
    assert not list(tmp_path.rglob("*.parquet"))
    needs = {
        key: float(value) for key, value in re.findall(r"needs (\w+) = (\S+)", str(error.value))
    }
    ensemble["tolerance"] = needs.pop("tolerance")
    ensemble["rules"] = needs | {"max_cut_edges": int(needs["max_cut_edges"])}
    manymaps.check(around)
    ensemble["tolerance"] *= 0.9
    with pytest.raises(manymaps.InputError, match="needs tolerance"):
        manymaps.check(around)


def test_a_plan_in_pieces_is_refused(tmp_path):
    graph = small_state()
    for node, data in graph.nodes(data=True):
        data["plan"] = 1 + (node in (0, 11))
    study = graph_study(graph, tmp_path, {"plans": {"enacted": "plan"}}, **AROUND)
    study["ensembles"]["e"] |= {"districts": 2, "tolerance": 0.9}
    with pytest.raises(manymaps.InputError, match="district 2 is in 2 pieces"):
        manymaps.check(study)
