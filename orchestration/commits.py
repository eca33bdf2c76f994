"""Writes the ledgers that list each ensemble's finished shards. Only the driver does so."""

import time
from collections.abc import Callable

from manymaps.store.backends.folder import Folder
from manymaps.store.records import EnsembleRecord, Ledger, Manifest, write_ledger, write_manifest

WAIT_FACTOR = 3  # `write_soon` waits so many times as long as the last write took


class Commits:
    """Writes a run's ledgers and its manifest, and tells `watchers` of each ledger."""

    def __init__(self, out: Folder, manifest: Manifest) -> None:
        self.out, self.manifest = out, manifest
        self.watchers: list[Callable[[EnsembleRecord, Ledger], None]] = []  # told of each write
        self._unwritten: dict[str, tuple[EnsembleRecord, Ledger]] = {}  # oldest first
        self._next_write = 0.0

    def write(self, record: EnsembleRecord, ledger: Ledger) -> None:
        """Write an ensemble's ledger now."""
        began = time.monotonic()
        write_ledger(self.out, record, ledger)
        self._unwritten.pop(record.folder, None)
        self._next_write = (now := time.monotonic()) + WAIT_FACTOR * (now - began)
        self.notify(record, ledger)

    def write_soon(self, record: EnsembleRecord, ledger: Ledger) -> None:
        """Queue a ledger, and write the one that has waited longest if a write is due.

        Where writes are slow and workers many, one write thus commits several shards.
        """
        self._unwritten[record.folder] = record, ledger
        if time.monotonic() >= self._next_write:
            self.write(*next(iter(self._unwritten.values())))

    def notify(self, record: EnsembleRecord, ledger: Ledger) -> None:
        """Pass a ledger to the watchers."""
        for watcher in self.watchers:
            watcher(record, ledger)

    def replace_record(self, record: EnsembleRecord) -> None:
        """Replace an ensemble's record in the manifest, and write the manifest."""
        self.manifest.ensembles = [
            record if each.folder == record.folder else each for each in self.manifest.ensembles
        ]
        write_manifest(self.out, self.manifest)
