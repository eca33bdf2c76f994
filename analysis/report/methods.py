"""How an ensemble was drawn, in words, from its method's and its settings' own descriptions."""

from manymaps.analysis.draws import Draws
from manymaps.scoring.views import flat_settings
from manymaps.study.ensembles import Ensemble

OTHERWISE = "These plans were not drawn by a method of manymaps. Its record of them follows."


def method(draws: Draws) -> str:
    """A paragraph on the sampler."""
    words = draws.method.description if draws.method else OTHERWISE
    base = draws.state.plans.get(draws.settings.base or "")
    if base and base.faults:
        words += (
            f" Among the smaller districts, {base.faults[0]} The sampled plans keep such pieces."
        )
    return words


def settings(draws: Draws) -> list[tuple[str, str, str]]:
    """Each setting that applies, its value and its meaning."""
    fields = type(Ensemble.stored(draws.record).settings).model_fields
    return [
        (key, str(value), fields[key].description or "" if key in fields else "")
        for key, value in flat_settings(draws.record).items()
        if value not in (None, "[]", "{}")
    ]
