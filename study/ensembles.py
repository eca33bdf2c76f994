"""The `[ensembles.NAME]` and `[searches.NAME]` tables of a study, and what they stand for."""

import itertools
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, model_validator

from manymaps.errors import suggestion
from manymaps.geography.limits import MAX_DISTRICTS
from manymaps.geography.settings import AS_LIST, Name, Settings
from manymaps.sampler.core.streams import stream_key
from manymaps.scoring.weights import NAMED_WEIGHTS
from manymaps.store.backends.folder import folder_name
from manymaps.study.rule_settings import GoalOrName, RuleSettings

SOME = Field(min_length=1)


def _fraction(tolerance: float) -> float:
    if not 0 <= tolerance < 1:
        guess = f" For {tolerance:g}%, write {tolerance / 100:g}." if 1 <= tolerance < 100 else ""
        raise ValueError(f"it is a fraction of the ideal population, from 0 to below 1.{guess}")
    return tolerance


Tolerance = Annotated[float, AfterValidator(_fraction)]
Steps = Annotated[int, Field(ge=1, lt=10**10)]
Districts = Annotated[int, Field(ge=2, le=MAX_DISTRICTS)]


class Weights(Settings):
    name: Name
    sql: str | None = None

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


# The keys that only some methods take. For the other methods they are refused, and recorded as null.
_RECOM = {"weights", "mute", "surcharge", "pairs", "tree", "cut", "trees_per_pair", "preset"}
_CHAIN = {"start", "burn_in", "thin", "rules"}
METHOD_KEYS = {
    "recom": {"tolerance", "invalid", *_RECOM, *_CHAIN},
    "reversible": {"tolerance", "max_balanced_cuts", *_CHAIN},
    "swap": {"nest", "base", "invalid", *_CHAIN},
    "exact": {"nest", "base"},
}
_SOME_METHODS = set().union(*METHOD_KEYS.values())
PRESETS: dict[str, dict[str, Any]] = {
    "gerrychain-1.0": {"pairs": "district-pair", "cut": "weakest", "trees_per_pair": 100_000},
    "frcw": {"trees_per_pair": 1},
}


class _Table(Settings):
    """What ensembles and searches share."""

    state: Annotated[list[Name], AS_LIST, SOME]
    method: Literal["recom", "reversible", "swap", "exact"] = "recom"
    districts: Annotated[list[Districts], AS_LIST, SOME] | None = None
    tolerance: Tolerance | None = None
    chains: Annotated[int, Field(ge=1, le=10_000)] = 4
    steps: Steps = 50_000
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    start: Annotated[list[Name], AS_LIST, SOME] = ["random"]
    weights: Annotated[list[WeightsOrName], AS_LIST, SOME] = [Weights(name="standard")]
    mute: Annotated[float, Field(ge=0)] = 0.0
    surcharge: dict[Name, Annotated[float, Field(ge=0, le=1e9)]] = {}
    preset: Literal["gerrychain-1.0", "frcw"] | None = None
    pairs: Literal["cut-edge", "district-pair"] = "cut-edge"
    tree: Literal["kruskal", "uniform"] = "kruskal"
    cut: Literal["uniform", "weakest"] = "uniform"
    trees_per_pair: Annotated[int, Field(ge=1, le=100_000)] = 2000
    nest: Annotated[int, Field(ge=2, le=1000)] | None = None
    base: Name | None = None
    rules: RuleSettings = RuleSettings()
    invalid: Literal["retry", "stay"] = "retry"

    @model_validator(mode="after")
    def _suits_its_method(self) -> Self:
        own, given = METHOD_KEYS[self.method], self.model_fields_set
        if self.method == "reversible" and self.invalid == "stay":  # which is what it does
            given = given - {"invalid"}
        if foreign := sorted(given & _SOME_METHODS - own):
            raise ValueError(f'method "{self.method}" does not take {", ".join(foreign)}')
        for key in ("nest",) if "nest" in own else ("districts", "tolerance"):
            if getattr(self, key) is None:
                raise ValueError(f'method "{self.method}" needs the key "{key}"')
        if self.tree == "uniform" and (self.surcharge or self.cut == "weakest"):
            raise ValueError('surcharge and cut = "weakest" need tree = "kruskal"')
        if self.surcharge and any(each.name != "standard" for each in self.weights):
            raise ValueError("surcharge and weights are two ways to bias a tree; use one")
        if self.rules.frozen and set(self.start) == {"random"}:
            raise ValueError("districts can be frozen only as they are in a named `start` plan")
        return self

    def resolved(self) -> dict[str, Any]:
        values = self.model_dump(exclude={"rules", "preset"})
        preset = PRESETS.get(self.preset or "", {})
        values |= {key: value for key, value in preset.items() if key not in self.model_fields_set}
        values |= {"cut": "uniform"} if self.tree == "uniform" else {}
        values["rules"] = self.rules.model_dump(exclude_defaults=True)
        return values | dict.fromkeys(
            _SOME_METHODS & set(values) - METHOD_KEYS[self.method] - {"thin"}
        )


