"""A study set against what OUT already holds: what is new, what extends, and what is refused."""

import logging
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from manymaps.errors import InputError
from manymaps.orchestration.reconcile.jobs import Job
from manymaps.orchestration.reconcile.states import PreparedState, best_plan, prepare_state
from manymaps.orchestration.reconcile.stored_inputs import (
    Record,
    changed_input,
    has_stored_weights,
    migrated,
)
from manymaps.sampler.core.streams import STREAM_VERSION
from manymaps.sampler.settings import MAY_CHANGE
from manymaps.scoring.scorer import check_tally_names
from manymaps.store.backends.folder import Folder, digest
from manymaps.store.records import (
    FORMAT,
    IMPORTED,
    LEDGER,
    EnsembleRecord,
    Manifest,
    library_versions,
    read_ledger,
    write_ledger,
    write_manifest,
)
from manymaps.store.shards import read_base, read_weights
from manymaps.study.ensembles import Ensemble
from manymaps.study.reading import Study
from manymaps.study.setup import EnsembleSetup, completed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Work:
    """What can run now. What waits for a search's plan appears once that search is in OUT."""

    study: Study
    states: dict[str, PreparedState]
    jobs: list[Job]
    searches: list[EnsembleSetup]
    before: Manifest  # empty, for a new OUT
    # Folders of the study's ensembles that have no plan yet, and so begin afresh.
    unbegun: frozenset[str] = frozenset()

    def write(self, out: Folder) -> Manifest:
        """Put in OUT all that the manifest will name, and then the manifest."""
        before = self.before
        for name, ready in self.states.items():
            if name not in before.states or before.states[name].folder != ready.record.folder:
                ready.write(out)
        for job in self.jobs:
            if job.before is None:
                job.create(out)
            elif job.setup and any(
                getattr(job.record.settings, key) != getattr(job.before.settings, key)
                for key in MAY_CHANGE
            ):
                # First, so that no reader finds it complete with fewer plans than it should have.
                reopened = {"status": "running", "error": None, "assessment": None}
                ledger = read_ledger(out, job.record).model_copy(update=reopened)
                write_ledger(out, job.record, ledger)
        dropped = self.unbegun - {job.record.folder for job in self.jobs}
        records = [record for record in before.ensembles if record.folder not in dropped]
        records += [job.record for job in self.jobs]
        manifest = Manifest(
            format=FORMAT,
            id=before.id,
            versions=library_versions(),
            study={self.study.name: self.study.text},
            earlier_studies=before.earlier_studies + [before.study] * self._drops_some(before),
            states=before.states | {name: ready.record for name, ready in self.states.items()},
            ensembles=list({record.folder: record for record in records}.values()),
            searches=before.searches,
        )
        write_manifest(out, manifest)
        for name, state in before.states.items():
            if state.folder != manifest.states[name].folder:
                out.delete(state.folder)
        for folder in dropped:
            out.delete(folder)
        return manifest

    def _drops_some(self, before: Manifest) -> bool:
        """Whether the last study is now the only one to say how some stored plans were drawn."""
        if before.study in ({}, {self.study.name: self.study.text}, *before.earlier_studies):
            return False
        folders = {job.record.folder for job in self.jobs if job.setup}
        drawn = {each.folder for each in before.ensembles if each.settings.method != IMPORTED}
        searches = {each.name for each in before.searches} - {e.name for e in self.study.searches}
        return bool(drawn - folders - self.unbegun or searches)


