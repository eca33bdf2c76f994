"""The settings of an ensemble that gives a named plan exact p-values, by the key `around`."""

from typing import Any, Self

from pydantic import Field, model_validator

from manymaps.geography.settings import Name
from manymaps.sampler.settings import EnsembleSettings

DEFAULTS = {"chains": 1, "steps": 10_000, "thin": 100, "burn_in": 0}


class AroundSettings(EnsembleSettings):
    """The keys of a method that can draw around a plan. Its step must be reversible on plans."""

    around: Name | None = Field(
        default=None,
        description="A named plan to test. The ensemble is then not a sample of the target, but"
        " branches that give the plan exact p-values. Each is `thin` steps from a hub, which is"
        " `thin` steps from the plan. The defaults become chains = 1, steps = 10000 and thin = 100.",
    )

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(plan := values.get("around"), str):
            return DEFAULTS | {"start": [plan]} | values
        return values

    @model_validator(mode="after")
    def _keeps_p_values_exact(self) -> Self:
        if self.around is None:
            return self
        if self.around == "random":
            raise ValueError("around takes the name of one of the state's plans")
        reasons = {
            "start": self.start != [self.around] and "the walk to the hub must begin at that plan",
            "burn_in": self.burn_in and "the plan must be as far from the hub as each branch is",
            "max_steps": self.max_steps and "the number of branches must be fixed beforehand",
            "tempering": getattr(self, "tempering", None) and "a ladder's steps are not reversible",
        }
        if key := next((key for key, reason in reasons.items() if reason), None):
            raise ValueError(f"around cannot go with {key}, since {reasons[key]}. Remove {key}")
        return self


def plan_around(settings: EnsembleSettings) -> str | None:
    """The name of the plan that an ensemble is around, if it is around one."""
    return getattr(settings, "around", None)
