"""Rebuilds files that are missing from OUT, from the study's inputs and the files that remain.

Lost shards and scores take workers to make, so `ensemble_run.py` sees to those.
"""

import logging
import re
import tempfile
from collections import defaultdict
from hashlib import sha256

import numpy as np

from manymaps.errors import InputError, StoreError
from manymaps.orchestration.reconcile.jobs import Job
from manymaps.orchestration.reconcile.states import (
    best_plan,
    input_hashes,
    read_inputs,
    stored_state,
)
from manymaps.orchestration.reconcile.stored_inputs import has_inputs, stored_setup
from manymaps.sampler.target.tempering import ladder_counts
from manymaps.store import states as stored_states
from manymaps.store.backends.folder import Folder
from manymaps.store.backends.locate import folder_at
from manymaps.store.records import (
    IMPORTED,
    LEDGER,
    EnsembleRecord,
    Manifest,
    SearchRecord,
    Shard,
    StateRecord,
    shard_file,
    write_ledger,
)
from manymaps.store.shards import (
    BASE,
    BEST_PLAN,
    WEIGHTS,
    read_arrays,
    read_base,
    read_changes,
    write_base,
    write_weights,
)
from manymaps.study.ensembles import Ensemble
from manymaps.study.reading import Study

log = logging.getLogger(__name__)


def mend(study: Study, out: Folder, manifest: Manifest) -> None:
    """Rebuild the lost files of the study's states, and of their searches and ensembles."""
    for name in study.states:
        if (state := manifest.states.get(name)) is None:
            continue
        searches = [each for each in manifest.searches if each.settings.state == name]
        for search in searches:
            _mend_best_plan(out, search, state)
        _mend_state(study, out, name, state, searches)
        for record in (*searches, *manifest.ensembles):
            if record.settings.state == name:
                _mend_ensemble(out, record, state)


def _cannot_mend(folder: Folder, name: str, why: str) -> StoreError:
    return StoreError(f"{folder}/{name} is missing, and {why}. Restore it from a copy.")


def _log_mended(folder: Folder, name: str) -> None:
    log.warning("%s/%s was missing, and has been made again.", folder, name)


def _mend_best_plan(out: Folder, search: SearchRecord, state: StateRecord) -> None:
    """Restore a search's best plan from its copy among the state's named plans."""
    folder, plan = out / search.folder, state.plans.get(search.name)
    if not folder.has(BEST_PLAN):
        if plan is None or not (out / plan.folder).has("assignments.parquet"):
            raise _cannot_mend(folder, BEST_PLAN, "its state has no copy of it")
        folder.write(BEST_PLAN, (out / plan.folder).read("assignments.parquet"))
        _log_mended(folder, BEST_PLAN)


def _mend_state(
    study: Study, out: Folder, name: str, record: StateRecord, searches: list[SearchRecord]
) -> None:
    """Rebuild a state's lost files from its input files, which must not have changed."""
    folder, settings = out / record.folder, record.settings
    if not (lost := sorted(set(stored_states.file_names(record)) - set(folder.sizes()))):
        return
    try:
        inputs = input_hashes(settings, study)
    except InputError:
        inputs = {}
    if inputs != record.inputs:
        raise StoreError(
            f"{folder}/{lost[0]} is missing, and the input files are not those that it was made from."
            f" Put back {', '.join(record.inputs)} as they were, or restore it from a copy."
        )
    state = read_inputs(settings, study)
    found = {each.name: best_plan(out, each, state) for each in searches}
    prepared_state = stored_state(name, record, state, hulls=False).with_plans(found)
    made = prepared_state.record
    if (made.edges, made.graph) != (record.edges, record.graph or made.graph):
        raise _cannot_mend(folder, lost[0], "this release makes another graph of the inputs")
    with tempfile.TemporaryDirectory() as scratch:
        prepared_state.write(folder_at(scratch))
        for file in lost:
            folder.write(file, (folder_at(scratch) / made.folder).read(file))
            _log_mended(folder, file)