def prepare(study: Study, out: Folder | None = None, before: Manifest | None = None) -> Work:
    """Read and check everything. Nothing is written."""
    known = before or Manifest(format=FORMAT)
    states = {name: study_state(study, name, out, before) for name in study.states}
    searches, jobs = [], []
    tables = {each.table for each in study.ensembles}
    unbegun = frozenset(
        record.folder
        for record in known.ensembles
        if out and record.table in tables and not any(read_ledger(out, record).steps())
    )
    if out:
        known = _migrated(known, states)
        _refuse_changed_inputs(out, known, states, unbegun)
    for search, was in _matched(study.searches, known.searches, states, known.id):
        ready = states[search.settings.state]
        if was is None:
            searches.append(EnsembleSetup(search, ready.state, ready.graph))
            searches[-1].check(draw_a_start=True)
        elif out:
            setup = EnsembleSetup(search, ready.state, ready.graph)
            _refuse_other_chain(out, setup, was, set())
            setup.check(draw_a_start=False)
    for ensemble, was in _matched(study.ensembles, known.ensembles, states, known.id, unbegun):
        ready = states[ensemble.settings.state]
        setup = EnsembleSetup(ensemble, ready.state, ready.graph)
        if out and was:
            setup = _continuing(out, setup, was)
        jobs.append(Job(setup.ensemble, ready, setup, setup.base, was))
        jobs[-1].check()
        if out and not was:
            refuse_to_overwrite(out, jobs[-1].record)
    for each in [*study.searches, *study.ensembles]:
        if _waits(each, states):
            if not searches:
                raise InputError(f"{each} waits for the plan of a search that waits for itself.")
            _check_what_is_known(each, states[each.settings.state])

    in_study = {job.record.folder for job in jobs} | unbegun
    for record in known.ensembles:
        if out and record.folder not in in_study and record.settings.state in states:
            ensemble = Ensemble.stored(record)
            jobs.append(
                Job(ensemble, states[ensemble.settings.state], None, read_base(out, record), record)
            )
    return Work(study, states, jobs, searches, known, unbegun)


def _migrated(known: Manifest, states: dict[str, PreparedState]) -> Manifest:
    def brought_forward(record: Record) -> Record:
        ready = states.get(record.settings.state)
        return migrated(record, ready.before, ready.state) if ready else record

    ensembles, searches = (
        map(brought_forward, known.ensembles),
        map(brought_forward, known.searches),
    )
    return known.model_copy(update={"ensembles": list(ensembles), "searches": list(searches)})


def _refuse_changed_inputs(
    out: Folder, known: Manifest, states: dict[str, PreparedState], unbegun: frozenset[str]
) -> None:
    """Stored plans are scored again on a changed state, even those that the study leaves out."""
    for record in (*known.searches, *known.ensembles):
        ready = states.get(record.settings.state)
        if ready is None or record.folder in unbegun:
            continue
        if change := changed_input(out, record, ready.state):
            raise InputError(
                f"{Ensemble.stored(record)} has stored plans, and {change}.",
                "Restore that input, or use another OUT or another name for the state.",
            )


def refuse_to_overwrite(out: Folder, record: EnsembleRecord) -> None:
    if (out / record.folder).has(LEDGER) and any(read_ledger(out, record).steps()):
        raise InputError(
            f"{out}/{record.folder} holds plans that OUT's manifest does not list.",
            "Restore manifest.json, or use another OUT.",
        )


def study_state(
    study: Study, name: str, out: Folder | None, before: Manifest | None
) -> PreparedState:
    known = before or Manifest(format=FORMAT)
    every = [each.settings for each in study.ensembles]
    every += [record.settings for record in known.ensembles]
    hulls = any(settings.scores for settings in every if settings.state == name)
    old = (out, known.states[name]) if out and name in known.states else None
    ready = prepare_state(name, study.states[name], study.folder, hulls, old)
    check_tally_names(ready.state)
    for repair in ready.state.repairs if ready.state is not ready.before else ():
        log.info("%s: %s", name, textwrap.shorten(repair, 300))  # the manifest has it whole
    found = [record for record in known.searches if record.settings.state == name]
    return ready.with_plans(
        {record.name: best_plan(out, record, ready.state) for record in found if out}
    )


def _waits(ensemble: Ensemble, states: dict[str, PreparedState]) -> bool:
    settings = ensemble.settings
    return not set(settings.named_plans()) <= set(states[settings.state].state.plans)


def _check_what_is_known(ensemble: Ensemble, ready: PreparedState) -> None:
    """So that a wrong λ or rule does not come to light only after a long search."""
    if ensemble.settings.nest is None and not ensemble.settings.rules.frozen:
        EnsembleSetup(ensemble.with_settings(start=["random"]), ready.state, ready.graph).check(
            False
        )


