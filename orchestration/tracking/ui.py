"""`ui`, which serves MLflow's web pages for the runs of one OUT."""

import os
import subprocess
import sys
from contextlib import nullcontext
from typing import Any

from manymaps.errors import InputError, RunError
from manymaps.orchestration.tracking.artifact_paths import ARTIFACTS, RUN_TAG
from manymaps.orchestration.tracking.database import condition
from manymaps.orchestration.tracking.environment import NO_OUTSIDE_CALLS, mlflow_settings
from manymaps.orchestration.tracking.run_writer import RunWriter, stored_ledger
from manymaps.orchestration.tracking.store import TrackingStore, default_store
from manymaps.store.backends.folder import Folder
from manymaps.store.backends.locate import folder_at
from manymaps.store.backends.lock import has_writer, writer_lock
from manymaps.store.records import Manifest, read_manifest


class Server(subprocess.Popen[bytes]):
    """The process that serves the UI."""

    address: str  # of the page that lists OUT's runs


def ui(out: str | os.PathLike[str], port: int = 5000, *, experiment: str | None = None) -> Server:
    """Start MLflow's web interface for OUT's own store, on this machine's loopback address.

    The store is first made, mended or brought up to date from what OUT holds.

    Args:
        out: The results of a run.
        port: The port to serve on.
        experiment: The experiment to show. By default it is the one with OUT's newest run.

    Returns:
        The server's process, a `subprocess.Popen` whose `address` is the page to open. Call its
        `terminate` when you are done.
    """
    folder = folder_at(out)
    if (manifest := read_manifest(folder)) is None:
        raise InputError(f"{folder} holds no results.", "Give the OUT of a run.")
    store = default_store(folder)
    assert store.file is not None
    with mlflow_settings():
        try:
            prepare = _find_experiment if has_writer(folder) else _update_store
            shown = prepare(folder, store, manifest, experiment)
        except InputError:
            raise
        except Exception as error:
            raise RunError(f"MLflow's store cannot be shown: {store.explain(error)}") from error
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    command += ["--backend-store-uri", store.uri]
    command += ["--default-artifact-root", store.file.with_name(ARTIFACTS).as_uri()]
    environment = os.environ | NO_OUTSIDE_CALLS | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = Server(command, env=environment, stdout=sys.__stderr__, cwd=store.file.parent)
    page = f"experiments/{shown}/runs" if shown else "experiments"
    # Without the workflow type, the page is the one for GenAI.
    server.address = f"http://127.0.0.1:{port}/#/{page}?workflowType=machine_learning"
    return server


def _update_store(out: Folder, store: TrackingStore, manifest: Manifest, name: str | None) -> str:
    """Send all that OUT holds to the store, and give the experiment's id."""
    with writer_lock(out) if store.own else nullcontext():
        client = store.open()
        experiment = None if name else _latest_experiment(client, manifest)
        writer = RunWriter(client, experiment or store.experiment_id(client, name), out, manifest)
        for search in manifest.searches:
            writer.send_search(search)
        for record in manifest.ensembles:
            if ledger := stored_ledger(out, record):
                writer.send_ensemble(record, ledger)
        return writer.experiment


def _find_experiment(
    out: Folder, store: TrackingStore, manifest: Manifest, name: str | None
) -> str | None:
    """Return the experiment's id, if it has one yet, without writing to the store."""
    from mlflow import MlflowClient

    if not (store.file and store.file.exists() and condition(store.uri, store.own) == "current"):
        raise InputError(
            f"{store.file} must be made or mended, but {out} is in use or read-only.",
            "Try again when the run has ended, or on a copy of OUT.",
        )
    client = MlflowClient(store.uri)
    if name is None:
        return _latest_experiment(client, manifest)
    if (experiment := client.get_experiment_by_name(name)) is None:
        raise InputError(f'there is no experiment "{name}" in {store.file}.')
    return experiment.experiment_id


def _latest_experiment(client: Any, manifest: Manifest) -> str | None:
    experiments = [each.experiment_id for each in client.search_experiments()]
    ours = f"tags.`{RUN_TAG}` LIKE '{manifest.id}/%'"
    runs = client.search_runs(experiments, ours, max_results=1)  # the newest comes first
    return runs[0].info.experiment_id if runs else None
