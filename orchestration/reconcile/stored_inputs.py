"""Checks that a state still has the inputs that a stored ensemble or search was drawn on."""

import math
from typing import TypeVar

import numpy as np

from manymaps.errors import InputError
from manymaps.geography.state import State
from manymaps.sampler.core.graph import kernel_graph
from manymaps.store.backends.folder import Folder
from manymaps.store.records import EnsembleRecord, SearchRecord
from manymaps.store.shards import WEIGHTS, read_weights
from manymaps.study import format_1
from manymaps.study.ensembles import Ensemble
from manymaps.study.fingerprints import fingerprints
from manymaps.study.setup import EnsembleSetup

Record = TypeVar("Record", bound=EnsembleRecord)


def stored_setup(record: EnsembleRecord, state: State) -> EnsembleSetup:
    """Set up a stored ensemble or search on a state."""
    graph = kernel_graph(state.graph.population, state.graph.edges)
    return EnsembleSetup(Ensemble.stored(record), state, graph)


def has_inputs(record: EnsembleRecord, state: State) -> bool:
    """Tell whether a state has every plan, tally and region that a stored ensemble used.

    They may leave the study once the ensemble has.
    """
    return None not in fingerprints(Ensemble.stored(record).settings, state).values()


def migrated(record: Record, *states: State | None) -> Record:
    """Give a record of format 1 fingerprints, from the first state that its digests agree with."""
    if record.fingerprints is not None:
        return record
    for state in states:
        if state and has_inputs(record, state) and not _changed_since_format_1(record, state):
            found = fingerprints(Ensemble.stored(record).settings, state)
            return record.model_copy(update={"fingerprints": found, "dependencies": {}})
    return record


def changed_input(out: Folder, record: EnsembleRecord, state: State) -> str | None:
    """Return a clause that names an input which has changed since the plans were drawn, if any."""
    if record.fingerprints is None:
        if has_inputs(record, state) and (what := _changed_since_format_1(record, state)):
            return f"{what} has changed"
    else:
        for what, now in fingerprints(Ensemble.stored(record).settings, state).items():
            if now not in (None, record.fingerprints.get(what, now)):
                return f"{what} has changed"
    try:
        same = has_stored_weights(out, record, stored_setup(record, state))
    except InputError:  # the state lacks what λ needs
        return None
    return None if same else "its edges now have other weights"


def has_stored_weights(out: Folder, record: EnsembleRecord, setup: EnsembleSetup) -> bool:
    """Tell whether the setup's λ is the stored one. Format 1 stored none for a search."""
    settings, folder = setup.ensemble.settings, out / record.folder
    if settings.weights in (None, "standard") or not folder.has(WEIGHTS):
        return True
    stored = read_weights(folder)
    # Lengths may differ in their last digits between machines.
    return np.allclose(setup.weights, stored, rtol=1e-6, atol=1e-9 * stored.max())


def _changed_since_format_1(record: EnsembleRecord, state: State) -> str | None:
    setup = stored_setup(record, state)
    for what, now in format_1.dependencies(record.settings.recorded(), state, setup.base).items():
        if record.dependencies.get(what, now) != now:
            return what
    # Format 1 had no digest of a goal's inputs, so its plan is scored again.
    if isinstance(record, SearchRecord) and record.name in state.plans:
        best = setup.goal_of(record.name)
        return None if math.isclose(best, record.best, rel_tol=1e-9) else "what its goal measures"
    return None
