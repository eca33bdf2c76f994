"""MLflow, on a real SQLite store."""

from pathlib import Path

import pytest
from helpers import run, write_study
from mlflow import MlflowClient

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
