"""Words the report's Methods section, from the descriptions of a sampler and its settings."""

from pathlib import Path

from manymaps.analysis.draws import Draws
from manymaps.geography.readers.snapshots import SUFFIX, is_snapshot
from manymaps.scoring.views import flat_settings
from manymaps.store.records import StateRecord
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


def settings(draws: Draws) -> list[tuple[str, str, str]]:
    """List each setting that applies to the ensemble, with its value and its meaning."""
    fields = type(Ensemble.stored(draws.record).settings).model_fields
    meanings = {key: field.description for key, field in fields.items()}
    return [
        (key, str(value), meanings.get(key) or "")
        for key, value in flat_settings(draws.record).items()
        if value not in (None, "[]", "{}")
    ]


def has_data_from_memory(state: StateRecord) -> bool:
    """Tell whether any of a state's inputs were given as Python objects."""
    return any(is_snapshot(Path(name)) for name in state.inputs)


def names_data_from_memory(study: str) -> bool:
    """Tell whether a stored study's text names a file that stands for a Python object."""
    return f'{SUFFIX}"' in study
