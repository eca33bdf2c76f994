"""One MLflow run for each ensemble, kept in step with its ledger.

A thread of the driver does it, so MLflow never holds up a chain. Each update sends whatever the
run lacks, so one that is missed is made good by the next.
"""

import json
import logging
import tempfile
import threading
import time
import tomllib
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from manymaps.errors import StoreError
from manymaps.orchestration.tracking.environment import mlflow_settings
from manymaps.orchestration.tracking.moves import RUN_TAG, SUPERSEDED_TAG
from manymaps.orchestration.tracking.store import tracking_store
from manymaps.sampler.settings import MAY_CHANGE
from manymaps.scoring.views import flat_settings
from manymaps.store.backends.folder import Folder
from manymaps.store.backends.locate import folder_at
from manymaps.store.records import (
    EnsembleRecord,
    Ledger,
    Manifest,
    SearchRecord,
    read_ledger,
)

log = logging.getLogger(__name__)
PAUSE = 5  # seconds between rounds of updates
RETRY = 60  # and after one that failed
LONGEST = 6000  # characters of a param that MLflow keeps
STATUS = {"running": "RUNNING", "complete": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}


class Summary(NamedTuple):
    metrics: dict[str, float]
    images: dict[str, bytes] = {}  # by file name


class Tracker:
    """Sends every ensemble and search of a manifest to MLflow, and each change to a ledger."""

    def __init__(
        self, out: Folder, manifest: Manifest, uri: str | None, experiment: str | None
    ) -> None:
        self._out, self._manifest = out, manifest
        self._store, self._experiment = tracking_store(out, uri), experiment
        self._searches = list(manifest.searches)
        self._writer: RunWriter | None = None
        # An ensemble that the run never tells of has its ledger read from OUT.
        self._pending: dict[str, tuple[EnsembleRecord, Ledger | None]] = {
            record.folder: (record, None) for record in manifest.ensembles
        }
        self._closing = threading.Event()
        self._settings = ExitStack()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._settings.enter_context(mlflow_settings())
            self._thread.start()

    def update(self, record: EnsembleRecord, ledger: Ledger) -> None:
        chains = [list(chain) for chain in ledger.chains]
        self._pending[record.folder] = record, ledger.model_copy(update={"chains": chains})

    def finish(self) -> None:
        """Have what is pending sent, and no more."""
        self._closing.set()
        self.start()

    def wait(self) -> None:
        self._thread.join()

    def _serve(self) -> None:
        closing, failure = False, None
        with self._settings:  # undone here, since the thread outlives an interrupted `wait`
            while not closing:
                closing = self._closing.is_set()
                try:
                    self._round()
                    failure = None
                except Exception as error:
                    failure = self._store.explain(error)
                if failure and self._closing.is_set():  # not twice: a silent server costs seconds
                    break
                self._closing.wait(RETRY if failure else PAUSE)
        if failure:
            log.warning(
                "MLflow could not be updated: %s\n  No plans are affected. Once that is put right,"
                " the same command will fill in what MLflow missed.",
                failure,
            )

    def _round(self) -> None:
        if self._writer is None:
            client = self._store.open()
            experiment = self._store.experiment_id(client, self._experiment)
            self._writer = RunWriter(client, experiment, self._out, self._manifest)
        while self._searches:
            self._writer.send_search(self._searches[0])
            del self._searches[0]
        for folder in list(self._pending):
            record, ledger = self._pending.pop(folder)
            try:
                if ledger := ledger or stored_ledger(self._out, record):
                    self._writer.send_ensemble(record, ledger)
            except Exception:
                self._pending.setdefault(folder, (record, ledger))
                raise


def stored_ledger(out: Folder, record: EnsembleRecord) -> Ledger | None:
    """The ledger of an ensemble that no run is drawing, unless it cannot be read."""
    try:
        ledger = read_ledger(out, record)
    except StoreError as error:
        log.warning('MLflow is not told of ensemble "%s": %s', record.name, error)
        return None
    if ledger.status == "running":  # its run was killed
        ledger.status = "interrupted"
    return ledger


