"""Words the report's Methods section, from the descriptions of a sampler and its settings."""

from pathlib import Path

from manymaps.analysis.draws import Draws
from manymaps.analysis.wording import rhat, size
from manymaps.geography.readers.snapshots import SUFFIX, is_snapshot
from manymaps.sampler.settings import GOAL_KEYS
from manymaps.sampler.target.formula import target_formula
from manymaps.scoring.views import flat_settings
from manymaps.store.records import EnsembleRecord, Round, StateRecord
from manymaps.study.ensembles import Ensemble

UNKNOWN_METHOD = "These plans were not drawn by a method of manymaps. Its record of them follows."


def method(draws: Draws) -> str:
    """Return a paragraph that describes the ensemble's sampler."""
    words = draws.method.description if draws.method else UNKNOWN_METHOD
    base = draws.state.plans.get(draws.settings.base or "")
    if base and base.faults:
        words += (
            f" Among the smaller districts, {base.faults[0]} The sampled plans keep such pieces."
        )
    return words


def target(draws: Draws) -> list[str]:
    """Return the formula of the ensemble's distribution, and sentences on it; none if unknown."""
    if draws.record.predicate:
        return []
    lines = target_formula(Ensemble.stored(draws.record).settings)
    if rates := draws.ledger.swap_rates():
        lines.append(
            f"Each chain was the top of a ladder of {len(rates) + 1} rungs, on which gamma and the"
            " energy grow from 0 in equal steps. From the bottom up, neighbouring rungs took"
            f" {', '.join(f'{rate:.0%}' for rate in rates)} of the swaps offered. The number of"
            f" round trips, from the bottom to the top and back, was {draws.ledger.round_trips():,}."
        )
    return lines


def settings(record: EnsembleRecord) -> list[tuple[str, str, str]]:
    """List each setting that applies to an ensemble or a search, with its value and its meaning."""
    fields = type(Ensemble.stored(record).settings).model_fields
    meanings = {key: field.description for key, field in fields.items()}
    return [
        (key, str(value), meanings.get(key) or "")
        for key, value in flat_settings(record).items()
        if value not in (None, "[]", "{}") and key not in GOAL_KEYS  # goals get a sentence
    ]


def rounds(record: EnsembleRecord) -> list[tuple[str, ...]]:
    """List the rounds that chose an ensemble's length, each with its kind and its measurements."""

    def kind(each: Round) -> str:
        if not each.stored:
            return "pilot"
        return "stored" if each.stream == record.rounds[-1].stream else "replaced"

    return [
        (kind(r), f"{r.length:,}", f"{r.thin:,}", rhat(r.rhat), size(r.ess), r.slowest or "none")
        for r in record.rounds
    ]


def has_data_from_memory(state: StateRecord) -> bool:
    """Tell whether any of a state's inputs were given as Python objects."""
    return any(is_snapshot(Path(name)) for name in state.inputs)


def names_data_from_memory(study: str) -> bool:
    """Tell whether a stored study's text names a file that stands for a Python object."""
    return f'{SUFFIX}"' in study
