"""An `[ensembles.NAME]` table of a study, and the ensembles that it stands for."""

import itertools
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from manymaps.errors import suggestion
from manymaps.geography.settings import AS_LIST, Name, Settings
from manymaps.scoring.weights import NAMED_WEIGHTS

MAX_DISTRICTS = 10_000
SOME = Field(min_length=1)


def _fraction(tolerance: float) -> float:
    if not 0 <= tolerance < 1:
        guess = f" For {tolerance:g}%, write {tolerance / 100:g}." if 1 <= tolerance < 100 else ""
        raise ValueError(f"it is a fraction of the ideal population, from 0 to below 1.{guess}")
    return tolerance


Tolerance = Annotated[float, AfterValidator(_fraction)]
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


class _Common(Settings):
    method: Literal["recom"] = "recom"
    tolerance: Tolerance
    chains: Annotated[int, Field(ge=1, le=10_000)] = 4
    steps: Annotated[int, Field(ge=1, lt=10**10)] = 50_000
    start: Annotated[list[Name], AS_LIST, SOME] = ["random"]
    thin: Annotated[int, Field(ge=1, le=10**6)] = 1
    mute: Annotated[float, Field(ge=0)] = 0.0
    pairs: Literal["cut-edge"] = "cut-edge"
    tree: Literal["kruskal"] = "kruskal"
    cut: Literal["uniform"] = "uniform"
    trees_per_pair: Annotated[int, Field(ge=1, le=100_000)] = 2000
    scores: Annotated[list[Literal["reock", "convex_hull"]], AS_LIST] = []


class EnsembleTable(_Common):
    state: Annotated[list[Name], AS_LIST, SOME]
    districts: Annotated[list[Districts], AS_LIST, SOME]
    weights: Annotated[list[WeightsOrName], AS_LIST, SOME] = [Weights(name="standard")]
    burn_in: Annotated[int, Field(ge=0, lt=10**10)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None


class EnsembleSettings(_Common):
    """One ensemble's, with nothing left to default."""

    state: str
    districts: int
    weights: str
    weights_sql: str | None
    burn_in: int
    seed: int | None  # None until drawn

    def recorded(self) -> dict[str, Any]:
        values = self.model_dump()
        first = ("state", "method", "weights", "districts", "tolerance", "seed", "chains", "steps")
        start = self.start[0] if len(self.start) == 1 else self.start
        return dict.fromkeys(first) | values | {"start": start}


@dataclass(frozen=True)
class Ensemble:
    name: str
    table: str
    settings: EnsembleSettings

    @property
    def identity(self) -> tuple[str, str, int, str]:
        """Unlike the name, it stays the same when a value becomes a list."""
        return self.table, self.settings.state, self.settings.districts, self.settings.weights


def expand(name: str, table: EnsembleTable, listed: set[str]) -> list[Ensemble]:
    """One ensemble for each combination, named after the values of the keys that were `listed`."""
    ensembles = []
    for state, districts, weights in itertools.product(table.state, table.districts, table.weights):
        varied = {"state": state, "districts": districts, "weights": weights.name}
        burn_in = 100 * districts if table.burn_in is None else table.burn_in
        settings = table.model_dump() | varied | {"weights_sql": weights.sql, "burn_in": burn_in}
        parts = [name, *(str(value) for key, value in varied.items() if key in listed)]
        ensembles.append(Ensemble("-".join(parts), name, EnsembleSettings.model_validate(settings)))
    return ensembles
