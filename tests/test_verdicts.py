"""An ensemble is called converged only if all its chains ran, differ, and began apart."""

import json
import re

import numpy as np
import pytest
from helpers import cli, graph_study, grid, run, write_study
from scipy import signal
from test_dashboard import logged
from test_report import text_of

import manymaps
from manymaps.analysis.diagnostics import mixing
from manymaps.store.records import read_ledger, write_ledger


def voting_grid():
    """`rows` and `lettered` are one plan, with its districts in opposite orders."""
    graph = grid(4, 4)
    for node in graph:
        row, column = divmod(node, 4)
        graph.nodes[node].update(a=node % 5, b=node % 3 + 1, rows=row, columns=column)
        graph.nodes[node]["lettered"] = "DCBA"[row]
    return graph


def grid_study(folder, **ensemble):
    plans = {name: name for name in ("rows", "lettered", "columns")}
    state = {"elections": {"E": {"a": "a", "b": "b"}}, "plans": plans}
    ensemble = {"districts": 4, "tolerance": 0.0, "chains": 4, "steps": 5000} | ensemble
    return graph_study(voting_grid(), folder, state, **ensemble)


def edit_ledger(results, change):
    record = results.manifest.ensemble("e")
    ledger = read_ledger(results.out, record)
    change(ledger)
    write_ledger(results.out, record, ledger)


def assert_not_converged_anywhere(results, reason):
    status, rows = manymaps.status(results.out.root).iloc[0], results.compare("columns")
    for verdict in (results.verdict("e"), results.diagnoses()[0].verdict):
        assert not verdict.converged and reason in verdict.reason
    assert not results.diagnose()["converged"].any()
    assert not rows["converged"].any() and reason in rows["verdict"][0]
    assert not status["converged"] and reason in status["verdict"]
    text = text_of(results.report(plans="columns"))
    assert reason in text and '"e" has converged' not in text


def test_a_chain_that_fails_takes_back_the_verdict_until_it_has_run(tmp_path, monkeypatch):
    from manymaps.orchestration import ensemble_run as running

    study, run_segment = grid_study(tmp_path), running.run_segment
    results = run(study, tmp_path / "out")
    assert results.verdict("e").converged

    def fail(*arguments):
        raise OSError("the disk is full")

    study["ensembles"]["e"]["chains"] = 5
    monkeypatch.setattr(running, "run_segment", fail)
    with pytest.raises(manymaps.RunError):
        run(study, tmp_path / "out")
    assert_not_converged_anywhere(results, "chain 4 stopped: the disk is full")
    assert logged(results, "e")[1].data.metrics["converged"] == 0

    monkeypatch.setattr(running, "run_segment", run_segment)
    run(study, tmp_path / "out")
    assert results.verdict("e").converged and manymaps.status(tmp_path / "out")["converged"][0]
    assert logged(results, "e")[1].data.metrics["converged"] == 1


def test_a_missing_chain(tmp_path):
    results = run(grid_study(tmp_path), tmp_path / "out")

    def kill(ledger):
        ledger.chains[1], ledger.status, ledger.assessment = [], "running", None

    edit_ledger(results, kill)
    assert_not_converged_anywhere(results, "chain 1 has no plans yet")


@pytest.mark.parametrize(
    "start", ["rows", ["rows", "lettered"], ["rows", "rows", "lettered", "rows", "random"]]
)
def test_chains_from_one_start(tmp_path, start):
    results = run(grid_study(tmp_path, start=start), tmp_path / "out")
    assert_not_converged_anywhere(results, "agree from one start")
    verdict = results.verdict("e")
    assert 'start = ["rows", "random"] under a new table name' in str(verdict)
    assert verdict.more_steps is None
    assert logged(results, "e")[1].data.metrics["converged"] == 0


@pytest.mark.parametrize("other", ["columns", "random"])
def test_chains_from_two_starts_converge(tmp_path, other):
    results = run(grid_study(tmp_path, start=["rows", other]), tmp_path / "out")
    assert results.verdict("e").converged


