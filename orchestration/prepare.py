"""A study set against what OUT already holds: what is new, what extends, and what is refused."""

import logging
import secrets
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from manymaps.errors import InputError
from manymaps.orchestration.ensembles import Ensemble, EnsembleSettings
from manymaps.orchestration.jobs import Job, ensemble_folder
from manymaps.orchestration.states import ReadyState, ready_state
from manymaps.orchestration.study import Study
from manymaps.sampler.streams import STREAM_VERSION
from manymaps.scoring.scorer import check_tally_names
from manymaps.scoring.weights import edge_weights
from manymaps.store.folder import Folder
from manymaps.store.records import (
    FORMAT,
    EnsembleRecord,
    Manifest,
    library_versions,
    read_ledger,
    write_ledger,
    write_manifest,
)

log = logging.getLogger(__name__)
MAY_CHANGE = {"steps", "chains", "scores"}  # no stored plan depends on these
ELSEWHERE = "Undo the change, or use another OUT or another name for the ensemble's table."


@dataclass(frozen=True)
class Work:
    study: Study
    states: dict[str, ReadyState]
    jobs: list[Job]
    before: Manifest | None

    def write(self, out: Folder) -> Manifest:
        """Put in OUT all that the manifest will name, and then the manifest."""
        before = self.before or Manifest(format=FORMAT)
        for name, ready in self.states.items():
            if name not in before.states or before.states[name].folder != ready.record.folder:
                ready.write(out)
        for job in self.jobs:
            if job.before is None:
                weights = pa.table({"weight": job.weights})
                (out / job.record.folder).write_table("weights.parquet", weights)
                write_ledger(out, job.record, job.scores)
        records = [*before.ensembles, *(job.record for job in self.jobs)]
        manifest = Manifest(
            format=FORMAT,
            id=before.id,
            versions=library_versions(),
            study={self.study.name: self.study.text},
            states=before.states | {name: ready.record for name, ready in self.states.items()},
            ensembles=list({record.folder: record for record in records}.values()),
        )
        write_manifest(out, manifest)
        for name, state in before.states.items():
            if state.folder != manifest.states[name].folder:
                out.delete(state.folder)
        return manifest


def prepare(study: Study, out: Folder | None = None, before: Manifest | None = None) -> Work:
    """Read and check everything. Nothing is written."""
    stored = {record.folder: record for record in before.ensembles} if before else {}
    ensembles = {ensemble_folder(ensemble): ensemble for ensemble in study.ensembles}
    names = {ensemble.name for ensemble in study.ensembles}
    left = {}
    for folder, record in stored.items():
        if folder not in ensembles:
            if record.name in names:
                raise _renamed(record, next(e for e in study.ensembles if e.name == record.name))
            if record.settings["state"] in study.states:
                left[folder] = Ensemble(
                    record.name, record.table, EnsembleSettings(**record.settings)
                )

    states = {}
    for name, settings in study.states.items():
        every = [*ensembles.values(), *left.values()]
        hulls = any(each.settings.scores for each in every if each.settings.state == name)
        old = (out, before.states[name]) if out and before and name in before.states else None
        states[name] = ready_state(name, settings, study.folder, hulls, old)
        check_tally_names(states[name].state)
        for repair in states[name].state.repairs:
            log.info("%s: %s", name, repair)

    seeds = {record.table: record.settings["seed"] for record in stored.values()}
    jobs = []
    for folder, ensemble in (ensembles | left).items():
        ready, was = states[ensemble.settings.state], stored.get(folder)
        if ensemble.settings.seed is None:
            seed = seeds.setdefault(ensemble.table, secrets.randbits(32))
            ensemble = _with(ensemble, seed=was.settings["seed"] if was else seed)
        if out is None or was is None:
            job = Job(ensemble, ready, _weights(ensemble, ready), None)
        else:
            weights = (out / folder).read_table("weights.parquet")["weight"].to_numpy()
            job = Job(ensemble, ready, weights, was, sampled=folder not in left)
            job = _continuing(out, job, was) if job.sampled else job
        if job.sampled:
            job.check()
        jobs.append(job)
    return Work(study, states, jobs, before)


def _weights(ensemble: Ensemble, ready: ReadyState) -> np.ndarray:
    settings = ensemble.settings
    return edge_weights(ready.state.graph, settings.weights, settings.weights_sql, settings.mute)


def _with(ensemble: Ensemble, **changes: object) -> Ensemble:
    return replace(ensemble, settings=ensemble.settings.model_copy(update=changes))


def _changed(name: str, difference: str) -> InputError:
    return InputError(f'ensemble "{name}" has stored plans, and {difference}.', ELSEWHERE)


def _renamed(record: EnsembleRecord, ensemble: Ensemble) -> InputError:
    now = {"table": ensemble.table} | ensemble.settings.recorded()
    was = {"table": record.table} | record.settings
    key = next(key for key in ("state", "districts", "weights", "table") if was[key] != now[key])
    return _changed(record.name, f"they were drawn with {key} = {was[key]!r}, not {now[key]!r}")


def _continuing(out: Folder, job: Job, record: EnsembleRecord) -> Job:
    """Refuse whatever would have given other plans. Asking for fewer plans removes none."""
    ensemble, ready = job.ensemble, job.ready
    was, now = EnsembleSettings(**record.settings), ensemble.settings
    for key in EnsembleSettings.model_fields:
        if key not in MAY_CHANGE and getattr(was, key) != getattr(now, key):
            values = f"{key} = {was.recorded()[key]!r}, not {now.recorded()[key]!r}"
            raise _changed(ensemble.name, f"they were drawn with {values}")
    if ready.before is not None and ready.state is not ready.before:
        # Lengths may differ in their last digits between machines.
        margin = 1e-9 * job.weights.max()
        if not np.allclose(_weights(ensemble, ready), job.weights, rtol=1e-6, atol=margin):
            raise _changed(ensemble.name, f'the changed input gives λ "{now.weights}" other values')
        for name in set(now.start) & set(ready.state.plans) & set(ready.before.plans):
            plans = ready.state.plans[name].assignment, ready.before.plans[name].assignment
            if not np.array_equal(*plans):
                raise _changed(ensemble.name, f'their start plan "{name}" has changed')
    # The settings on record describe the stored plans, so they never fall below them.
    ledger = read_ledger(out, record)
    drawn = [steps for steps in ledger.steps() if steps]
    used = max((shard.chain + 1 for shard in ledger.shards()), default=0)
    steps, chains = max([now.steps, *drawn]), max(now.chains, used)
    if (steps, chains) != (now.steps, now.chains):
        log.info('Ensemble "%s" keeps its %d chains of %d steps.', ensemble.name, chains, steps)
    if record.stream_version != STREAM_VERSION and sum(drawn) < steps * chains:
        raise InputError(
            f'ensemble "{ensemble.name}" was begun by manymaps {record.versions["manymaps"]}, whose'
            " sampler draws other plans from the same seed.",
            "Continue it with that release, or use another OUT or another name for its table.",
        )
    return replace(job, ensemble=_with(ensemble, steps=steps, chains=chains))