class EnsembleTable(_Table):
    burn_in: Annotated[int, Field(ge=0, lt=10**10)] | None = None
    thin: Annotated[int, Field(ge=1, le=10**6)] = 1
    max_steps: Steps | None = None
    max_balanced_cuts: Annotated[int, Field(ge=1, le=10**6)] = 30
    scores: Annotated[list[Literal["reock", "convex_hull"]], AS_LIST] = []

    @model_validator(mode="after")
    def _can_converge(self) -> Self:
        if self.max_steps is not None and (self.max_steps < self.steps or self.chains < 2):
            raise ValueError("max_steps must be at least steps, and needs two chains or more")
        return self


class SearchTable(_Table):
    method: Literal["recom", "swap"] = "recom"
    maximize: GoalOrName | None = Field(None, validation_alias=AliasChoices("maximize", "maximise"))
    minimize: GoalOrName | None = Field(None, validation_alias=AliasChoices("minimize", "minimise"))
    strategy: Literal["short-bursts", "tilted"] = "short-bursts"
    burst: Annotated[int, Field(ge=1, le=10**6)] = 10
    accept_worse: Annotated[float, Field(ge=0, le=1)] = 0.1

    @model_validator(mode="after")
    def _has_one_goal(self) -> Self:
        if (self.maximize is None) == (self.minimize is None):
            raise ValueError("a search needs either maximize or minimize")
        if self._unused() in self.model_fields_set:
            raise ValueError(f'strategy "{self.strategy}" does not take {self._unused()}')
        return self

    def _unused(self) -> str:
        return "burst" if self.strategy == "tilted" else "accept_worse"

    def resolved(self) -> dict[str, Any]:
        goals = {"maximize": self.maximize, "minimize": self.minimize}
        goal = {key: each and each.model_dump(exclude_none=True) for key, each in goals.items()}
        return super().resolved() | goal | {self._unused(): None}


class EnsembleSettings(Settings):
    """One ensemble's, as they are recorded. None is a key that its method does not take."""

    state: str
    method: str
    weights: str | None = None
    districts: int  # 0 until a House map has given it
    tolerance: float | None = None
    seed: int | None = None  # None until drawn
    chains: int
    steps: int
    max_steps: int | None = None
    start: Annotated[list[str], AS_LIST] | None = None
    burn_in: int | None = None
    thin: int = 1
    weights_sql: str | None = None
    mute: float | None = None
    surcharge: dict[str, float] | None = None
    pairs: str | None = None
    tree: str | None = None
    cut: str | None = None
    trees_per_pair: int | None = None
    max_balanced_cuts: int | None = None
    nest: int | None = None
    base: str | None = None
    rules: dict[str, Any] | None = None
    invalid: str | None = None
    scores: list[str] = []
    source: dict[str, str] | None = None  # of an imported ensemble: its file's SHA-256
    independent: bool | None = None  # of an imported ensemble: its plans are independent draws

    def recorded(self) -> dict[str, Any]:
        start = self.start[0] if self.start and len(self.start) == 1 else self.start
        return self.model_dump() | {"start": start}

    def named_starts(self) -> list[str]:
        return [name for name in self.start or () if name != "random"]

    def named_plans(self) -> list[str]:
        """Those that its chains depend on."""
        return [name for name in (self.base, *self.named_starts()) if name]


class SearchSettings(EnsembleSettings):
    strategy: str
    burst: int | None
    accept_worse: float | None
    maximize: dict[str, Any] | None
    minimize: dict[str, Any] | None


@dataclass(frozen=True)
class Ensemble:
    """An ensemble of a study, or a search."""

    name: str
    table: str
    settings: EnsembleSettings

    @property
    def kind(self) -> str:
        return "search" if isinstance(self.settings, SearchSettings) else "ensemble"

    def __str__(self) -> str:
        return f'{self.kind} "{self.name}"'

    @property
    def identity(self) -> tuple[str, str, int, str | None]:
        """Unlike the name, it stays the same when a value becomes a list."""
        return self.table, self.settings.state, self.settings.districts, self.settings.weights

    @property
    def folder(self) -> str:
        readable = "_".join(str(part) for part in self.identity if part)
        parent = "searches" if self.kind == "search" else "ensembles"
        return f"{parent}/{folder_name(readable, self.identity)}"

    def key(self, chain: int) -> int:
        """Of a chain's random streams."""
        return int(stream_key(self.settings.seed, self.kind, *self.identity, chain))

    def with_settings(self, **changes: Any) -> "Ensemble":
        return replace(self, settings=self.settings.model_copy(update=changes))


def expand(name: str, table: EnsembleTable | SearchTable, listed: set[str]) -> list[Ensemble]:
    """One for each combination, named after the values of the keys that were `listed`."""
    model = SearchSettings if isinstance(table, SearchTable) else EnsembleSettings
    ensembles, common = [], table.resolved()
    for state, districts, weights in itertools.product(
        table.state, table.districts or [0], table.weights
    ):
        varied = {
            "state": state,
            "districts": districts,
            "weights": common["weights"] and weights.name,
        }
        settings = model.model_validate(common | varied | {"weights_sql": weights.sql})
        parts = [name, *(str(value) for key, value in varied.items() if key in listed)]
        ensembles.append(Ensemble("-".join(parts), name, settings))
    return ensembles
