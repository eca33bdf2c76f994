"""Reads a study's inputs and works out what a run has to do, given what OUT already holds."""

from dataclasses import dataclass, replace

from manymaps.errors import InputError
from manymaps.orchestration.reconcile.jobs import Job
from manymaps.orchestration.reconcile.matching import (
    continued_setup,
    match_records,
    waits_for_search,
)
from manymaps.orchestration.reconcile.refusals import (
    refuse_changed_inputs,
    refuse_other_chain,
    refuse_to_overwrite,
)
from manymaps.orchestration.reconcile.states import PreparedState, study_state
from manymaps.orchestration.reconcile.stored_inputs import (
    Record,
    migrated,
)
from manymaps.store.backends.folder import Folder
from manymaps.store.records import (
    FORMAT,
    EnsembleRecord,
    Manifest,
    read_ledger,
)
from manymaps.store.shards import read_base
from manymaps.study.ensembles import Ensemble
from manymaps.study.reading import Study
from manymaps.study.setup import EnsembleSetup, with_burn_in


@dataclass(frozen=True)
class PreparedStudy:
    """The parts of a study that can run now, read and checked.

    An ensemble that needs a search's plan is left out until that search is in OUT.
    """

    study: Study
    states: dict[str, PreparedState]
    jobs: list[Job]  # one for each ensemble
    searches: list[EnsembleSetup]  # those that have not finished
    before: Manifest  # as OUT has it; empty for a new OUT
    # Folders of the study's stored ensembles that have no plan yet, and so begin afresh.
    without_plans: frozenset[str] = frozenset()


def prepare_study(
    study: Study, out: Folder | None = None, before: Manifest | None = None
) -> PreparedStudy:
    """Read a study's inputs, and check them and its settings against OUT. Nothing is written.

    `before` is OUT's manifest, if it has one.
    """
    manifest = before or Manifest(format=FORMAT)
    states = {name: study_state(study, name, out, before) for name in study.states}
    without_plans: frozenset[str] = frozenset()
    if out:
        without_plans = _folders_without_plans(study, out, manifest)
        manifest = _migrated(manifest, states)
        refuse_changed_inputs(out, manifest, states, without_plans)
    searches = _unfinished_searches(study, out, manifest, states)
    jobs = [
        _job(ensemble, states[ensemble.settings.state], out, record)
        for ensemble, record in match_records(
            study.ensembles, manifest.ensembles, states, manifest.id, without_plans
        )
    ]
    for each in [*study.searches, *study.ensembles]:
        if waits_for_search(each, states):
            if not searches:
                raise InputError(f"{each} waits for the plan of a search that waits for itself.")
            _check_without_start(each, states[each.settings.state])

    # An ensemble that is not in the study still has its scores kept up to date.
    in_study = {job.record.folder for job in jobs} | without_plans
    for record in manifest.ensembles:
        if out and record.folder not in in_study and record.settings.state in states:
            state, base = states[record.settings.state], read_base(out, record)
            jobs.append(Job(Ensemble.stored(record), state, None, base, record))
    return PreparedStudy(study, states, jobs, searches, manifest, without_plans)


def _folders_without_plans(study: Study, out: Folder, manifest: Manifest) -> frozenset[str]:
    tables = {each.table for each in study.ensembles}
    return frozenset(
        record.folder
        for record in manifest.ensembles
        if record.table in tables and not any(read_ledger(out, record).steps())
    )


def _migrated(manifest: Manifest, states: dict[str, PreparedState]) -> Manifest:
    """Return the manifest with fingerprints in any records of format 1."""

    def migrate(record: Record) -> Record:
        prepared = states.get(record.settings.state)
        return migrated(record, prepared.before, prepared.state) if prepared else record

    ensembles = [migrate(record) for record in manifest.ensembles]
    searches = [migrate(record) for record in manifest.searches]
    return manifest.model_copy(update={"ensembles": ensembles, "searches": searches})


def _unfinished_searches(
    study: Study, out: Folder | None, manifest: Manifest, states: dict[str, PreparedState]
) -> list[EnsembleSetup]:
    """Check every search that can run now, and return those that OUT does not hold."""
    unfinished = []
    for search, record in match_records(study.searches, manifest.searches, states, manifest.id):
        prepared = states[search.settings.state]
        setup = EnsembleSetup(search, prepared.state, prepared.graph)
        if record is None:
            unfinished.append(setup)
        elif out:
            refuse_other_chain(out, setup, record, set())
        setup.check(draw_a_start=record is None)
    return unfinished


def _job(
    ensemble: Ensemble, prepared: PreparedState, out: Folder | None, record: EnsembleRecord | None
) -> Job:
    """Return the checked job that begins an ensemble, or continues the one in `record`."""
    setup = EnsembleSetup(ensemble, prepared.state, prepared.graph)
    if out and record:
        setup = continued_setup(out, setup, record)
    else:
        setup = replace(setup, ensemble=with_burn_in(ensemble))
    job = Job(setup.ensemble, prepared, setup, setup.base, record, ensemble.settings)
    job.check()
    if out and not record:
        refuse_to_overwrite(out, job.record)
    return job


def _check_without_start(ensemble: Ensemble, prepared: PreparedState) -> None:
    """Check an ensemble that waits for a search, so that a wrong λ or rule is found early."""
    if ensemble.settings.nest is None and not ensemble.settings.rules.frozen:
        from_random = ensemble.with_settings(start=["random"])
        EnsembleSetup(from_random, prepared.state, prepared.graph).check(draw_a_start=False)
