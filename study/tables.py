"""Turns an `[ensembles.NAME]` or `[searches.NAME]` table into the ensembles that it stands for."""

import itertools
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from manymaps.errors import suggestion
from manymaps.geography.settings import AS_LIST, Name, Settings
from manymaps.sampler.methods import METHODS
from manymaps.sampler.settings import (
    COMMON_KEYS,
    ENSEMBLE_ONLY,
    GOAL_KEYS,
    LEAST_ESS,
    SEARCH_ONLY,
    STRATEGY_KEYS,
    EnsembleSettings,
)
from manymaps.scoring.weights import NAMED_WEIGHTS
from manymaps.study.ensembles import Ensemble
from manymaps.study.faults import Place, checked, unknown_key, wrong_table

SPELLINGS = {key.replace("ize", "ise"): key for key in GOAL_KEYS}
SOME = Field(min_length=1)


class Weights(Settings):
    """One value of `weights`: a built-in λ, or a user's own."""

    name: Name = Field(description="What to call the λ.")
    sql: str | None = Field(default=None, description="An SQL expression over the `edges` view.")

    @model_validator(mode="after")
    def _is_defined_once(self) -> Self:
        if self.sql is None and self.name not in NAMED_WEIGHTS:
            raise ValueError(
                f'no λ is called "{self.name}". {suggestion(self.name, NAMED_WEIGHTS)}'
            )
        if self.sql is not None and self.name in NAMED_WEIGHTS:
            raise ValueError(f'"{self.name}" is a built-in λ. Give yours another name.')
        return self


WeightsOrName = Annotated[
    Weights, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
]


class _Lists(Settings):
    """The keys that may list several values, each of which makes an ensemble of its own."""

    model_config = ConfigDict(extra="ignore")

    state: Annotated[list[Any], AS_LIST, SOME]
    districts: Annotated[list[Any], AS_LIST, SOME] = [None]
    weights: Annotated[list[WeightsOrName], AS_LIST, SOME] = [Weights(name="standard")]


def keys_of(method: str, is_search: bool) -> list[str]:
    """The keys that a study may give for a method, in an ensemble or in a search."""
    model = METHODS[method].Settings
    keys = [
        *COMMON_KEYS,
        "max_steps",
        "effective_samples",
        "stream",
        "scores",
        *model.TAKES,
        *model.own_keys(),
    ]
    if is_search:
        return [key for key in keys if key not in ENSEMBLE_ONLY] + list(SEARCH_ONLY)
    return keys


def expand(place: Place, given: dict[str, Any]) -> list[Ensemble]:
    """An ensemble for each combination of listed values, named after the table and those values."""
    (kind, table), given = place.keys, {SPELLINGS.get(key, key): given[key] for key in given}
    method = given.get("method", "recom")
    keys = _checked_keys(place, given, method, kind == "searches")
    lists, ensembles = checked(_Lists, given, place), []
    for state, districts, weights in itertools.product(lists.state, lists.districts, lists.weights):
        varied = {"state": state, "districts": districts}
        if "weights" in keys:
            varied |= {"weights": weights.name, "weights_sql": weights.sql}
        values = given | {key: value for key, value in varied.items() if value is not None}
        settings = checked(METHODS[method].Settings, values, place)
        if kind == "searches":
            keys = _search_keys(place, settings, keys)
        # Marking the defaults as set is what has them recorded.
        recorded = {key: getattr(settings, key) for key in keys}
        if kind == "ensembles" and not settings.has_steps:
            del recorded["steps"]
            recorded["effective_samples"] = settings.effective_samples or LEAST_ESS
        settings = settings.model_copy(update=recorded)
        listed = [str(value) for key, value in varied.items() if isinstance(given.get(key), list)]
        ensembles.append(Ensemble("-".join([table, *listed]), table, settings))
    return ensembles


def _checked_keys(place: Place, given: dict[str, Any], method: Any, is_search: bool) -> list[str]:
    """The keys that the table's method takes, once it is known that the table has no others."""
    methods = [name for name, each in METHODS.items() if each.can_search or not is_search]
    if method not in methods:
        fault = (
            f'method "{method}" cannot search'
            if method in list(METHODS)
            else f'there is no method "{method}"'
        )
        raise wrong_table(place, f"{fault}. {suggestion(str(method), methods)}")
    keys = keys_of(method, is_search)
    known = list(dict.fromkeys(key for name in methods for key in keys_of(name, is_search)))
    if unknown := [key for key in given if key not in known]:
        raise unknown_key(place, unknown, known)
    if foreign := sorted(set(given) - set(keys)):
        raise wrong_table(place, f'method "{method}" does not take {", ".join(foreign)}')
    if missing := [key for key in METHODS[method].Settings.NEEDS if given.get(key) is None]:
        raise wrong_table(place, f'method "{method}" needs the key "{missing[0]}"')
    return keys


def _search_keys(place: Place, settings: EnsembleSettings, keys: list[str]) -> list[str]:
    """The keys without those of other strategies, once the goal and the strategy are checked."""
    if (settings.maximize is None) == (settings.minimize is None):
        raise wrong_table(place, "a search needs either maximize or minimize")
    unused = [key for strategy, key in STRATEGY_KEYS.items() if strategy != settings.strategy]
    if wrong := [key for key in unused if key in settings.model_fields_set]:
        raise wrong_table(place, f'strategy "{settings.strategy}" does not take {wrong[0]}')
    return [key for key in keys if key not in unused]