def test_chains_from_one_start_stop_once_they_agree(tmp_path):
    run(grid_study(tmp_path, start="rows", steps=100, max_steps=200_000), tmp_path / "out")
    status = manymaps.status(tmp_path / "out").iloc[0]
    assert 400 < status["plans"] < 200_000 and not status["converged"]
    assert status["verdict"].endswith("as its chains agree.")


def test_a_verdict_of_an_earlier_rule_is_not_repeated(tmp_path):
    study = grid_study(tmp_path, start="rows")
    results = run(study, tmp_path / "out")
    (file,) = tmp_path.glob("out/ensembles/*/ledger.json")
    ledger = json.loads(file.read_text())
    ledger["assessment"] |= {"converged": True, "verdict": "It has converged.", "stamp": "old"}
    ledger["assessment"].pop("rule", None)
    file.write_text(json.dumps(ledger))
    assert_not_converged_anywhere(results, "agree from one start")
    run(study, tmp_path / "out")
    assert json.loads(file.read_text())["assessment"]["converged"] is False


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """A study, and its four chains as [chain, step, unit]."""
    folder = tmp_path_factory.mktemp("drawn")
    study = grid_study(folder)
    rows = run(study, folder / "out").sql("FROM assignments ORDER BY chain, step, unit::INT")
    chains = rows["district"].to_numpy().reshape(4, -1, 16)
    return {"states": study["states"]}, chains


def write_files(folder, chains):
    files = [folder / f"{number}.jsonl" for number in range(len(chains))]
    for file, plans in zip(files, chains, strict=True):
        file.write_text("".join(json.dumps({"assignment": p}) + "\n" for p in plans.tolist()))
    return files


def imported(study, folder, chains, **options):
    files = write_files(folder, chains)
    return manymaps.import_plans(study, files, folder / "out", name="e", **options)


def test_copies_of_an_imported_chain_are_one_chain(drawn, tmp_path, caplog):
    study, (a, *_) = drawn
    results = imported(study, tmp_path, [a[:4000], a, 5 - a, a])
    assert results.sql("SELECT chains, plans FROM ensembles").iloc[0].tolist() == [1, 5000]
    assert caplog.text.count("is left out") == 3
    assert_not_converged_anywhere(results, "one chain has nothing to be checked against")


def test_a_copy_adds_nothing_to_distinct_chains(drawn, tmp_path):
    study, chains = drawn
    results = imported(study, tmp_path, [chains[0], *chains])
    assert results.verdict("e").converged and results.diagnose()["plans"][0] == 20_000


def test_copies_that_are_already_stored(drawn, tmp_path, monkeypatch):
    study, (a, b, *_) = drawn
    monkeypatch.setattr("manymaps.api.importing._distinct", lambda p, _: p, raising=False)
    results = imported(study, tmp_path, [a, b, a, b])
    assert "chain 2 is the same chain as chain 0" in results.verdict("e").reason


def test_overlapping_files(drawn, tmp_path):
    study, (a, b, c, _) = drawn
    results = imported(study, tmp_path, [a[:4500], b, c, a[333:]])
    assert "chain 3 repeats a part of chain 0" in results.verdict("e").reason


def test_imported_chains_with_one_first_plan(drawn, tmp_path):
    study, chains = drawn
    first = chains[0, :1]
    results = imported(study, tmp_path, [np.r_[first, each[1:]] for each in chains])
    assert not results.verdict("e").converged and "from one start" in results.verdict("e").reason


