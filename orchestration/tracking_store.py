"""Where MLflow keeps its runs, and its UI."""

import logging
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from manymaps.errors import InputError
from manymaps.store.folder import Folder

log = logging.getLogger(__name__)
DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"
SQLITE = "sqlite:///"
NO_OUTSIDE_CALLS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
DEFAULTS = {
    # Left alone, one call to a server that is down takes four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def tracking_uri(out: Folder, given: str | None) -> str:
    if uri := given or os.environ.get("MLFLOW_TRACKING_URI"):
        return uri
    database = _own_database(out)
    if not out.is_local:
        log.warning("OUT is on S3 and there is no tracking URI, so MLflow's store is %s.", database)
    return SQLITE + quote(database.as_posix(), "/:")


def _own_database(out: Folder) -> Path:
    """SQLite cannot live on S3."""
    return Path(out.root if out.is_local else Path.cwd(), DATABASE)


def set_environment() -> None:
    """MLflow reads these when it is imported, and again at each call."""
    os.environ.update(DEFAULTS | os.environ | NO_OUTSIDE_CALLS)


def open_experiment(uri: str) -> tuple[Any, str]:
    """A client, and the id of the experiment to log to."""
    from mlflow import MlflowClient

    database = _database(uri)
    if database is not None:
        _forget_connections(uri)
        follow_move(database)
    client = MlflowClient(uri)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "manymaps")
    if (experiment := client.get_experiment_by_name(name)) is not None:
        if experiment.lifecycle_stage == "deleted":
            raise InputError(
                f'its experiment "{name}" was deleted: restore it, or set MLFLOW_EXPERIMENT_NAME'
            )
        return client, experiment.experiment_id
    # MLflow would put a database's artifacts in the current folder.
    artifacts = None if database is None else database.with_name(ARTIFACTS).as_uri()
    return client, client.create_experiment(name, artifacts)


def _forget_connections(uri: str) -> None:
    """MLflow keeps them for the life of the process, even if OUT is deleted and made again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
    from mlflow.tracking._tracking_service.registry import TrackingStoreRegistry

    if engine := SqlAlchemyStore._engine_map.pop(uri, None):
        engine.dispose()
        TrackingStoreRegistry._get_store_with_resolved_uri.cache_clear()


def _database(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE))).absolute() if uri.startswith(SQLITE) else None


def follow_move(database: Path) -> None:
    """MLflow records absolute paths to artifacts. Point ours at the folder beside the database."""
    here = database.with_name(ARTIFACTS)
    if not (database.exists() and here.exists()):
        return
    with closing(sqlite3.connect(database)) as connection, connection:
        moved = connection.execute(
            "SELECT experiment_id, artifact_location FROM experiments"
            " WHERE artifact_location LIKE ? AND artifact_location <> ?",
            (f"file:%/{ARTIFACTS}", here.as_uri()),
        )
        for experiment, old in moved.fetchall():
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                connection.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE experiment_id = ?",
                    (old, here.as_uri(), experiment),
                )


def ui(out: str | os.PathLike[str], port: int = 5000) -> subprocess.Popen[bytes]:
    """Start the MLflow UI for OUT's own store, on loopback. End the process when you are done."""
    database = _own_database(Folder.at(out))
    if not database.exists():
        raise InputError(
            f"there is no {database}.", "If the run had a tracking server, open that server's UI."
        )
    follow_move(database)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    command += ["--backend-store-uri", SQLITE + quote(database.as_posix(), "/:")]
    command += ["--default-artifact-root", database.with_name(ARTIFACTS).as_uri()]
    environment = os.environ | NO_OUTSIDE_CALLS | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return subprocess.Popen(command, env=environment, stdout=sys.__stderr__, cwd=database.parent)