def _mend_ensemble(out: Folder, record: EnsembleRecord, stored: StateRecord) -> None:
    """Rebuild the lost edge weights, House map or ledger of an ensemble or a search."""
    folder, settings = out / record.folder, record.settings
    is_search = isinstance(record, SearchRecord)
    needed = {
        WEIGHTS: settings.method != IMPORTED,
        BASE: settings.base is not None and not is_search,
        LEDGER: not is_search,
    }
    present = folder.names()
    if not (lost := [name for name in needed if needed[name] and name not in present]):
        return
    state = stored_states.read_state(out, stored)
    setup = stored_setup(record, state)
    # Without its inputs it has left the study, and so needs no λ until they are back.
    if WEIGHTS in lost and has_inputs(record, state):
        write_weights(folder, setup.weights)
        if not is_search or record.fingerprints is not None:  # format 1 stored none for a search
            _log_mended(folder, WEIGHTS)
    if BASE in lost:
        if settings.base not in state.plans:
            raise _cannot_mend(folder, BASE, f'the plan "{settings.base}" has left OUT')
        write_base(folder, np.asarray(setup.base))
        _log_mended(folder, BASE)
    if LEDGER in lost:
        prepared_state = stored_state(settings.state, stored, state, bool(settings.scores))
        job = Job(Ensemble.stored(record), prepared_state, None, read_base(out, record), record)
        chains = _find_shards(folder, record)
        found = {"chains": chains, "status": "interrupted", "rebuilt": any(chains)}
        write_ledger(out, record, job.empty_ledger.model_copy(update=found))
        _log_mended(folder, LEDGER)


def _find_shards(folder: Folder, record: EnsembleRecord) -> list[list[Shard]]:
    """List each chain's shards, from step 1 as far as they follow on from one another.

    One that was written but never committed will do, as it holds the very plans that were due.
    """
    last_step: dict[int, dict[int, int]] = defaultdict(dict)  # by chain and first step
    for name in sorted((folder / "assignments").sizes()):
        if match := re.fullmatch(r"chain=(\d+)/(\d{10})-(\d{10})\.parquet", name):
            chain, first, last = map(int, match.groups())
            last_step[chain][first] = last
    chains: list[list[Shard]] = []
    for chain in range(max([record.settings.chains - 1, *last_step]) + 1):
        shards: list[Shard] = []
        first = 1
        while first in last_step[chain]:
            last = last_step[chain].pop(first)
            shards.append(
                _shard_record(folder, chain, first, last, shards[-1].moves if shards else 0)
            )
            first = last + 1
        if max(last_step[chain].values(), default=0) >= first:
            raise _cannot_mend(
                folder,
                LEDGER,
                f"so is step {first:,} of chain {chain}. To draw the chain again from there, move"
                " its later shards out of OUT",
            )
        chains.append(shards)
    longest = max(shard.last_step for shards in chains for shard in shards) if all(chains) else 0
    if record.settings.method == IMPORTED and longest != record.settings.steps:
        raise _cannot_mend(folder, LEDGER, "so are some of the imported plans")
    return chains


def _shard_record(folder: Folder, chain: int, first: int, last: int, moves_before: int) -> Shard:
    """Return a ledger's entry for a stored shard, whose rejections and CPU time are unknown."""
    name, saved = shard_file(chain, first, last), folder / "saved"
    data, changes = (folder / "assignments").read(name), read_changes(folder / "assignments", name)
    return Shard(
        chain=chain,
        first_step=first,
        last_step=last,
        sha256=sha256(data).hexdigest(),
        bytes=len(data),
        saved=sha256(saved.read(name)).hexdigest() if saved.has(name) else None,
        moves=moves_before + int(np.count_nonzero(np.diff(changes.first_step))),
        trees=0,
        rejections={},
        cpu_seconds=0,
        ladder=ladder_counts(read_arrays(saved, name)) if saved.has(name) else None,
    )
