"""Corrects the absolute paths to artifacts in MLflow's database, after that has been moved.

MLflow has no call that changes them, so this module writes to its tables.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

ARTIFACTS = "mlflow-artifacts"  # a folder beside the database
EXPERIMENT = "manymaps"
RUN_TAG = "manymaps.ensemble"  # the manifest's id, then the ensemble's folder
SUPERSEDED_TAG = "manymaps.superseded"  # the same, on a run whose ensemble was given up
EXPERIMENT_TAG = "manymaps.created"

_OUR_RUNS = """
    SELECT run_uuid, experiment_id, artifact_uri FROM runs
    WHERE run_uuid IN (SELECT run_uuid FROM tags WHERE key IN (?, ?))
"""
_EXPERIMENTS = """
    SELECT experiment_id, name, artifact_location,
        experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = ?)
    FROM experiments
"""


def follow_move(database: Path, in_out: bool) -> None:
    """Point our runs and experiments at the artifacts beside the database.

    A database `in_out` always has them there, or a copy of OUT would write to the original. In any
    other, a path changes only if the artifacts are seen to have come along.
    """
    here = database.with_name(ARTIFACTS)

    def is_elsewhere(location: str | None, ending: str = "") -> bool:
        if not location or location == here.as_uri() + ending:
            return False
        return location.startswith("file:") and location.endswith(f"/{ARTIFACTS}{ending}")

    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        runs = connection.execute(_OUR_RUNS, (RUN_TAG, SUPERSEDED_TAG)).fetchall()
        experiments = connection.execute(_EXPERIMENTS, (EXPERIMENT_TAG,)).fetchall()
        for experiment, name, location, tagged in experiments:
            ours = {run: uri for run, parent, uri in runs if parent == experiment}
            stale = {run for run, uri in ours.items() if is_elsewhere(uri, f"/{run}/artifacts")}
            arrived = {run for run in stale if (here / run).is_dir()}
            # An experiment from before the tag is known by its runs.
            made_by_us = tagged or (ours and name == EXPERIMENT) or (in_out and arrived)
            if made_by_us and (in_out or arrived) and is_elsewhere(location):
                connection.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                    (here.as_uri(), experiment),
                )
            for run in stale if made_by_us and in_out else arrived:
                connection.execute(
                    "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?",
                    (f"{here.as_uri()}/{run}/artifacts", run),
                )
