"""The keys that declare a target: the distribution that a sampler draws plans from."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from manymaps.geography.settings import AS_LIST, Name
from manymaps.sampler.settings import CHAIN_KEYS, EnsembleSettings

# Two ensembles that agree in these, and whose methods state a target, have one distribution.
TARGET_KEYS = (
    "state",
    "districts",
    "tolerance",
    "weights",
    "weights_sql",
    "mute",
    "gamma",
    "energy",
    "hierarchy",
    "rules",
)


class TargetSettings(EnsembleSettings):
    """The keys of every method that draws from a stated target."""

    NEEDS = ("districts", "tolerance")

    gamma: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="A plan's weight has its number of spanning forests to the power 1 − gamma. At"
        " 0 compact plans are favoured, and at 1 the shape of a district does not count.",
    )
    hierarchy: Annotated[list[Name], AS_LIST] = Field(
        default=[],
        max_length=8,
        description="Columns such as `county`, coarsest first. At each level, a plan splits at most"
        " one region fewer than it has districts.",
    )

    @model_validator(mode="after")
    def _levels_differ(self) -> Self:
        if len(set(self.hierarchy)) < len(self.hierarchy):
            raise ValueError("hierarchy names a column twice")
        return self

    def regions(self) -> list[str]:
        return self.hierarchy


class TargetChainSettings(TargetSettings):
    """The keys of the Markov chains that draw from a stated target."""

    TAKES = (*CHAIN_KEYS, "tolerance", "weights", "mute", "energy", "invalid")

    invalid: Literal["stay"] = Field(
        default="stay", description="A proposal that breaks a rule is a step that repeats the plan."
    )
    tempering: int | None = Field(
        default=None,
        ge=2,
        le=100,
        description="How many rungs a ladder has, from the target without gamma and the energy up to"
        " this one. Each rung is a chain, neighbours swap plans, and the last rung is stored.",
    )

    @model_validator(mode="after")
    def _has_something_to_temper(self) -> Self:
        if self.tempering and not self.gamma and not self.energy:
            raise ValueError("tempering softens gamma and the energy, so it needs one of them")
        return self


def target_of(settings: EnsembleSettings) -> dict[str, Any] | None:
    """What fixes an ensemble's distribution, or None if its method states none.

    Two ensembles of a study have the same target if these are equal.
    """
    if not isinstance(settings, TargetSettings) and settings.method != "reversible":
        return None
    fields = TargetSettings.model_fields
    target = {key: getattr(settings, key, fields[key].default) for key in TARGET_KEYS}
    target["weights"] = settings.weights or "standard"
    return target | {"frozen in": settings.named_starts()[0] if settings.rules.frozen else None}
