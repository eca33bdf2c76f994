"""An ensemble made ready to run, and what OUT is to record of it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array
from manymaps.orchestration.reconcile.states import PreparedState
from manymaps.sampler.core.changes import one_plan
from manymaps.sampler.core.streams import STREAM_VERSION
from manymaps.store.backends.folder import Folder
from manymaps.store.records import EnsembleRecord, Ledger, library_versions, write_ledger
from manymaps.store.shards import column_types, write_base, write_weights
from manymaps.study.ensembles import Ensemble
from manymaps.study.fingerprints import fingerprints
from manymaps.study.setup import EnsembleSetup


def new_record(ensemble: Ensemble, setup: EnsembleSetup | None) -> EnsembleRecord:
    return EnsembleRecord(
        name=ensemble.name,
        table=ensemble.table,
        folder=ensemble.folder,
        settings=ensemble.recorded(),
        stream_version=STREAM_VERSION,
        versions=library_versions(),
        fingerprints=fingerprints(ensemble.settings, setup.state) if setup else {},
    )


@dataclass(frozen=True, eq=False)
class Job:
    ensemble: Ensemble
    ready: PreparedState
    # None for one that is imported or has left the study, and only keeps its scores current.
    setup: EnsembleSetup | None
    base: Array | None
    before: EnsembleRecord | None  # as OUT has it

    @cached_property
    def record(self) -> EnsembleRecord:
        if self.before is None:
            return new_record(self.ensemble, self.setup)
        update = {"name": self.ensemble.name, "settings": self.ensemble.recorded()}
        return self.before.model_copy(update=update)

    @property
    def hulls(self) -> bool:
        return bool(self.ensemble.settings.scores)

    @cached_property
    def scores(self) -> Ledger:
        """An empty ledger that names the scores this ensemble should have."""
        scorer = self.ready.scorer
        tables = scorer.score(
            one_plan(np.zeros(len(self.ready.graph.population), int)), 1, self.hulls
        )
        return Ledger(
            scores=self.ready.scores_folder(self.hulls),
            columns={name: column_types(table) for name, table in tables.items()},
            elections=list(scorer.elections),
        )

    def extended(self, steps: int) -> "Job":
        ensemble = self.ensemble.with_settings(steps=steps)
        setup = self.setup and replace(
            self.setup, ensemble=ensemble, stored_weights=self.setup.weights
        )
        return replace(self, ensemble=ensemble, setup=setup, before=self.record)

    def check(self) -> None:
        if self.hulls and self.ready.state.graph.polygons is None:
            raise InputError(
                f"{self.ensemble} asks for {self.ensemble.settings.scores[0]}, which needs polygons.",
                "Give the state as polygons, or remove `scores`.",
            )
        if self.setup:
            self.setup.check(draw_a_start=self.before is None)

    def create(self, out: Folder) -> None:
        folder = out / self.record.folder
        if self.setup:
            write_weights(folder, self.setup.weights)
        if self.base is not None:
            write_base(folder, self.base)
        write_ledger(out, self.record, self.scores)
