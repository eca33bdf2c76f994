"""Refuses a study whose settings or inputs contradict the plans that OUT already stores."""

from typing import Any

from manymaps.errors import InputError
from manymaps.orchestration.reconcile.states import PreparedState
from manymaps.orchestration.reconcile.stored_inputs import (
    changed_input,
    has_stored_weights,
)
from manymaps.store.backends.folder import Folder
from manymaps.store.records import (
    LEDGER,
    EnsembleRecord,
    Manifest,
    read_ledger,
)
from manymaps.study.ensembles import Ensemble
from manymaps.study.setup import EnsembleSetup


def refuse_to_overwrite(out: Folder, record: EnsembleRecord) -> None:
    """Refuse to begin an ensemble in a folder that holds plans which the manifest omits."""
    if (out / record.folder).has(LEDGER) and any(read_ledger(out, record).steps()):
        raise InputError(
            f"{out}/{record.folder} holds plans that OUT's manifest does not list.",
            "Restore manifest.json, or use another OUT.",
        )


def refuse_changed_inputs(
    out: Folder, manifest: Manifest, states: dict[str, PreparedState], without_plans: frozenset[str]
) -> None:
    """Refuse a state whose data differ from those that its stored plans were drawn on.

    This covers ensembles that have left the study, since they too would be scored again. It skips
    the folders `without_plans`.
    """
    for record in (*manifest.searches, *manifest.ensembles):
        prepared_state = states.get(record.settings.state)
        if prepared_state is None or record.folder in without_plans:
            continue
        if change := changed_input(out, record, prepared_state.state):
            raise InputError(
                f"{Ensemble.stored(record)} has stored plans, and {change}.",
                "Restore that input, or use another OUT or another name for the state.",
            )


def refuse_other_chain(
    out: Folder, setup: EnsembleSetup, record: EnsembleRecord, may_change: set[str]
) -> None:
    """Refuse settings or edge weights that would draw other plans than the stored ones.

    The SQL of a λ may be rewritten, as long as it gives the same values.
    """
    refuse_changed_settings(setup.ensemble, record, may_change | {"weights_sql"})
    if not has_stored_weights(out, record, setup):
        refuse_changed_settings(setup.ensemble, record, may_change)
        raise conflict(setup.ensemble, "its edges now have other weights")


def refuse_changed_settings(
    ensemble: Ensemble, record: EnsembleRecord, may_change: set[str]
) -> None:
    """Refuse any setting that differs from the record's, except those in `may_change`."""
    was, now = _all_values(Ensemble.stored(record)), _all_values(ensemble)
    for key in now:
        if key not in may_change and repr(was.get(key)) != repr(now[key]):  # order matters too
            raise conflict(
                ensemble, f"they were drawn with {key} = {was.get(key)!r}, not {now[key]!r}"
            )
    if ensemble.kind == "search" and ensemble.name != record.name:
        raise conflict(ensemble, f'its plan is called "{record.name}"')


def conflict(ensemble: Ensemble, difference: str) -> InputError:
    """Return the error for an ensemble that differs from its stored plans."""
    return InputError(
        f"{ensemble} has stored plans, and {difference}.",
        "Undo the change, or use another OUT or another name for its table.",
    )


def _all_values(ensemble: Ensemble) -> dict[str, Any]:
    """Return an ensemble's settings, with the default for a key that an older record lacks."""
    settings = ensemble.settings
    values = settings.model_copy(update=dict(settings)).recorded()
    return {key: values[key] for key in settings.model_dump() if key in values}
