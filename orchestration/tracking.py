"""One MLflow run for each ensemble, kept in step with its ledger.

A thread of the driver does it, so MLflow never holds up a chain. Each update sends whatever the
run lacks, so one that is missed is made good by the next.
"""

import logging
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from manymaps.errors import InputError
from manymaps.orchestration.tracking_store import open_experiment, set_environment, tracking_uri
from manymaps.scoring.views import flat_settings
from manymaps.store.folder import Folder
from manymaps.store.records import MAY_CHANGE, EnsembleRecord, Ledger, Manifest, SearchRecord

log = logging.getLogger(__name__)
PAUSE = 5  # seconds between rounds of updates
RETRY = 60  # and after one that failed
LONGEST = 6000  # characters of a param that MLflow keeps
STATUS = {"running": "RUNNING", "complete": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}


class Summary(NamedTuple):
    metrics: dict[str, float]
    images: dict[str, bytes] = {}  # by file name


class Tracker:
    def __init__(self, out: Folder, uri: str | None, manifest: Manifest) -> None:
        set_environment()
        self._out, self._uri, self._manifest = out, tracking_uri(out, uri), manifest
        self._searches = list(manifest.searches)
        self._experiment: tuple[Any, str] | None = None
        self._pending: dict[str, tuple[EnsembleRecord, Ledger]] = {}
        self._runs: dict[str, str] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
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
        while not closing:
            closing = self._closing.is_set()
            failure = self._round()
            if failure and self._closing.is_set():  # not twice: a silent server costs seconds
                break
            self._closing.wait(RETRY if failure else PAUSE)
        if failure:
            log.warning(
                "MLflow could not be updated (%s). No plans are affected, and the same command"
                " will fill in what it missed.",
                failure,
            )

    def _round(self) -> str | None:
        """Gives only the kind of an error: its text can quote the URI, and so a password."""
        try:
            self._experiment = self._experiment or open_experiment(self._uri)
            while self._searches:
                self._send_search(*self._experiment, self._searches[0])
                del self._searches[0]
            for folder in list(self._pending):
                update = self._pending.pop(folder)
                try:
                    self._send(*self._experiment, *update)
                except Exception:
                    self._pending.setdefault(folder, update)
                    raise
        except InputError as error:
            return str(error)
        except Exception as error:
            return getattr(error, "error_code", type(error).__name__)
        return None

    def _send(self, client: Any, experiment: str, record: EnsembleRecord, ledger: Ledger) -> None:
        from mlflow.entities import Metric, Param, RunTag

        run = self._run(client, experiment, record)
        run_id, now, plans = run.info.run_id, int(time.time() * 1000), sum(ledger.steps())
        settings = _params(record)
        # A param cannot change, so the present value of one that has been raised is a tag.
        known = run.data.params
        params = [Param(key, value) for key, value in settings.items() if key not in known]
        tags = {f"current.{key}": settings[key] for key in MAY_CHANGE}
        tags |= {"mlflow.runName": record.name, "error": ledger.error or ""}
        seconds = sum(shard.cpu_seconds for shard in ledger.shards())
        metrics = {
            "plans": plans,
            "progress": plans / (record.settings["steps"] * record.settings["chains"]),
            "steps_per_cpu_second": plans * record.settings["thin"] / max(seconds, 1e-3),
        }
        found, folder = ledger.assessment, self._out / record.folder
        tags["verdict"] = found.verdict if found else ""
        if found and run.data.tags.get("summarised") != found.stamp:
            metrics |= found.metrics
            figures = {
                Path(name).name: folder.read(name) for name in found.figures if folder.has(name)
            }
            _log_files(client, run_id, figures)
            tags["summarised"] = found.stamp
        if record.folder not in self._runs:
            self._log_study(client, run_id)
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

    def _send_search(self, client: Any, experiment: str, record: SearchRecord) -> None:
        from mlflow.entities import Metric, Param

        run, now = self._run(client, experiment, record), int(time.time() * 1000)
        if run.info.status != "FINISHED":
            metrics = [Metric("best", record.best, now, record.settings["steps"])]
            for chain, progress in enumerate(record.progress):
                metrics += [Metric(f"best.chain_{chain}", best, now, at) for at, best in progress]
            params = [Param(key, value) for key, value in _params(record).items()]
            client.log_batch(run.info.run_id, metrics, params)
            self._log_study(client, run.info.run_id)
            client.set_terminated(run.info.run_id)

    def _log_study(self, client: Any, run_id: str) -> None:
        study = {name: text.encode() for name, text in self._manifest.study.items()}
        _log_files(client, run_id, study)

    def _run(self, client: Any, experiment: str, record: EnsembleRecord) -> Any:
        if record.folder in self._runs:
            return client.get_run(self._runs[record.folder])
        key = f"{self._manifest.id}/{record.folder}"
        found = client.search_runs([experiment], f"tags.`manymaps.ensemble` = '{key}'")
        fixed = {name: value for name, value in _params(record).items() if name not in MAY_CHANGE}
        for run in found:
            logged = run.data.params
            if all(
                value[:LONGEST] == logged.get(name, value)[:LONGEST]
                for name, value in fixed.items()
            ):
                return run
            # An attempt that drew no plan, under settings that have since been changed.
            client.delete_tag(run.info.run_id, "manymaps.ensemble")
            if run.info.status == "RUNNING":
                client.set_terminated(run.info.run_id, "KILLED")
        return client.create_run(experiment, tags={"manymaps.ensemble": key}, run_name=record.name)


def _params(record: EnsembleRecord) -> dict[str, str]:
    return {key: str(value) for key, value in flat_settings(record).items()}


def _log_files(client: Any, run_id: str, files: dict[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        client.log_artifacts(run_id, folder)