def test_one_file_of_independent_draws(drawn, tmp_path):
    study, chains = drawn
    draws = np.random.default_rng(0).choice(chains.reshape(-1, 16), 3000)
    arguments = [*write_files(tmp_path, [draws]), "--out", tmp_path / "out", "--name", "e"]
    done = cli("import", write_study(study, tmp_path / "s.toml"), *arguments, "--independent")
    assert done.returncode == 0, done.stderr
    results = manymaps.open(tmp_path / "out")
    assert results.verdict("e").converged and manymaps.status(tmp_path / "out")["converged"][0]
    assert results.diagnose()["converged"].all() and results.diagnose()["rhat"][0] < 1.01
    distinct = len({tuple(map(tuple, np.equal.outer(plan, plan))) for plan in draws})
    assert f"Only {distinct} of the 3,000 are distinct" in results.verdict("e").reason


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("chain", "neighbours in a file"), ("mixed", "neighbours in a file"), ("twice", "of itself")],
)
def test_a_false_claim_of_independence(drawn, tmp_path, kind, reason):
    study, chains = drawn
    draws = np.random.default_rng(0).choice(chains.reshape(-1, 16), 1000)
    plans = {
        "chain": chains.reshape(-1, 16),
        "mixed": chains.swapaxes(0, 1).reshape(-1, 16),
        "twice": np.r_[draws, draws],
    }
    results = imported(study, tmp_path, [plans[kind]], independent=True)
    assert not results.verdict("e").converged and reason in results.verdict("e").reason
    assert not results.diagnose()["converged"].any()


def test_the_serial_test_finds_weak_memory_and_ignores_a_rare_pair():
    noise = np.random.default_rng(0).normal(size=10_000)
    assert mixing.serial_z([noise]) < 4 < 7 < mixing.serial_z([signal.lfilter([1, 0.1], 1, noise)])
    assert mixing.serial_z([np.r_[np.zeros(500), 1, 1, np.zeros(500)]]) < 2


def test_districts_never_redrawn_have_the_users_labels(tmp_path):
    graph = voting_grid()
    for node in graph:
        graph.nodes[node]["even"] = 20 + 2 * (node // 4)
    ensemble = {"districts": 4, "tolerance": 0.0, "chains": 2, "steps": 200, "start": "even"}
    study = graph_study(graph, tmp_path, {"plans": {"even": "even"}}, **ensemble)
    study["ensembles"]["e"]["rules"] = {"frozen": [20, 26]}
    warnings = run(study, tmp_path / "out").diagnoses()[0].warnings()
    assert [re.search("districts (.*) of", each)[1] for each in warnings] == ["20, 26"] * 2


@pytest.mark.parametrize(("tolerance", "shown"), [(0.5, True), (0.1, False)])
def test_a_wide_tolerance_is_a_percentage_in_the_summary(tmp_path, tolerance, shown):
    study = graph_study(grid(4, 4), tmp_path, districts=4, tolerance=tolerance, steps=20)
    summary = text_of(run(study, tmp_path / "out").report()).split("\nFigures")[0]
    assert (f"Its tolerance is {tolerance:.0%}" in summary) == shown


def test_mlflow_is_not_sent_the_verdict_of_an_earlier_rule(tmp_path):
    from manymaps.orchestration.tracking.tracker import Tracker

    results = run(grid_study(tmp_path), tmp_path / "out")
    assert logged(results, "e")[1].data.metrics["converged"] == 1
    edit_ledger(results, lambda ledger: setattr(ledger.assessment, "rule", 1))
    tracker = Tracker(results.out, results.manifest, None, None)
    tracker.finish()
    tracker.wait()
    data = logged(results, "e")[1].data
    assert (data.metrics["converged"], data.tags["verdict"]) == (0, "")


def test_an_interrupted_extension_takes_back_mlflows_verdict(tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    study = grid_study(tmp_path)
    results = run(study, tmp_path / "out")
    assert logged(results, "e")[1].data.metrics["converged"] == 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("manymaps.orchestration.ensemble_run.run_segment", interrupt)
        run(grid_study(tmp_path, steps=6000), tmp_path / "out")
    assert logged(results, "e")[1].data.metrics["converged"] == 0
    run(study, tmp_path / "out")  # the very assessment that MLflow had before
    assert logged(results, "e")[1].data.metrics["converged"] == 1
