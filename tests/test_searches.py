import numpy as np
import pytest
from helpers import fingerprint, grid, run
from mlflow import MlflowClient

import manymaps
from manymaps import DualGraph, InputError, RunError
from manymaps.geography.state import State
from manymaps.orchestration import search_run
from manymaps.sampler.core.changes import one_plan
from manymaps.scoring.expressions.nearness import credit
from manymaps.scoring.expressions.scope import Scope
from manymaps.scoring.expressions.tree import Level
from manymaps.scoring.plan_values import PlanValues

GOLD_SEATS = {"score": "seats", "election": "E", "party": "gold"}
OVER = {"score": "districts_over", "tally": "minority", "of": "population", "over": 0.2}
OWN = "count_if(minority / population > 0.2) + min(polsby_popper)"
# Each goal's value by the SQL definitions, for sampled plans and with `named_` for the best.
AS_SQL = {
    "cut_edges": "SELECT cut_edges FROM {}plans",
    "polsby_popper": "SELECT polsby_popper FROM {}plans",
    "seats": "SELECT 16 - seats - ties FROM {}outcomes",
    "districts_over": "SELECT count(*) FILTER (minority / population > 0.2) FROM {}districts GROUP BY {}",
    OWN: f"SELECT {OWN} FROM {{}}districts GROUP BY {{}}",
}


@pytest.fixture
def searching(study):
    study["states"]["S"]["plans"] = {}
    study["ensembles"]["e"] |= {"districts": 16, "tolerance": 0.1, "steps": 1500}
    study["searches"] = {"best": dict(study["ensembles"]["e"])}
    return study


@pytest.mark.parametrize(
    ("direction", "goal", "strategy"),
    [
        ("minimize", "cut_edges", "short-bursts"),
        ("maximise", "polsby_popper", "tilted"),
        ("maximize", GOLD_SEATS, "short-bursts"),
        ("minimize", GOLD_SEATS, "short-bursts"),
        ("maximize", OVER, "short-bursts"),
        ("minimize", "cut_edges", "annealing"),
        ("maximize", OWN, "annealing"),
    ],
)
def test_a_search_beats_a_neutral_chain_and_measures_as_sql_does(
    searching, tmp_path, direction, goal, strategy
):
    searching["searches"]["best"] |= {direction: goal, "strategy": strategy, "steps": 6000}
    results = run(searching, tmp_path)
    query = AS_SQL[goal if isinstance(goal, str) else goal["score"]]
    best = results.sql(query.format("named_", "plan")).iloc[0, 0]
    assert results.sql("SELECT best FROM searches").iloc[0, 0] == pytest.approx(best, rel=1e-12)
    neutral = results.sql(query.format("", "chain, step")).iloc[:, 0]
    assert len(neutral) == 3000  # none of the search's plans is among them
    assert ((best > neutral) if direction != "minimize" else (best < neutral)).mean() > 0.99
    assert results.sql("SELECT max_deviation FROM named_plans").iloc[0, 0] <= 0.1


def test_a_best_plan_starts_an_ensemble_and_is_the_same_however_it_ran(
    searching, tmp_path, monkeypatch
):
    searching["searches"]["best"] |= {"minimize": "cut_edges", "pairs": "district-pair"}
    searching["ensembles"]["e"] |= {"start": "best", "burn_in": 0}
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    first = run(searching, tmp_path / "a", in_process=False, tracking_uri=uri)
    best, after = first.sql("SELECT best FROM searches"), first.sql("FROM plans WHERE step = 1")
    assert (after.cut_edges - best.iloc[0, 0]).abs().max() < 25
    (tracked,) = MlflowClient(uri).search_runs(["1"], "params.strategy = 'short-bursts'")
    assert (tracked.data.metrics["best"], tracked.info.status) == (best.iloc[0, 0], "FINISHED")

    monkeypatch.setattr("manymaps.sampler.chain.EFFORT", 7001)
    assert fingerprint(run(searching, tmp_path / "b")) == fingerprint(first)
    searching["searches"]["best"]["steps"] += 1
    with pytest.raises(InputError, match=r'search "best" has stored plans.*steps = 1500'):
        run(searching, tmp_path / "a")


@pytest.mark.parametrize(
    ("goal", "rising", "expected"),
    [
        ("count_if(a / b > 0.5)", True, 0.8),
        ("count_if(a / b > 0.5)", False, 0.5 / 0.7),
        ("sum((a / b >= 0.5)::INT)", True, 0.8),
        ("count(*) FILTER (a / b > 0.5 AND b > 20)", True, 0.5),
        ("count_if(NOT a < 5)", True, 0.8),
        ("districts - count_if(a > 5)", True, 5 / 7),
        ("least(count_if(a > 5), 1)", True, 0),
        ("E.seats", True, 4 / 6),
    ],
)
def test_a_count_gives_credit_for_the_next_nearest_district(goal, rising, expected):
    graph = grid(1, 3)
    for node, a in enumerate([7, 4, 1]):
        graph.nodes[node].update(a=a, b=10, c=10 - a)
    state = State(DualGraph.from_networkx(graph, tallies=[*"abc"]), {"E": {"a": "a", "c": "c"}}, {})
    near = credit(Scope(state).parse(goal, Level.PLAN, "it").expression, rising)
    assert PlanValues(state, [near]).of(one_plan(np.arange(3)))[1].item() == pytest.approx(expected)


