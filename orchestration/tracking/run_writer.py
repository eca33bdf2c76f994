"""Writes an ensemble or a search as an MLflow run: its settings, progress, verdict and figures."""

import json
import logging
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from manymaps.analysis.diagnostics.convergence import RULE
from manymaps.errors import StoreError
from manymaps.orchestration.tracking.artifact_paths import RUN_TAG, SUPERSEDED_TAG
from manymaps.sampler.settings import CHOSEN, MAY_CHANGE
from manymaps.sampler.target.around import plan_around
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
LONGEST_PARAM = 6000  # characters of a param that MLflow keeps
STATUS = {"running": "RUNNING", "complete": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}


def stored_ledger(out: Folder, record: EnsembleRecord) -> Ledger | None:
    """Read the ledger of an ensemble that no run is drawing. Return None if it is damaged."""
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
        """Send whatever an ensemble's run lacks, and set its status from the ledger."""
        from mlflow.entities import Metric, Param, RunTag

        client, run = self._client, self._find_or_create_run(record)
        run_id, now, plans = run.info.run_id, int(time.time() * 1000), sum(ledger.steps())
        settings = _params(record)
        # A param cannot change, so the present value of one that has been raised is a tag.
        # What the run has yet to choose is held back.
        known = set(run.data.params)
        if record.settings.until_converged and ledger.status != "complete":
            known |= set(CHOSEN)
        params = [Param(key, value) for key, value in settings.items() if key not in known]
        tags = {f"current.{key}": settings[key] for key in _changeable(record)}
        tags |= {"mlflow.runName": record.name, "error": ledger.error or ""}
        metrics = {
            "plans": plans,
            "progress": plans / (record.settings.steps * record.settings.chains),
        }
        if (seconds := ledger.cpu_seconds()) is not None:
            metrics["steps_per_cpu_second"] = plans * record.settings.thin / max(seconds, 1e-3)
        found, folder = ledger.assessment, self._out / record.folder
        if found and found.rule != RULE:  # today's rule might not give that verdict
            found = None
        # Sent every time, since MLflow shows a metric's last value until it is given another.
        if not plan_around(record.settings):
            metrics["converged"] = float(bool(found and found.converged))
        tags["verdict"] = found.verdict if found else ""
        first = record.folder not in self._runs
        if found and (
            run.data.tags.get("summarised") != found.stamp
            or (first and self._lacks_files(run, found.figures))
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
        """Send a finished search's settings, and each chain's best score as it rose."""
        from mlflow.entities import Metric, Param

        client, run, now = self._client, self._find_or_create_run(record), int(time.time() * 1000)
        self._log_study(run, record)
        if run.info.status != "FINISHED" or run.data.metrics.get("best") != record.best:
            metrics = [Metric("best", record.best, now, record.settings.steps)]
            for chain, progress in enumerate(record.progress):
                metrics += [Metric(f"best.chain_{chain}", best, now, at) for at, best in progress]
            params = [Param(key, value) for key, value in _params(record).items()]
            client.log_batch(run.info.run_id, metrics, params)
            client.set_terminated(run.info.run_id)

    def _lacks_files(self, run: Any, files: list[str]) -> bool:
        if folder := _local_artifacts(run):
            held = folder.names()
        else:
            held = [each.path for each in self._client.list_artifacts(run.info.run_id)]
        return any(Path(name).name not in held for name in files)

    def _log_study(self, run: Any, record: EnsembleRecord) -> None:
        """Log the latest study that has the record's table. An import is in none."""
        studies = [self._manifest.study, *reversed(self._manifest.earlier_studies)]
        table = record.from_chain.table if record.from_chain else record.table
        study = next((each for each in studies if table in _tables(each)), studies[0])
        _log_files(self._client, run, {name: text.encode() for name, text in study.items()})

    def _find_or_create_run(self, record: EnsembleRecord) -> Any:
        client, experiment = self._client, self.experiment
        if record.folder in self._runs:
            return client.get_run(self._runs[record.folder])
        key = f"{self._manifest.id}/{record.folder}"
        found = client.search_runs([experiment], f"tags.`{RUN_TAG}` = '{key}'")
        params = _params(record)
        fixed = {name: params[name] for name in params.keys() - _changeable(record)}
        for run in found:
            logged = run.data.params
            if all(
                value[:LONGEST_PARAM] == logged.get(name, value)[:LONGEST_PARAM]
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
    """Return the names of the ensembles and searches in a stored study."""
    tables: set[str] = set()
    for text in study.values():
        parsed = json.loads(text) if text.startswith("{") else tomllib.loads(text)
        tables |= {*parsed.get("ensembles", ()), *parsed.get("searches", ())}
    return tables


def _changeable(record: EnsembleRecord) -> set[str]:
    """Return the settings that may differ from those that the record's run was first given."""
    is_chosen = record.settings.until_converged or record.rounds
    return MAY_CHANGE | set(CHOSEN if is_chosen else ())


def _params(record: EnsembleRecord) -> dict[str, str]:
    params = {key: str(value) for key, value in flat_settings(record).items()}
    if record.predicate:
        params["predicate"] = record.predicate
    return params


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
    """Return a run's folder of artifacts, if it is on this machine.

    It is written to directly, since after a move MLflow's client would go on using the old folder
    for the life of the process.
    """
    uri = run.info.artifact_uri
    return folder_at(url2pathname(urlsplit(uri).path)) if uri.startswith("file:///") else None
