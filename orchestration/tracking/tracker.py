"""`Tracker`, a thread of the driver that keeps MLflow's runs in step with the ledgers.

In a thread of its own, MLflow never holds up a chain. Each update sends whatever the run lacks, so
one that is missed is made good by the next.
"""

import logging
import threading
from contextlib import ExitStack

from manymaps.orchestration.tracking.environment import mlflow_settings
from manymaps.orchestration.tracking.run_writer import RunWriter, stored_ledger
from manymaps.orchestration.tracking.store import tracking_store
from manymaps.store.backends.folder import Folder
from manymaps.store.records import (
    EnsembleRecord,
    Ledger,
    Manifest,
)

log = logging.getLogger(__name__)
PAUSE = 5  # seconds between rounds of updates
RETRY = 60  # seconds after a round that failed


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
        self._thread = threading.Thread(target=self._keep_sending, daemon=True)

    def start(self) -> None:
        """Start the thread, unless it has been started."""
        if self._thread.ident is None:
            self._settings.enter_context(mlflow_settings())
            self._thread.start()

    def update(self, record: EnsembleRecord, ledger: Ledger) -> None:
        """Queue a copy of an ensemble's ledger, in place of any earlier one that is unsent."""
        chains = [list(chain) for chain in ledger.chains]
        self._pending[record.folder] = record, ledger.model_copy(update={"chains": chains})

    def finish(self) -> None:
        """Tell the thread to send what is pending, and then to end."""
        self._closing.set()
        self.start()

    def wait(self) -> None:
        """Wait until the thread has ended."""
        self._thread.join()

    def _keep_sending(self) -> None:
        closing, failure = False, None
        with self._settings:  # undone here, since the thread outlives an interrupted `wait`
            while not closing:
                closing = self._closing.is_set()
                try:
                    self._send_pending()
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

    def _send_pending(self) -> None:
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
