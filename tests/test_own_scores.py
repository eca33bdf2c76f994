"""A state's own scores, its shares and its `cores`, as users meet them in results."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, graph_study, grid, run
from scipy.optimize import linear_sum_assignment
from test_dashboard import logged

import manymaps
from manymaps import InputError
from manymaps.analysis import figures
from manymaps.analysis.draws import Draws
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.orchestration.tracking.dashboard import metric_name
from manymaps.scoring.cores import CoreMatcher, matched_plan

ODD = "<script>BVAP</script> \"x\" 'y' $z$"
RULE = "max(part) < 0.9 AND cut_edges>0"


@pytest.fixture(scope="module")
def own(synthetic, tmp_path_factory):
    """The study, its units and its results. The reference plan has districts 10, 20, 30 and 40."""
    folder = tmp_path_factory.mktemp("own")
    units = synthetic.assign(old=synthetic.enacted * 10, blue2=synthetic.blue + 300)
    units["City Name"] = (units.centroid.x // 60_000).astype(str).where(units.minority > 1500)
    units["rare"] = (units.index % 130 == 0).astype(int)
    units.to_parquet(folder / "units.parquet")
    state = {"file": str(folder / "units.parquet"), "id": "precinct", "population": "population"}
    state |= {"county": "county", "regions": ["City Name"], "tallies": ["minority", "rare"]}
    state |= {"plans": {"old": "old"}, "cores": "old"}
    state["elections"] = {
        "E": {"blue": "blue", "gold": "gold"},
        "F": {"gold": "gold", "blue": "blue2"},
        "ALL": {"mean": ["F", "E"]},
    }
    state["district_scores"] = {"part": "minority / population", ODD: "minority / rare"}
    state["scores"] = {"highs": "count_if(part>0.25)", ODD: "max(part)", "worst": "min(part)"}
    common = {"state": "S", "tolerance": 0.1, "chains": 2, "steps": 40, "seed": 1}
    study = {
        "states": {"S": state},
        "ensembles": {
            "e": common | {"districts": 4, "rules": {"require": RULE}},
            "other": common | {"districts": [3, 6], "chains": 1},
        },
        "searches": {
            "best": common | {"districts": 4, "maximize": "highs + 0", "then_minimize": "cut_edges"}
        },
    }
    return study, units.set_index("precinct"), run(study, folder / "out", segment_steps=25)


@pytest.mark.parametrize(
    ("share", "by_pandas"),
    [
        ("ALL", lambda d: 2 * d.gold / (2 * d.gold + d.blue + d.blue2)),
        ("minority/population", lambda d: d.minority / d.population),
        ("part", lambda d: d.minority / d.population),
        (ODD, lambda d: d.minority / d.rare.replace(0, np.nan)),
        ("(blue + minority) / rare", lambda d: (d.blue + d.minority) / d.rare.replace(0, np.nan)),
        (
            "if(E.won, PART, NULL) * districts",
            lambda d: 4 * (d.minority / d.population)[d.blue > d.gold],
        ),
    ],
)
def test_a_share_is_what_pandas_gives_with_nulls_last(own, share, by_pandas):
    _, units, results = own
    rows = results.sql("FROM assignments WHERE ensemble = 'e'").join(
        units.select_dtypes("number"), on="unit"
    )
    sums = rows.drop(columns=["ensemble", "unit"]).groupby(["chain", "step", "district"]).sum()
    expected = np.sort(by_pandas(sums).reindex(sums.index).to_numpy(float).reshape(-1, 4))
    assert np.isnan(expected).any() == ("rare" in share or "NULL" in share or share == ODD)
    np.testing.assert_allclose(Draws(results, "e").ranked_shares(share, 1), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("share", "message"),
    [
        ("part FROM read_csv('x')", "one expression"),
        ("(SELECT 1)", "a subquery"),
        ("max(part)", "ranges over all districts"),
        ("highs", "no column"),
        ("E * 2", r'Write "E".share'),
        ("0.5", "the same for every district"),
        ("holds('synthetic-000001')", "district_scores"),
    ],
)
def test_a_wrong_share_is_refused(own, share, message):
    with pytest.raises(InputError, match=message):
        own[2].diagnose(shares=[share])


def test_the_report_defines_and_compares_the_states_own_scores(own):
    results = own[2]
    page = Path(results.report(ensemble="e", shares=[ODD, "cut_edges"])).read_text("utf-8")
    text = html.unescape(re.sub(r"<[^>]*>", "", page))
    findings, methods = text.split("\nFigures\n")[0], text.split("\nMethods\n")[1]
    assert "<script>" not in page
    rows = results.compare("best", "e").set_index("score")
    for score in ("highs", ODD, "mean_seats", "core_retention", "split_City Name"):
        assert rows.loc[score, "finding"] in findings
    assert rows.loc[ODD, "finding"].startswith(ODD) and "at rank" not in findings.split("Plan ")[1]
    assert f"these rules: {RULE}." in findings and "mean of its votes in F, E" in findings
    assert "to maximize highs + 0, and among equals to minimize cut_edges." in findings
    assert (
        "highsa plancount_if(part>0.25)" in methods and f"{ODD}a districtminority / rare" in methods
    )
    assert "The seats that blue wins, as a mean over the elections E, F." in methods
    assert "Mean seats in S: The seats that blue wins" in findings
    assert f"({ODD}), the worst of" in text
    # The reference plan keeps its own cores, which is no finding.
    assert "Core retention: 1," in findings and "against these very districts" in findings
    assert "Core retention" not in re.search(r"It lies .*", findings)[0]


def test_a_histogram_has_each_count_and_marks_the_plan(own):
    _, units, results = own
    counts, shares = figures.score_histograms(results, "e", ["highs", ODD], "old").axes
    sampled = results.sql("FROM plans WHERE ensemble = 'e'")
    bars = {round(bar.get_center()[0], 9): bar.get_height() for bar in counts.patches}
    assert bars == pytest.approx(sampled["highs"].value_counts(normalize=True).to_dict())
    mean = sum(bar.get_center()[0] * bar.get_height() for bar in shares.patches)
    assert mean == pytest.approx(sampled[ODD].mean(), abs=np.ptp(sampled[ODD]) / 100)
    sums = units.groupby("old")[["minority", "population"]].sum()
    assert counts.lines[0].get_xdata()[0] == (sums.minority / sums.population > 0.25).sum()


def test_mlflow_has_scores_of_any_name(own):
    results = own[2]
    metrics, sampled = (
        logged(results, "e")[1].data.metrics,
        results.sql("FROM plans WHERE ensemble = 'e'"),
    )
    for score in (ODD, "worst", "split_City Name", "core_retention", "mean_seats"):
        assert metrics[f"{metric_name(score)}.mean"] == pytest.approx(sampled[score].mean())
    assert metrics["worst.rhat"] == pytest.approx(results.diagnose("e")["rhat"].max())


def test_mean_seats_are_one_partys_in_the_elections_that_were_held(own):
    rows = own[2].sql(
        "SELECT any_value(mean_seats) AS found,"
        " (count_if(blue > gold) + count_if(blue2 > gold)) / 2 AS expected"
        " FROM districts JOIN plans USING (ensemble, chain, step) GROUP BY ensemble, chain, step"
    )
    assert rows["found"].tolist() == rows["expected"].tolist() and rows["found"].nunique() > 2


def best_retention(units, plan):
    people = pd.crosstab(plan, units.old, units.population, aggfunc="sum").fillna(0).to_numpy()
    return people[linear_sum_assignment(-people)].sum() / people.sum()


def test_matched_labels_keep_the_people_that_core_retention_counts(own):
    _, units, results = own
    rows = results.sql(
        "SELECT ensemble, chain, step, unit, district, label::INT AS label, core_retention"
        " FROM assignments JOIN matches USING (ensemble, chain, step, district)"
        " JOIN plans USING (ensemble, chain, step) WHERE step % 8 = 0"
    )
    plans = rows.groupby(["ensemble", "chain", "step"])
    assert len(plans) == 20
    for _, plan in plans:
        plan = plan.set_index("unit").loc[units.index]
        kept = units.population[plan.label == units.old].sum() / units.population.sum()
        assert kept == pytest.approx(best_retention(units, plan.district), rel=1e-12)
        assert kept == pytest.approx(plan.core_retention.iloc[0], rel=1e-12)
        labels, districts = set(plan.label), plan.district.nunique()
        assert len(labels) == districts and labels <= {10, 20, 30, 40, 41, 42}
        assert labels & {41, 42} == ({41, 42} if districts == 6 else set())


def test_every_way_out_gives_the_same_labels(own, tmp_path):
    study, units, results = own
    for name in results.names():
        expected = results.sql(
            "SELECT unit, label::BIGINT AS label FROM assignments JOIN matches USING (ensemble, chain,"
            " step, district) WHERE ensemble = ? AND chain = 0 AND step = 40",
            [name],
        ).set_index("unit")["label"][units.index]
        frame = results.geodataframe(name, 0, 40, match_cores=True)
        assert frame["district"].tolist() == expected.tolist()
        dissolved = results.geodataframe(name, 0, 40, dissolve=True, match_cores=True)
        people = units.population.groupby(expected).sum()
        assert dissolved.set_index("district")["population"].to_dict() == people.to_dict()
        file = tmp_path / f"{name}.jsonl"
        manymaps.export(results.out.root, file, ensemble=name, chain=0, match_cores=True)
        assert json.loads(file.read_text().splitlines()[-1])["assignment"] == expected.tolist()
        texts = figures.sampled_maps(results, name, match_cores=True).axes[0].texts
        assert {int(each.get_text()) for each in texts} == set(expected)
    *_, last = manymaps.Chain(study, name)
    assert last.matched_assignment()[units.index].tolist() == expected.tolist()
    assert last.to_geodataframe(match_cores=True)["district"].tolist() == expected.tolist()

    file = tmp_path / "best.csv"
    assert not cli("export", results.out, file, "--plan", "best", "--match-cores").returncode
    best = pd.read_csv(file, index_col=0)["District"]
    kept = units.population[best == units.old].sum() / units.population.sum()
    assert kept == pytest.approx(best_retention(units, best))
    texts = figures.plan_map(results, "best", match_cores=True).axes[0].texts
    assert [each.get_text() for each in texts] == ["10", "20", "30", "40"]


def test_imported_plans_have_the_same_scores_and_labels(own, tmp_path):
    study, _, results = own
    manymaps.export(results.out.root, tmp_path / "e.jsonl", ensemble="e", chain=0, match_cores=True)
    imported = manymaps.import_plans(
        {"states": study["states"]}, [tmp_path / "e.jsonl"], tmp_path / "out", name="e"
    )
    for query in (
        "FROM plans WHERE ensemble = 'e' AND chain = 0 ORDER BY step",
        "SELECT step, label, part FROM districts JOIN matches USING (ensemble, chain, step, district)"
        " WHERE ensemble = 'e' AND chain = 0 ORDER BY ALL",
    ):
        pd.testing.assert_frame_equal(imported.sql(query), results.sql(query))
    assert {"highs", ODD, "core_retention"} <= set(imported.compare("old")["score"])


def test_ties_are_broken_by_the_districts_alone():
    """Every unit has one person, so many matchings are equally good."""
    rng, graph = np.random.default_rng(0), manymaps.DualGraph.from_networkx(grid(4, 4))
    old = NamedPlan(np.arange(16) % 4, ["A", "B", "C", "D"])
    state = State(graph, plans={"old": old}, cores="old")
    plans = np.array([rng.permutation(np.arange(16) % 5) for _ in range(100)])
    matcher = CoreMatcher(state, 5)
    assert matcher.labels == ["A", "B", "C", "D", "5"]
    for plan, together in zip(plans, matcher.renumber(plans), strict=True):
        alone = matched_plan(state, rng.permutation(5)[plan])
        assert alone.assignment.tolist() == together.tolist()
        people = np.histogram2d(plan, old.assignment, [5, 4])[0]
        assert (together == old.assignment).sum() == people[linear_sum_assignment(-people)].sum()


def test_nested_plans_are_matched_and_text_labels_become_places(tmp_path, caplog):
    graph = grid(4, 4, lambda node: node + 1)
    for node, data in graph.nodes(data=True):
        data.update(house=node // 2, old="WXYZ"[node // 4])
    state = {"plans": {"house": "house", "old": "old"}}
    study = graph_study(graph, tmp_path, state, method="swap", nest=2, base="house", steps=30)
    results = run(study, tmp_path / "out", tracking=False)
    assert results.sql("SELECT label FROM matches").empty
    with pytest.raises(InputError, match='Add cores = "PLAN"'):
        manymaps.export(tmp_path / "out", tmp_path / "plans.jsonl", match_cores=True)
    study["states"]["S"]["cores"] = "old"
    results = run(study, tmp_path / "out", tracking=False)
    manymaps.export(tmp_path / "out", tmp_path / "plans.jsonl", match_cores=True)
    assert "stand for districts W, X, Y, Z" in caplog.text
    plans = np.array(pd.read_json(tmp_path / "plans.jsonl", lines=True)["assignment"].tolist())
    kept = (plans == np.arange(16) // 4 + 1) @ np.arange(1, 17) / 136
    assert kept == pytest.approx(results.sql("FROM plans ORDER BY step")["core_retention"])
    labels = results.sql(
        "SELECT label FROM assignments JOIN matches USING (step, district) ORDER BY step, unit::INT"
    )
    assert labels["label"].tolist() == ["WXYZ"[place - 1] for place in plans.ravel()]


def test_retention_of_the_tested_plan_gets_no_p_value(tmp_path):
    graph = grid(4, 4)
    for node, data in graph.nodes(data=True):
        data.update(rows=node // 4, columns=node % 4)
    state = {
        "plans": {"rows": "rows", "columns": "columns"},
        "scores": {"moved": "1 - core_retention"},
    }
    ensemble = {"method": "merge-split", "around": "rows", "districts": 4, "tolerance": 0.0}
    study = graph_study(graph, tmp_path, state, **ensemble, steps=20, thin=5)
    for cores, expected in (("columns", {"core_retention", "moved"}), ("rows", set())):
        study["states"]["S"]["cores"] = cores
        rows = run(study, tmp_path / "out", tracking=False).compare("rows", shares=["cut_edges"])
        assert {"core_retention", "moved"} & set(rows["score"]) == expected
        assert rows["p_value"].notna().all() and rows["rank"].max() == 4


def test_a_released_store_takes_shares_and_has_no_matches(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "data/format-1-rules.zip", tmp_path)
    results = manymaps.open(tmp_path / "out")
    name = results.names()[0]
    rows = results.diagnose(name, ["population / area"]).query("score == 'population / area'")
    lowest = results.sql(
        "SELECT min(population / area) FROM districts WHERE ensemble = ? GROUP BY chain, step",
        [name],
    )
    assert rows["mean"].iloc[0] == pytest.approx(lowest.iloc[:, 0].mean())
    assert results.sql("FROM matches").empty
    assert results.sql("SELECT predicate FROM ensembles")["predicate"].isna().all()
