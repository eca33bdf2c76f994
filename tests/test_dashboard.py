import os

import pytest
from exhibits import HOSTILE, by_chain, hostile_study, small_study
from matplotlib.image import imread
from mlflow import MlflowClient

from manymaps.orchestration.tracking.dashboard import metric_name


def logged(results, ensemble):
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    key = f"{results.manifest.id}/{results.manifest.ensemble(ensemble).folder}"
    experiment = client.get_experiment_by_name("manymaps").experiment_id
    (run,) = client.search_runs([experiment], f"tags.`manymaps.ensemble` = '{key}'")
    return client, run


def test_a_short_run_has_the_figures_of_diagnose(synthetic_file, tmp_path):
    results = small_study(synthetic_file)
    client, run = logged(results, "short")
    metrics, rows = run.data.metrics, results.diagnose("short")
    seats = rows.query("score == 'seats' and election == 'Z'").iloc[0]
    for name in ("mean", "sd", "rhat", "ess_bulk", "ess_tail", "mcse"):
        assert metrics[f"Z.seats.{name}"] == pytest.approx(seats[name])
    assert metrics["worst.rhat"] == pytest.approx(rows["rhat"].max())
    ranks = rows.query("score == 'ranked_share' and election == 'A'")
    assert metrics["A.ranked_share.worst.ess_tail"] == pytest.approx(ranks["ess_tail"].min())
    assert (metrics["converged"], metrics["subsample.every"]) == (0, 1)
    assert metrics["more_steps"] == results.verdict("short").more_steps
    assert metrics["sweep.seats.mean"] == 4 and "sweep.seats.rhat" not in metrics
    for name in ("trace.png", "seats.png", "ranked_shares.png"):
        assert imread(client.download_artifacts(run.info.run_id, name, str(tmp_path))).std() > 0.05


def test_a_long_run_has_a_labelled_subsample(synthetic_file):
    results = small_study(synthetic_file)
    metrics = logged(results, "long")[1].data.metrics
    values = by_chain(results, "long", "cut_edges", every=int(metrics["subsample.every"]))
    assert 6000 < values.size == metrics["subsample.plans"] <= 8000
    assert metrics["cut_edges.mean"] == pytest.approx(values.mean())
    assert metrics["converged"] == 1


def test_names_stay_text(synthetic_file):
    results, name = hostile_study(synthetic_file), "".join(HOSTILE)
    client, run = logged(results, name)
    assert (run.info.status, run.info.run_name) == ("FINISHED", name)
    assert run.data.params["state"] == HOSTILE[0]
    mean = results.sql("SELECT avg(seats) FROM outcomes WHERE election = ?", [HOSTILE[2]]).iloc[
        0, 0
    ]
    assert run.data.metrics[f"{metric_name(HOSTILE[2])}.seats.mean"] == pytest.approx(mean)
    assert "ranked_shares.png" in {each.path for each in client.list_artifacts(run.info.run_id)}
    assert len({metric_name(text) for text in ("a<b", "a>b", "a_b")}) == 3
