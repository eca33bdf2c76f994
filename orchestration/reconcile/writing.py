"""Writes a prepared study to OUT: its states, its new ensembles' folders, and the manifest."""

from manymaps.orchestration.reconcile.prepare import PreparedStudy
from manymaps.sampler.settings import MAY_CHANGE
from manymaps.store.backends.folder import Folder
from manymaps.store.records import (
    FORMAT,
    IMPORTED,
    Manifest,
    library_versions,
    read_ledger,
    write_ledger,
    write_manifest,
)


def write_prepared(prepared: PreparedStudy, out: Folder) -> Manifest:
    """Write all that the new manifest names, then the manifest, and then delete what it drops.

    In that order, OUT can be read whenever the run is killed. Returns the new manifest.
    """
    before = prepared.before
    for name, state in prepared.states.items():
        if name not in before.states or before.states[name].folder != state.record.folder:
            state.write(out)
    for job in prepared.jobs:
        if job.before is None:
            job.create(out)
        elif job.setup and any(
            getattr(job.record.settings, key) != getattr(job.before.settings, key)
            for key in MAY_CHANGE
        ):
            # First, so that no reader finds it complete with fewer plans than it should have.
            reopened = {"status": "running", "error": None, "assessment": None}
            write_ledger(out, job.record, read_ledger(out, job.record).model_copy(update=reopened))

    dropped = prepared.without_plans - {job.record.folder for job in prepared.jobs}
    manifest = _new_manifest(prepared, dropped)
    write_manifest(out, manifest)
    for name, record in before.states.items():
        if record.folder != manifest.states[name].folder:
            out.delete(record.folder)
    for folder in dropped:
        out.delete(folder)
    return manifest


def _new_manifest(prepared: PreparedStudy, dropped: frozenset[str]) -> Manifest:
    before, study = prepared.before, prepared.study
    records = {each.folder: each for each in before.ensembles if each.folder not in dropped}
    records |= {job.record.folder: job.record for job in prepared.jobs}
    earlier_studies = list(before.earlier_studies)
    if _needs_last_study(prepared):
        earlier_studies.append(before.study)
    return Manifest(
        format=FORMAT,
        id=before.id,
        versions=library_versions(),
        study={study.name: study.text},
        earlier_studies=earlier_studies,
        states=before.states | {name: state.record for name, state in prepared.states.items()},
        ensembles=list(records.values()),
        searches=before.searches,
    )


def _needs_last_study(prepared: PreparedStudy) -> bool:
    """Tell whether only the last run's study now says how some stored plans were drawn."""
    before, study = prepared.before, prepared.study
    if before.study in ({}, {study.name: study.text}, *before.earlier_studies):
        return False
    in_study = {job.record.folder for job in prepared.jobs if job.setup} | prepared.without_plans
    drawn = {each.folder for each in before.ensembles if each.settings.method != IMPORTED}
    searches = {each.name for each in before.searches} - {each.name for each in study.searches}
    return bool(drawn - in_study or searches)