def _matched(
    ensembles: list[Ensemble],
    records: Sequence[EnsembleRecord],
    states: dict[str, PreparedState],
    out_id: str,
    unbegun: frozenset[str] = frozenset(),
) -> list[tuple[Ensemble, EnsembleRecord | None]]:
    """Those that can run, with every setting filled in, and each one's record if OUT has it."""
    ready = [
        completed(e, states[e.settings.state].state) for e in ensembles if not _waits(e, states)
    ]
    seeds = {r.table: r.settings.seed for r in records if r.settings.seed is not None}
    records = [record for record in records if record.folder not in unbegun]
    stored, folders = {record.folder: record for record in records}, {each.folder for each in ready}
    left = {record.name: record for record in records if record.folder not in folders}
    matched = []
    for ensemble in ready:
        if other := left.get(ensemble.name):
            _refuse_changes(ensemble, other, MAY_CHANGE | {"seed"})
            raise _changed(ensemble, f'they are of the table "{other.table}"')
        was = stored.get(ensemble.folder)
        if ensemble.settings.seed is None:
            # From OUT's random id, so that a search which is cut short begins again alike.
            seed = seeds.get(ensemble.table, int(digest(out_id, ensemble.table)[:8], 16))
            ensemble = ensemble.with_settings(seed=was.settings.seed if was else seed)
        matched.append((ensemble, was))
    return matched


def _changed(ensemble: Ensemble, difference: str) -> InputError:
    return InputError(
        f"{ensemble} has stored plans, and {difference}.",
        "Undo the change, or use another OUT or another name for its table.",
    )


def _all_values(ensemble: Ensemble) -> dict[str, Any]:
    """Its settings, with the default for a key that an older record lacks."""
    settings = ensemble.settings
    values = settings.model_copy(update=dict(settings)).recorded()
    return {key: values[key] for key in settings.model_dump() if key in values}


def _refuse_changes(ensemble: Ensemble, record: EnsembleRecord, may_change: set[str]) -> None:
    was, now = _all_values(Ensemble.stored(record)), _all_values(ensemble)
    for key in now:
        if key not in may_change and repr(was.get(key)) != repr(now[key]):  # order matters too
            raise _changed(
                ensemble, f"they were drawn with {key} = {was.get(key)!r}, not {now[key]!r}"
            )
    if ensemble.kind == "search" and ensemble.name != record.name:
        raise _changed(ensemble, f'its plan is called "{record.name}"')


def _refuse_other_chain(
    out: Folder, setup: EnsembleSetup, record: EnsembleRecord, may_change: set[str]
) -> None:
    """The SQL of a λ may be rewritten, as long as it gives the same values."""
    _refuse_changes(setup.ensemble, record, may_change | {"weights_sql"})
    if not has_stored_weights(out, record, setup):
        _refuse_changes(setup.ensemble, record, may_change)
        raise _changed(setup.ensemble, "its edges now have other weights")


def _continuing(out: Folder, setup: EnsembleSetup, record: EnsembleRecord) -> EnsembleSetup:
    """Refuse whatever would have given other plans. Asking for fewer plans removes none."""
    ensemble, now = setup.ensemble, setup.ensemble.settings
    _refuse_other_chain(out, setup, record, MAY_CHANGE)

    # The settings on record describe the stored plans, so they never fall below them.
    ledger = read_ledger(out, record)
    steps, chains = max([now.steps, *ledger.steps()]), max(now.chains, ledger.used_chains())
    if now.max_steps is not None and record.settings.max_steps is not None:
        steps = max(steps, min(record.settings.steps, now.max_steps))  # an extension under way
    if (steps, chains) != (now.steps, now.chains) and now.max_steps is None:
        log.info("The %s keeps its %d chains of %d steps.", ensemble, chains, steps)
    if record.stream_version != STREAM_VERSION and sum(ledger.steps()) < steps * chains:
        raise InputError(
            f"{ensemble} was begun by manymaps {record.versions['manymaps']}, whose sampler draws"
            " other plans from the same seed.",
            "Continue it with that release, or use another OUT or another name for its table.",
        )
    ensemble = ensemble.with_settings(steps=steps, chains=chains)
    return replace(setup, ensemble=ensemble, stored_weights=read_weights(out / record.folder))
