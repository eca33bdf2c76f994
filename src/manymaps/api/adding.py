"""Adds a finished ensemble to OUT without a run, as `import_plans` and `Chain.store` do."""

import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from manymaps.errors import InputError
from manymaps.orchestration.reconcile.jobs import Job
from manymaps.orchestration.reconcile.prepare import PreparedStudy
from manymaps.orchestration.reconcile.refusals import refuse_to_overwrite
from manymaps.orchestration.reconcile.states import study_state
from manymaps.orchestration.reconcile.writing import write_prepared
from manymaps.orchestration.segments import Destination, store_shard
from manymaps.sampler.chain import Drawn
from manymaps.store.backends.locate import folder_at
from manymaps.store.backends.lock import writer_lock
from manymaps.store.cleanup import clean_ensemble
from manymaps.store.records import (
    FORMAT,
    ChainOrigin,
    Manifest,
    Shard,
    read_manifest,
    write_ledger,
)
from manymaps.study.reading import Study


class NewEnsemble:
    """A place in OUT for one more ensemble. Making this checks the name and reads the state."""

    def __init__(
        self, study: Study, state: str, out: str | os.PathLike[str], name: str, hulls: bool
    ) -> None:
        self._study, self._out = study, folder_at(out)
        self._before = read_manifest(self._out)
        self._manifest = self._before or Manifest(format=FORMAT)
        self.state = replace(study_state(study, state, self._out, self._before), hulls=hulls)
        stored = self._manifest.states.get(state)
        if stored and stored.folder != self.state.record.folder:
            raise InputError(
                f'state "{state}" has changed since {self._out} was written, or another release'
                " scored it.",
                "Run the study first.",
            )
        records = [*self._manifest.ensembles, *self._manifest.searches]
        if not name or any(name in (each.name, each.table) for each in records):
            raise InputError(
                f'"{name}" is taken in {self._out}.', "Give the ensemble another name."
            )

    def write(
        self, job: Job, chains: Iterable[Iterator[Drawn]], from_chain: ChainOrigin | None = None
    ) -> None:
        """Score and store each chain's segments. OUT gains the whole ensemble, or none of it."""
        out, folder = self._out, self._out / job.record.folder
        with writer_lock(out):
            if read_manifest(out) != self._before:
                raise InputError(f"another run has just written to {out}.", "Try again.")
            refuse_to_overwrite(out, job.record)
            try:
                job.create(out)
                to = Destination(folder, job.empty_ledger.scores, job.hulls, job.base)
                shards = [self._store_chain(to, chain, each) for chain, each in enumerate(chains)]
            except BaseException:
                out.delete(job.record.folder)
                raise
            ledger = job.empty_ledger.model_copy(update={"status": "complete", "chains": shards})
            clean_ensemble(folder, ledger, folder.sizes())  # of an attempt that was killed
            write_ledger(out, job.record, ledger)
            stored = Job(
                job.ensemble.with_settings(steps=max(ledger.steps())),
                self.state,
                None,
                job.base,
                job.record.model_copy(update={"from_chain": from_chain}),
            )
            states = {self.state.name: self.state}
            write_prepared(PreparedStudy(self._study, states, [stored], [], self._manifest), out)

    def _store_chain(self, to: Destination, chain: int, segments: Iterator[Drawn]) -> list[Shard]:
        shards, began = [], time.thread_time()
        for drawn in segments:
            shard = store_shard(self.state.scorer, to, chain, drawn)
            shard.cpu_seconds = round(time.thread_time() - began, 3)
            shards.append(shard)
            began = time.thread_time()
        return shards
