"""Chooses and opens the store where MLflow keeps its runs, and the experiment to log to."""

import logging
import os
import re
import sqlite3
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from manymaps.errors import InputError, StoreError
from manymaps.orchestration.tracking.artifact_paths import (
    ARTIFACTS,
    EXPERIMENT,
    EXPERIMENT_TAG,
    follow_move,
)
from manymaps.orchestration.tracking.database import (
    create,
    mend,
    parse_sqlite_uri,
    refuse_unusable,
    sqlite_uri,
)
from manymaps.store.backends.folder import Folder

log = logging.getLogger(__name__)
DATABASE = "mlflow.db"
_DATABASE_URI = re.compile(r"(sqlite|postgresql|mysql|mssql)[+:]")


@dataclass(frozen=True)
class TrackingStore:
    """An MLflow store. Only one that is OUT's `own` is ever upgraded or replaced."""

    uri: str = field(repr=False)  # it may hold a password
    file: Path | None = None  # if it is an SQLite file
    own: bool = False

    def open(self) -> Any:
        """Make the store ready, and give a client of it."""
        from mlflow import MlflowClient

        if self.file and self.own:
            mend(self.file)
        elif self.file and not self.file.exists():
            create(self.file)
        elif _DATABASE_URI.match(self.uri):
            refuse_unusable(self.uri, self.file)
        client = MlflowClient(self.uri)
        if self.file:
            follow_move(self.file, self.own)
        return client

    def experiment_id(self, client: Any, name: str | None) -> str:
        """Return the id of the named experiment, or of the default one. A new one is created."""
        name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
        if (experiment := client.get_experiment_by_name(name)) is None:
            # MLflow would put a database's artifacts in the current folder.
            artifacts = self.file.with_name(ARTIFACTS).as_uri() if self.file else None
            return client.create_experiment(name, artifacts, {EXPERIMENT_TAG: "true"})
        if experiment.lifecycle_stage == "deleted":
            raise InputError(
                f'the experiment "{name}" was deleted.', "Restore it, or name another experiment."
            )
        return experiment.experiment_id

    def explain(self, error: BaseException) -> str:
        """Say why the store failed, and the fix. An error's own text could quote a password."""
        if isinstance(error, InputError | StoreError):
            return str(error)
        kind = getattr(error, "error_code", type(error).__name__)
        if self.file is None:
            return f"{kind}. Check that the store is up, and takes your credentials and experiment."
        cause = getattr(error.__cause__ or error, "orig", error.__cause__ or error)
        return (
            f"{self.file}: {cause if isinstance(cause, sqlite3.Error | OSError) else kind}."
            " If the disk has room and the file is neither locked nor read-only, move it away so"
            " that a new one is made."
        )


def tracking_store(out: Folder, given: str | None) -> TrackingStore:
    """Return the store that is given, or else the environment's, or else OUT's."""
    if not (uri := given or os.environ.get("MLFLOW_TRACKING_URI")):
        return default_store(out)
    if (parsed := parse_sqlite_uri(uri)) is None:
        return TrackingStore(uri)
    return TrackingStore(sqlite_uri(*parsed), parsed[0])


def default_store(out: Folder) -> TrackingStore:
    """Return the SQLite store in OUT, or in the current folder if OUT is on S3.

    A file in the current folder, or behind a link, may be a user's, so it is not OUT's own.
    """
    file = Path(out.root if out.is_local else Path.cwd(), DATABASE)
    if not out.is_local:
        log.warning("OUT is on S3 and there is no tracking URI, so MLflow's store is %s.", file)
    own = out.is_local and not file.is_symlink()
    return TrackingStore(sqlite_uri(file.resolve()), file.resolve(), own)