def test_credit_finds_more_districts_than_the_count_alone(searching, tmp_path):
    del searching["ensembles"]
    count = "count_if(minority / population > 0.5)"
    common = searching["searches"]["best"] | {"districts": 40, "steps": 3000, "chains": 1}
    searching["searches"] = {
        f"{name}{seed}": common | {"maximize": goal, "seed": seed}
        for name, goal in (("credit", count), ("blind", f"abs({count})"))
        for seed in range(8)
    }
    best = run(searching, tmp_path).sql(
        "SELECT sum(best) FROM searches GROUP BY search[1] ORDER BY search[1]"
    )
    assert best.iloc[1, 0] >= best.iloc[0, 0] + 3


@pytest.mark.parametrize("strategy", ["short-bursts", "tilted", "annealing"])
def test_a_second_goal_keeps_the_first_however_the_search_ran(searching, tmp_path, strategy):
    del searching["ensembles"]
    search = searching["searches"]["best"]
    search |= {"maximize": "least(count_if(minority / population > 0.25), 5)", "strategy": strategy}
    query = "SELECT best, cut_edges FROM searches, named_plans"
    alone = run(searching, tmp_path / "alone").sql(query).iloc[0]
    search["then_minimize"] = "cut_edges"
    results = run(searching, tmp_path / "both")
    both = results.sql(query).iloc[0]
    assert both["best"] == alone["best"] == 5 and both["cut_edges"] < 0.95 * alone["cut_edges"]
    assert len(results.sql("FROM named_districts WHERE minority / population > 0.25")) >= 5
    again = run(searching, tmp_path / "again", segment_steps=107)
    assert fingerprint(again, "named_assignments") == fingerprint(results, "named_assignments")


def test_faults_come_before_the_search(searching, tmp_path):
    searching["searches"]["best"] |= {"minimize": "cut_edges", "start": "best"}
    with pytest.raises(InputError, match="waits for itself"):
        run(searching, tmp_path / "out")
    del searching["searches"]["best"]["start"]
    searching["ensembles"]["e"] |= {"start": "best", "weights": {"name": "w", "sql": "-1"}}
    with pytest.raises(InputError, match="negative"):
        run(searching, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_search_that_stops_costs_nothing_else(searching, tmp_path, monkeypatch, error):
    short = searching["searches"]["best"] | {"minimize": "cut_edges", "steps": 50, "chains": 1}
    del short["seed"]
    searching["searches"] = {"first": short, "second": short | {"steps": 60}}
    usual, keys = search_run.search_segment, []

    def once_stopped(spec, folder, segment):
        if segment.steps == 60:
            keys.append(spec.key(0))
        if len(keys) == 1:
            raise error
        return usual(spec, folder, segment)

    monkeypatch.setattr(search_run, "search_segment", once_stopped)
    with pytest.raises(RunError if error is MemoryError else error, match=r"MemoryError|^$"):
        run(searching, tmp_path)
    results = manymaps.open(tmp_path)
    assert results.sql("SELECT search FROM searches")["search"].tolist() == ["first"]
    assert len(results.sql("FROM plans")) == (3000 if error is MemoryError else 0)
    assert len(run(searching, tmp_path).sql("FROM named_plans")) == 2
    assert keys[0] == keys[1]


def test_a_search_resumes_where_it_stopped(searching, tmp_path, monkeypatch):
    searching["searches"]["best"] |= {"minimize": "cut_edges", "chains": 1}
    expected = fingerprint(run(searching, tmp_path / "whole"), "named_assignments")
    usual, begun = search_run.search_segment, []

    def stopping(spec, folder, segment):
        begun.append(segment.after.stored if segment.after else 0)
        if len(begun) in (2, 5):
            raise KeyboardInterrupt
        return usual(spec, folder, segment)

    monkeypatch.setattr(search_run, "search_segment", stopping)
    for burst in (3, 10):  # a checkpoint of other settings is of no use
        searching["searches"]["best"]["burst"] = burst
        with pytest.raises(KeyboardInterrupt):
            run(searching, tmp_path / "out", segment_steps=505)
    results = run(searching, tmp_path / "out", segment_steps=505)
    assert begun == [0, 505, 0, 505, 1010, 1010]
    assert fingerprint(results, "named_assignments") == expected
    assert not list(tmp_path.glob("out/searches/*/checkpoints"))