class RunWriter:
    """Writes the ensembles and searches of one OUT as the runs of one experiment."""

    def __init__(self, client: Any, experiment: str, out: Folder, manifest: Manifest) -> None:
        self.experiment = experiment
        self._client, self._out, self._manifest = client, out, manifest
        self._runs: dict[str, str] = {}  # the ids of those already sent, by folder

    def send_ensemble(self, record: EnsembleRecord, ledger: Ledger) -> None:
        from mlflow.entities import Metric, Param, RunTag

        client, run = self._client, self._run(record)
        run_id, now, plans = run.info.run_id, int(time.time() * 1000), sum(ledger.steps())
        settings = _params(record)
        # A param cannot change, so the present value of one that has been raised is a tag.
        known = run.data.params
        params = [Param(key, value) for key, value in settings.items() if key not in known]
        tags = {f"current.{key}": settings[key] for key in MAY_CHANGE}
        tags |= {"mlflow.runName": record.name, "error": ledger.error or ""}
        metrics = {
            "plans": plans,
            "progress": plans / (record.settings.steps * record.settings.chains),
        }
        if (seconds := ledger.cpu_seconds()) is not None:
            metrics["steps_per_cpu_second"] = plans * record.settings.thin / max(seconds, 1e-3)
        found, folder = ledger.assessment, self._out / record.folder
        tags["verdict"] = found.verdict if found else ""
        first = record.folder not in self._runs
        if found and (
            run.data.tags.get("summarised") != found.stamp
            or (first and self._lacks(run, found.figures))
        ):
            metrics |= found.metrics
            figures = {
                Path(name).name: folder.read(name) for name in found.figures if folder.has(name)
            }
            _log_files(client, run, figures)
            tags["summarised"] = found.stamp
        if first:
            self._log_study(run, record)
            self._runs[record.folder] = run_id
        client.log_batch(
            run_id,
            [Metric(key, value, now, plans) for key, value in metrics.items()],
            params,
            [RunTag(key, value) for key, value in tags.items()],
        )
        if (status := STATUS[ledger.status]) != run.info.status:
            if status == "RUNNING":
                client.update_run(run_id, status)
            else:
                client.set_terminated(run_id, status)

    def send_search(self, record: SearchRecord) -> None:
        from mlflow.entities import Metric, Param

        client, run, now = self._client, self._run(record), int(time.time() * 1000)
        self._log_study(run, record)
        if run.info.status != "FINISHED" or run.data.metrics.get("best") != record.best:
            metrics = [Metric("best", record.best, now, record.settings.steps)]
            for chain, progress in enumerate(record.progress):
                metrics += [Metric(f"best.chain_{chain}", best, now, at) for at, best in progress]
            params = [Param(key, value) for key, value in _params(record).items()]
            client.log_batch(run.info.run_id, metrics, params)
            client.set_terminated(run.info.run_id)

    def _lacks(self, run: Any, files: list[str]) -> bool:
        if folder := _local_artifacts(run):
            held = folder.names()
        else:
            held = [each.path for each in self._client.list_artifacts(run.info.run_id)]
        return any(Path(name).name not in held for name in files)

    def _log_study(self, run: Any, record: EnsembleRecord) -> None:
        """ChangeLog the latest study that has the record's table. An import is in none."""
        studies = [self._manifest.study, *reversed(self._manifest.earlier_studies)]
        study = next((each for each in studies if record.table in _tables(each)), studies[0])
        _log_files(self._client, run, {name: text.encode() for name, text in study.items()})

    def _run(self, record: EnsembleRecord) -> Any:
        client, experiment = self._client, self.experiment
        if record.folder in self._runs:
            return client.get_run(self._runs[record.folder])
        key = f"{self._manifest.id}/{record.folder}"
        found = client.search_runs([experiment], f"tags.`{RUN_TAG}` = '{key}'")
        fixed = {name: value for name, value in _params(record).items() if name not in MAY_CHANGE}
        for run in found:
            logged = run.data.params
            if all(
                value[:LONGEST] == logged.get(name, value)[:LONGEST]
                for name, value in fixed.items()
            ):
                return run
            # An attempt that drew no plan, under settings that have since been changed.
            client.set_tag(run.info.run_id, SUPERSEDED_TAG, key)
            client.delete_tag(run.info.run_id, RUN_TAG)
            if run.info.status == "RUNNING":
                client.set_terminated(run.info.run_id, "KILLED")
        return client.create_run(experiment, tags={RUN_TAG: key}, run_name=record.name)


def _tables(study: dict[str, str]) -> set[str]:
    """The names of the ensembles and searches in a stored study."""
    tables: set[str] = set()
    for text in study.values():
        parsed = json.loads(text) if text.startswith("{") else tomllib.loads(text)
        tables |= {*parsed.get("ensembles", ()), *parsed.get("searches", ())}
    return tables


def _params(record: EnsembleRecord) -> dict[str, str]:
    return {key: str(value) for key, value in flat_settings(record).items()}


def _log_files(client: Any, run: Any, files: dict[str, bytes]) -> None:
    if artifacts := _local_artifacts(run):
        for name, data in files.items():
            artifacts.write(name, data)
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        client.log_artifacts(run.info.run_id, folder)


def _local_artifacts(run: Any) -> Folder | None:
    """A client would go on using a run's first folder for the life of the process, after a move."""
    uri = run.info.artifact_uri
    return folder_at(url2pathname(urlsplit(uri).path)) if uri.startswith("file:///") else None
