"""MLflow, on a real SQLite store."""

import shutil
from pathlib import Path

import pytest
from helpers import run, write_study
from mlflow import MlflowClient
from servers import SECRET, free_port, mlflow_server

import manymaps
from manymaps.orchestration.dashboard import metric_name
from manymaps.orchestration.tracking_store import open_experiment, tracking_uri
from manymaps.store.folder import Folder


def runs_in(uri):
    client = MlflowClient(uri)
    found = client.search_runs([client.get_experiment_by_name("manymaps").experiment_id])
    return client, {each.info.run_name: each for each in found}


def test_each_ensemble_is_a_run_in_outs_own_store(study, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.chdir(tmp_path)
    study["ensembles"]["e"]["weights"] = ["standard", "county"]
    path = write_study(study, tmp_path / "my study.toml")
    results = run(path, "o ut?%41")
    assert {each.name for each in tmp_path.iterdir()} == {"my study.toml", "o ut?%41"}

    moved = Folder.at(Path("o ut?%41").rename("moved"))
    open_experiment(tracking_uri(moved, None))
    client, runs = runs_in("sqlite:///" + str(tmp_path / "moved/mlflow.db"))
    assert set(runs) == {"e-standard", "e-county"}
    county = runs["e-county"]
    assert county.info.status == "FINISHED"
    expected = {"state": "S", "weights": "county", "seed": "1", "method": "recom", "districts": "4"}
    assert expected.items() | {"burn_in": "400", "thin": "1"}.items() <= county.data.params.items()
    results.out = moved
    mean = results.sql("SELECT avg(cut_edges) FROM plans WHERE ensemble = 'e-county'").iloc[0, 0]
    assert county.data.metrics["cut_edges.mean"] == pytest.approx(mean)
    assert county.data.metrics["progress"] == 1
    saved = client.download_artifacts(county.info.run_id, "my study.toml", str(tmp_path / "moved"))
    assert Path(saved).read_text() == path.read_text()


def test_the_option_comes_before_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    assert tracking_uri(Folder.at(tmp_path), "http://127.0.0.1:2") == "http://127.0.0.1:2"
    assert tracking_uri(Folder.at(tmp_path), None) == "http://127.0.0.1:1"


def test_a_server_is_told_the_truth_and_filled_in_after_an_outage(
    study, tmp_path, monkeypatch, caplog
):
    port, out = free_port(), tmp_path / "out"
    uri = f"http://user:{SECRET}@127.0.0.1:{port}"
    study["ensembles"]["e"]["rules"] = {"max_cut_edges": 150}
    run(study, out, tracking_uri=uri)  # nothing listens yet
    assert manymaps.status(out)["plans"][0] == 600
    assert "MLflow could not be updated" in caplog.text

    def stopped_by(error):
        def stop(*_):
            raise error

        with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, manymaps.RunError)):
            patch.setattr("manymaps.orchestration.segments.write_assignments", stop)
            run(study, out, tracking_uri=uri)

    def logged():
        client, _ = runs_in(uri)
        (only,) = client.search_runs(["1"])
        return only

    with mlflow_server(tmp_path, port):
        results = run(study, out, tracking_uri=uri)
        first = logged()
        assert (first.info.status, first.data.metrics["plans"]) == ("FINISHED", 600)
        assert first.data.tags["verdict"] == str(results.verdict("e"))
        rejected = results.sql("SELECT proposals FROM rejections WHERE reason LIKE 'max_cut%'")
        key = f"rejections.{metric_name('max_cut_edges = 150')}"
        assert first.data.metrics[key] == rejected.iloc[0, 0] > 0
        artifacts = MlflowClient(uri).list_artifacts(first.info.run_id)
        assert {"study.json", "trace.png"} <= {each.path for each in artifacts}

        study["ensembles"]["e"]["steps"] = 500
        for error, status in ((KeyboardInterrupt, "KILLED"), (MemoryError, "FAILED")):
            stopped_by(error)
            assert (logged().info.status, logged().data.metrics["progress"]) == (status, 0.6)
        run(study, out, tracking_uri=uri)
        last = logged()
    assert (last.info.run_id, last.info.status) == (first.info.run_id, "FINISHED")
    assert (last.data.metrics["plans"], last.data.tags["current.steps"]) == (1000, "500")
    assert SECRET not in caplog.text
    results.report()
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()]


def test_out_can_be_deleted_and_made_again_in_one_process(study, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    run(study, tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    run(study, tmp_path / "out")
    _, runs = runs_in(f"sqlite:///{shutil.copy(tmp_path / 'out/mlflow.db', tmp_path / 'copy.db')}")
    assert runs["e"].info.status == "FINISHED"
