"""MLflow, on a real SQLite store."""

import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

import pytest
import sqlalchemy
from alembic import command
from alembic.config import Config
from helpers import COMMAND, cli, run, write_study
from mlflow import MlflowClient
from servers import SECRET, free_port, in_namespace, mlflow_server, ray_cluster

import manymaps
from manymaps.orchestration.tracking.dashboard import metric_name
from manymaps.store.backends.locate import folder_at
from manymaps.store.backends.lock import writer_lock


def runs_in(uri, experiment="manymaps"):
    client = MlflowClient(uri)
    found = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return client, {each.info.run_name: each for each in found}


def test_each_ensemble_is_a_run_in_outs_own_store(study, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.chdir(tmp_path)
    study["ensembles"]["e"]["weights"] = ["standard", "county"]
    path = write_study(study, tmp_path / "my study.toml")
    results = run(path, "o ut?%41")
    assert {each.name for each in tmp_path.iterdir()} == {"my study.toml", "o ut?%41"}

    moved = folder_at(Path("o ut?%41").rename("moved"))
    run(path, moved.root)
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


def test_the_option_comes_before_the_environment(study, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/environment.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "environment")
    run(study, tmp_path / "out", tracking_uri=f"sqlite:///{tmp_path}/given.db", experiment="it's")
    assert not (tmp_path / "environment.db").exists()
    assert set(runs_in(f"sqlite:///{tmp_path}/given.db", "it's")[1]) == {"e"}
    run(study, tmp_path / "out")
    assert set(runs_in(f"sqlite:///{tmp_path}/environment.db", "environment")[1]) == {"e"}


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


def sql(file, statement, *values):
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def statuses(file):
    return dict(sql(file, "SELECT name, status FROM runs"))


@pytest.fixture
def out(tmp_path, monkeypatch):
    """An OUT that will have a store of its own."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    return tmp_path / "out"


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    """A database that MLflow's migrations stopped short on, with a user's experiment and note."""
    from mlflow.store.tracking.dbmodels.initial_models import Base

    file = tmp_path_factory.mktemp("older") / "mlflow.db"
    config = Config()
    config.set_main_option("script_location", str(files("mlflow") / "store/db_migrations"))
    config.set_main_option("sqlalchemy.url", f"sqlite:///{file}")
    engine = sqlalchemy.create_engine(f"sqlite:///{file}", poolclass=sqlalchemy.NullPool)
    Base.metadata.create_all(engine)
    with engine.begin() as config.attributes["connection"]:
        command.upgrade(config, "+25")
    sql(
        file,
        "INSERT INTO experiments (experiment_id, name, artifact_location, lifecycle_stage)"
        " VALUES (7, 'mine', 'file:///mine', 'active')",
    )
    sql(file, "INSERT INTO experiment_tags VALUES ('mlflow.note.content', 'my note', 7)")
    return file.read_bytes()


def half_made(file):
    file.unlink()
    sql(file, "CREATE TABLE experiments (experiment_id INTEGER PRIMARY KEY, workspace TEXT)")
    sql(file, "CREATE TABLE experiment_tags (key TEXT)")


def bad_page(file):
    ((page,),) = sql(file, "SELECT rootpage FROM sqlite_master WHERE name = 'params'")
    ((size,),) = sql(file, "PRAGMA page_size")
    with file.open("r+b") as stream:
        stream.seek((page - 1) * size)
        stream.write(b"\xff" * size)


HARMS = {
    "half made": half_made,
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:50_000]),
    "not a database": lambda file: file.write_bytes(b"notes" * 1000),
    "bad page": bad_page,
    "newer": lambda file: sql(file, "UPDATE alembic_version SET version_num = 'from_the_future'"),
    "cannot be upgraded": lambda file: sql(
        file, "UPDATE alembic_version SET version_num = '451aebb31d03'"
    ),
}


@pytest.mark.parametrize("harm", HARMS)
def test_outs_own_database_is_set_aside_and_rebuilt(study, out, harm, caplog):
    run(study, out)
    HARMS[harm](out / "mlflow.db")
    harmed = (out / "mlflow.db").read_bytes()
    run(study, out)
    (kept,) = out.glob("mlflow-old-*.db")
    assert kept.read_bytes() == harmed and kept.name in caplog.text
    assert statuses(out / "mlflow.db") == {"e": "FINISHED"}
    assert "could not be updated" not in caplog.text


def test_outs_older_database_is_upgraded_with_a_users_notes(study, out, older):
    run(study, out)
    (out / "mlflow.db").write_bytes(older)
    run(study, out)
    assert [each.read_bytes() for each in out.glob("mlflow-old-*.db")] == [older]
    client, runs = runs_in(f"sqlite:///{out}/mlflow.db")
    assert client.get_experiment_by_name("mine").tags == {"mlflow.note.content": "my note"}
    assert runs["e"].data.metrics["plans"] == 600


def test_a_rebuilt_store_has_what_the_study_leaves_out(study, out):
    study["states"]["T"] = study["states"]["S"]
    study["ensembles"]["left"] = study["ensembles"]["e"] | {"state": "T"}
    search = {"state": "T", "districts": 4, "tolerance": 0.05, "steps": 20, "seed": 1}
    study["searches"] = {"fewest": search | {"minimize": "cut_edges"}}
    run(study, out)

    def logged(copy):
        client, runs = runs_in(f"sqlite:///{shutil.copy(out / 'mlflow.db', out.parent / copy)}")
        return {
            name: (
                (each.info.status, each.data.params, each.data.metrics, each.data.tags),
                {file.path for file in client.list_artifacts(each.info.run_id)},
            )
            for name, each in runs.items()
        }

    before = logged("before.db")
    del study["states"]["T"], study["ensembles"]["left"], study["searches"]
    (out / "mlflow.db").unlink()
    run(study, out)
    assert logged("rebuilt.db") == before and set(before) == {"e", "left", "fewest"}
    ((left,),) = sql(out / "mlflow.db", "SELECT run_uuid FROM runs WHERE name = 'left'")
    saved = json.loads((out / "mlflow-artifacts" / left / "artifacts/study.json").read_text())
    assert "left" in saved["ensembles"]
    shutil.rmtree(out / "mlflow-artifacts")
    run(study, out)
    assert logged("artifacts.db") == before


def test_a_users_store_is_not_migrated_and_the_advice_works(study, tmp_path, older, caplog):
    (file := tmp_path / "my store.db").write_bytes(older)
    run(study, tmp_path / "out", tracking_uri=f"sqlite:///{file}")
    assert file.read_bytes() == older
    advice = shlex.split(re.search("`(mlflow db upgrade .*)`", caplog.text)[1])
    subprocess.run([sys.executable, "-m", *advice], check=True, capture_output=True)
    run(study, tmp_path / "out", tracking_uri=f"sqlite:///{file}")
    assert statuses(file) == {"e": "FINISHED"}


@pytest.mark.parametrize(
    ("harm", "advice"), [("newer", "Upgrade MLflow"), ("cut short", "Restore it from a backup")]
)
def test_a_users_store_is_not_replaced(study, tmp_path, harm, advice, caplog):
    file = tmp_path / "mine.db"
    run(study, tmp_path / "out", tracking_uri=f"sqlite:///{file}")
    HARMS[harm](file)
    harmed = file.read_bytes()
    run(study, tmp_path / "out", tracking_uri=f"sqlite:///{file}")
    assert file.read_bytes() == harmed and advice in caplog.text


@pytest.mark.parametrize("own", [True, False])
def test_a_move_changes_only_our_paths(study, out, tmp_path, own):
    def track(folder):
        if own:
            return run(study, folder)
        return run(study, out, tracking_uri=f"sqlite:///{folder}/mlflow.db")

    def paths(folder):
        query = "SELECT name, artifact_location FROM experiments"
        return dict(sql(folder / "mlflow.db", f"{query} UNION SELECT name, artifact_uri FROM runs"))

    old, new = tmp_path / "old", tmp_path / "new"
    track(old)
    client = MlflowClient(f"sqlite:///{old}/mlflow.db")
    theirs = client.create_experiment("theirs", (tmp_path / "shared/mlflow-artifacts").as_uri())
    client.create_run(theirs, run_name="their run")
    client.create_run("1", run_name="their run in our experiment")
    before = paths(old)
    track(old.rename(new))
    ours = {name: before[name].replace(old.as_uri(), new.as_uri()) for name in ("manymaps", "e")}
    assert paths(new) == before | ours != before
    assert not old.exists()


@pytest.mark.parametrize("spell", [str, quote])
def test_a_users_sqlite_path_may_have_any_characters(study, tmp_path, monkeypatch, spell):
    monkeypatch.chdir(tmp_path)
    name = "My Studies 5%?/a #1.db"
    run(study, "out", tracking_uri=f"sqlite:///{spell(name)}?timeout=30")
    assert {each.name for each in tmp_path.iterdir()} == {"out", "My Studies 5%?"}
    assert statuses(tmp_path / name) == {"e": "FINISHED"}
    assert list((tmp_path / name).parent.glob("mlflow-artifacts/*/artifacts/study.json"))


CALLER = """
import logging, os, sys
import manymaps

def settings():
    names = "mlflow", "alembic", "sqlalchemy.engine", "huey"
    loggers = [(x.level, list(x.handlers), x.propagate) for x in map(logging.getLogger, names)]
    return loggers, {k: v for k, v in os.environ.items() if "MLFLOW" in k}

logging.basicConfig(level="INFO", format="%(name)s")
logging.getLogger("alembic").setLevel("DEBUG")
before = settings()
manymaps.run("study.toml", "out", in_process=True, progress=False)
assert settings() == before, settings()
assert sys.modules["mlflow.telemetry"].get_telemetry_client() is None
"""


def test_the_callers_environment_and_loggers_are_left_alone(study, tmp_path):
    write_study(study, tmp_path / "study.toml")
    # MLflow also switches its telemetry off when it sees that it is under test.
    hushing = ("MLFLOW_", "PYTEST_", "CI", "GITHUB_", "DO_NOT_TRACK")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(hushing)}
    environment |= {"MLFLOW_HTTP_REQUEST_TIMEOUT": "77", "MLFLOW_SQLALCHEMYSTORE_POOL_SIZE": "3"}
    isolated = [*in_namespace("--net", "ip link set lo up"), sys.executable, "-c", CALLER]
    done = subprocess.run(isolated, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not re.search("^(mlflow|alembic)", done.stderr, re.MULTILINE)
    assert statuses(tmp_path / "out/mlflow.db") == {"e": "FINISHED"}


def test_an_untracked_run_has_nothing_of_mlflow(study, out, tmp_path):
    path = write_study(study, tmp_path / "study.toml")
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = cli("run", path, "--out", out, "--in-process", "--no-tracking", env=environment)
    assert done.returncode == 0, done.stderr
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "numba" in imported and not imported & {"mlflow", "sqlalchemy"}
    assert not list(out.glob("mlflow*"))


@pytest.mark.parametrize("options", [{"tracking": False, "experiment": "x"}, {"experiment": " "}])
def test_wrong_tracking_options_are_refused(study, out, options):
    with pytest.raises(manymaps.InputError, match="experiment"):
        run(study, out, **options)
    with pytest.raises(manymaps.InputError, match="experiment"):
        manymaps.submit(study, out, f"http://127.0.0.1:{free_port()}", **options)
    assert not out.exists()


@pytest.mark.long
def test_submit_passes_the_tracking_options_on(study, out, tmp_path):
    path = write_study(study, tmp_path / "study.toml")
    (tmp_path / "ray").mkdir()
    with ray_cluster(tmp_path / "ray") as cluster:
        submit = ["submit", path, "--out", out, "--address", cluster.jobs]
        done = cli(*submit, "--no-tracking", env=cluster.env)
        assert done.returncode == 0, done.stderr
        assert not list(out.glob("mlflow*"))
        done = cli(*submit, "--experiment", "a $(job)", env=cluster.env)
        assert done.returncode == 0, done.stderr
    assert set(runs_in(f"sqlite:///{out}/mlflow.db", "a $(job)")[1]) == {"e"}


@contextmanager
def served(out):
    """The address that the `ui` command prints, once its server answers."""
    port, log = free_port(), out.parent / "ui.log"
    with log.open("w") as stream:
        process = subprocess.Popen([*COMMAND, "ui", out, "--port", str(port)], stderr=stream)
    try:
        for _ in range(600):
            assert process.poll() is None, log.read_text()
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.2)
        yield re.search(r"starting at (\S+)", log.read_text())[1]
    finally:
        process.terminate()
        process.wait(60)


def test_ui_shows_the_right_experiment_up_to_date(study, out):
    out = out.with_name("o ut?%41")
    run(study, out)
    run(study, out, experiment="second")
    study["ensembles"]["e"]["steps"] = 400
    run(study, out, tracking=False)
    with served(out) as address:
        root, experiment = re.match(r"(.*)/#/experiments/(\d+)/runs", address).groups()
        _, runs = runs_in(root, "second")
        assert (runs["e"].info.experiment_id, runs["e"].data.metrics["plans"]) == (experiment, 800)
        with urlopen(f"{root}/get-artifact?run_id={runs['e'].info.run_id}&path=study.json") as file:
            assert json.load(file)["ensembles"]["e"]["steps"] == 400
    assert {each.name for each in out.parent.iterdir()} == {out.name, "ui.log"}
    assert not list(out.glob("file*"))


def test_ui_mends_the_store_unless_a_run_is_writing(study, out):
    run(study, out)
    HARMS["cut short"](out / "mlflow.db")
    with writer_lock(folder_at(out)), pytest.raises(manymaps.InputError, match="run has ended"):
        manymaps.ui(out, free_port()).kill()
    with manymaps.ui(out, free_port()) as server:
        server.kill()
    assert statuses(out / "mlflow.db") == {"e": "FINISHED"}
