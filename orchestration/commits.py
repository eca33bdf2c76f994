"""The driver's writing of ledgers and of the manifest, which is what commits a shard."""

import time
from collections.abc import Callable

from manymaps.store.backends.folder import Folder
from manymaps.store.records import EnsembleRecord, Ledger, Manifest, write_ledger, write_manifest

REST = 3  # after a write, so many times its duration passes before one that can wait


class Commits:
    """Where writes are slow and workers many, one write commits several shards."""

    def __init__(self, out: Folder, manifest: Manifest) -> None:
        self.out, self.manifest = out, manifest
        self.watchers: list[Callable[[EnsembleRecord, Ledger], None]] = []  # told of each write
        self._unwritten: dict[str, tuple[EnsembleRecord, Ledger]] = {}  # oldest first
        self._rested = 0.0

    def write(self, record: EnsembleRecord, ledger: Ledger) -> None:
        began = time.monotonic()
        write_ledger(self.out, record, ledger)
        self._unwritten.pop(record.folder, None)
        self._rested = (now := time.monotonic()) + REST * (now - began)
        self.tell(record, ledger)

    def write_soon(self, record: EnsembleRecord, ledger: Ledger) -> None:
        self._unwritten[record.folder] = record, ledger
        if time.monotonic() >= self._rested:
            self.write(*next(iter(self._unwritten.values())))

    def tell(self, record: EnsembleRecord, ledger: Ledger) -> None:
        for watcher in self.watchers:
            watcher(record, ledger)

    def amend(self, record: EnsembleRecord) -> None:
        self.manifest.ensembles = [
            record if each.folder == record.folder else each for each in self.manifest.ensembles
        ]
        write_manifest(self.out, self.manifest)
