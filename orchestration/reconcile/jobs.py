"""`Job`: one ensemble for a run to bring up to date, and the record that OUT keeps of it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array
from manymaps.orchestration.reconcile.states import PreparedState
from manymaps.sampler.core.changes import one_plan
from manymaps.sampler.core.streams import STREAM_VERSION
from manymaps.sampler.settings import EnsembleSettings
from manymaps.store.backends.folder import Folder
from manymaps.store.records import EnsembleRecord, Ledger, Round, library_versions, write_ledger
from manymaps.store.shards import column_types, write_base, write_weights
from manymaps.study.ensembles import Ensemble
from manymaps.study.fingerprints import fingerprints
from manymaps.study.setup import EnsembleSetup


def new_record(ensemble: Ensemble, setup: EnsembleSetup | None) -> EnsembleRecord:
    """Return the manifest's entry for an ensemble or a search that begins now."""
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
    """An ensemble together with its prepared state, and what OUT holds of it so far."""

    ensemble: Ensemble
    prepared_state: PreparedState
    # None if the ensemble was imported or has left the study. The job then only updates its scores.
    setup: EnsembleSetup | None
    base: Array | None  # by unit: its House district, if the chains divide a House map
    before: EnsembleRecord | None  # as OUT has it; None for a new ensemble
    asked: EnsembleSettings | None = None  # as the study gives them, before any length is chosen

    @cached_property
    def record(self) -> EnsembleRecord:
        """The ensemble's entry in the manifest, with its present name and settings."""
        if self.before is None:
            return new_record(self.ensemble, self.setup)
        update = {"name": self.ensemble.name, "settings": self.ensemble.recorded()}
        return self.before.model_copy(update=update)

    @property
    def hulls(self) -> bool:
        """Whether the ensemble asks for Reock or the convex hull, which cost time."""
        return bool(self.ensemble.settings.scores)

    @property
    def can_draw(self) -> bool:
        """Whether the study names the ensemble, and this release draws the plans that it would have."""
        return self.setup is not None and self.record.stream_version == STREAM_VERSION

    @property
    def chooses_length(self) -> bool:
        """Whether the run may choose how long the chains are."""
        return self.can_draw and self.ensemble.settings.until_converged

    @cached_property
    def empty_ledger(self) -> Ledger:
        """An empty ledger that names the scores which this ensemble should have."""
        scorer = self.prepared_state.scorer
        tables = scorer.score(
            one_plan(np.zeros(len(self.prepared_state.graph.population), int)), 1, self.hulls
        )
        return Ledger(
            scores=self.prepared_state.scores_folder(self.hulls),
            columns={name: column_types(table) for name, table in tables.items()},
            elections=list(scorer.elections),
            derivation=scorer.derivation,
        )

    def with_length(self, **length: int | None) -> "Job":
        """Return the same job with other `steps`, `burn_in`, `thin` or `stream`."""
        ensemble = self.ensemble.with_settings(**length)
        setup = self.setup and replace(
            self.setup, ensemble=ensemble, stored_weights=self.setup.weights
        )
        return replace(self, ensemble=ensemble, setup=setup, before=self.record)

    def with_rounds(self, rounds: list[Round]) -> "Job":
        """Return the same job, with these rounds in its record."""
        return replace(self, before=self.record.model_copy(update={"rounds": list(rounds)}))

    def check(self) -> None:
        """Raise an `InputError` if the ensemble cannot be drawn or scored."""
        if self.hulls and self.prepared_state.state.graph.polygons is None:
            raise InputError(
                f"{self.ensemble} asks for {self.ensemble.settings.scores[0]}, which needs polygons.",
                "Give the state as polygons, or remove `scores`.",
            )
        if self.setup:
            self.setup.check(draw_a_start=self.before is None)

    def create(self, out: Folder) -> None:
        """Make a new ensemble's folder, with its edge weights, its House map and an empty ledger."""
        folder = out / self.record.folder
        if self.setup:
            write_weights(folder, self.setup.weights)
        if self.base is not None:
            write_base(folder, self.base)
        write_ledger(out, self.record, self.empty_ledger)
