"""Pairs each ensemble or search of a study with its record in OUT, so that it continues."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from manymaps.errors import InputError
from manymaps.orchestration.reconcile.refusals import (
    conflict,
    refuse_changed_settings,
    refuse_other_chain,
)
from manymaps.orchestration.reconcile.states import PreparedState
from manymaps.sampler.core.streams import STREAM_VERSION
from manymaps.sampler.settings import LEAST_ESS, MAY_CHANGE
from manymaps.store.backends.folder import Folder, digest
from manymaps.store.records import (
    EnsembleRecord,
    has_converged,
    read_ledger,
)
from manymaps.store.shards import read_weights
from manymaps.study.ensembles import Ensemble
from manymaps.study.setup import EnsembleSetup, with_burn_in, with_districts

log = logging.getLogger(__name__)


def waits_for_search(ensemble: Ensemble, states: dict[str, PreparedState]) -> bool:
    """Tell whether an ensemble names a plan that a search has yet to find."""
    settings = ensemble.settings
    return not set(settings.named_plans()) <= set(states[settings.state].state.plans)


def match_records(
    ensembles: list[Ensemble],
    records: Sequence[EnsembleRecord],
    states: dict[str, PreparedState],
    out_id: str,
    without_plans: frozenset[str] = frozenset(),
) -> list[tuple[Ensemble, EnsembleRecord | None]]:
    """Pair each ensemble that can run now with its record, or with None if it is new.

    The districts and the seed are filled in. A record in one of the folders `without_plans` counts
    as none.
    """
    runnable = [
        with_districts(e, states[e.settings.state].state)
        for e in ensembles
        if not waits_for_search(e, states)
    ]
    seeds = {r.table: r.settings.seed for r in records if r.settings.seed is not None}
    records = [record for record in records if record.folder not in without_plans]
    stored = {record.folder: record for record in records}
    folders = {each.folder for each in runnable}
    left_the_study = {record.name: record for record in records if record.folder not in folders}
    matched = []
    for ensemble in runnable:
        was, other = stored.get(ensemble.folder), left_the_study.get(ensemble.name)
        if any(record and record.from_chain for record in (was, other)):
            raise conflict(ensemble, "they came from `Chain.store`, which no run can continue")
        if other:
            like = with_burn_in(_with_recorded_length(ensemble, other))
            refuse_changed_settings(like, other, MAY_CHANGE | {"seed"})
            raise conflict(ensemble, f'they are of the table "{other.table}"')
        if ensemble.settings.seed is None:
            # From OUT's random id, so that an interrupted search gets the same seed again.
            seed = seeds.get(ensemble.table, int(digest(out_id, ensemble.table)[:8], 16))
            ensemble = ensemble.with_settings(seed=was.settings.seed if was else seed)
        matched.append((ensemble, was))
    return matched


def _with_recorded_length(ensemble: Ensemble, record: EnsembleRecord) -> Ensemble:
    """Fill in the steps, burn-in and thinning that the study leaves to the record."""
    now, was = ensemble.settings, record.settings
    if now.until_converged and not was.until_converged:
        if now.effective_samples != LEAST_ESS:
            raise conflict(ensemble, "their number was fixed, so raise `steps` for more precision")
        ensemble = ensemble.with_fixed_steps(was.steps)
        log.info("The %s keeps the steps that it was stored with.", ensemble)
    elif now.until_converged:
        ensemble = ensemble.with_settings(steps=was.steps)
    if record.rounds:
        # A study's burn-in and thinning were only the least, and the limit may have left less.
        is_open = now.until_converged and not has_converged(record.rounds)
        for key in ("burn_in", "thin", "stream"):
            given, chosen = getattr(now, key), getattr(was, key)
            if is_open or (given or 0) <= (chosen or 0):
                ensemble = ensemble.with_settings(**{key: chosen})
    return ensemble


def continued_setup(out: Folder, setup: EnsembleSetup, record: EnsembleRecord) -> EnsembleSetup:
    """Return the setup that continues a stored ensemble, or refuse one that would not.

    Asking for fewer steps or chains than are stored removes no plan.
    """
    ensemble = with_burn_in(_with_recorded_length(setup.ensemble, record))
    setup, now = replace(setup, ensemble=ensemble), ensemble.settings
    refuse_other_chain(out, setup, record, MAY_CHANGE)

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
