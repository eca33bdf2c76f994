"""The settings of an ensemble or a search that are not particular to one method.

Each is declared here once. Its description appears in the manual and in the report. A method's
own model adds its own keys, and says which of these it takes.
"""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    model_serializer,
    model_validator,
)

from manymaps.geography.limits import MAX_DISTRICTS
from manymaps.geography.settings import AS_LIST, Name, Settings
from manymaps.sampler.rule_settings import Goal, GoalOrName, RuleSettings

COMMON_KEYS = (
    "state",
    "method",
    "districts",
    "chains",
    "steps",
    "seed",
)  # every method takes these
CHAIN_KEYS = ("start", "burn_in", "thin", "rules")  # and every Markov chain these
ENSEMBLE_ONLY = ("burn_in", "thin", "max_steps", "effective_samples", "stream", "scores")
GOAL_KEYS = ("maximize", "minimize", "then_maximize", "then_minimize")
SEARCH_ONLY = (*GOAL_KEYS, "strategy", "burst", "accept_worse", "temperature")
# A stored ensemble goes on under other values of these.
MAY_CHANGE = {"steps", "max_steps", "effective_samples", "chains", "scores"}
MOST_STEPS, MOST_THIN = 10**10 - 1, 10**6
BURN_IN_PER_DISTRICT = 100
CHOSEN = ("burn_in", "thin", "steps", "stream")  # by a run, if the study gives no steps
LEAST_ESS = 400  # the effective sample size that every score of a converged ensemble has
# An ensemble that runs until converged stores at most MOST_PLANS plans a chain, which are worth
# at most about MOST_ESS independent ones.
MOST_PLANS, MOST_ESS = 50_000, 10_000
STRATEGY_KEYS = {"short-bursts": "burst", "tilted": "accept_worse", "annealing": "temperature"}


def _fraction(tolerance: float) -> float:
    if not 0 <= tolerance < 1:
        guess = f" For {tolerance:g}%, write {tolerance / 100:g}." if 1 <= tolerance < 100 else ""
        raise ValueError(f"it is a fraction of the ideal population, from 0 to below 1.{guess}")
    return tolerance


Steps = Annotated[int, Field(ge=1, le=MOST_STEPS)]


class EnsembleSettings(Settings):
    """The settings of one ensemble or search. A key that its method does not take has its default."""

    TAKES: ClassVar[tuple[str, ...]] = ()  # the keys below that a method takes, besides COMMON_KEYS
    NEEDS: ClassVar[tuple[str, ...]] = ()  # the keys that a study must give

    state: Name = Field(description="The `[states.NAME]` table whose plans are drawn.")
    method: Name = Field(default="recom", description="The sampler that draws the plans.")
    weights: Name | None = Field(
        default=None,
        description="λ, a number for each edge. Edges of low λ tend to become district borders.",
    )
    districts: int = Field(
        default=0, ge=2, le=MAX_DISTRICTS, description="How many districts each plan has."
    )
    tolerance: Annotated[float, AfterValidator(_fraction)] | None = Field(
        default=None,
        description="The most that a district may differ from the ideal population, as a fraction.",
    )
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = Field(
        default=None,
        description="With the table's name, the state, the districts and λ, it fixes every random"
        " draw. If it is left out, one is drawn and recorded.",
    )
    chains: int = Field(
        default=4, ge=1, le=10_000, description="How many independent runs there are."
    )
    steps: Steps = Field(
        default=50_000,
        description="How many plans each chain stores. If it is left out, an ensemble runs until"
        " it has converged, and a search takes 50,000 steps.",
    )
    max_steps: Steps | None = Field(
        default=None,
        description="Without `steps`, the most steps that a chain may take, stored or not. With"
        " `steps`, the chains are extended until they agree, up to so many stored steps.",
    )
    effective_samples: Annotated[int, Field(ge=LEAST_ESS)] | None = Field(
        default=None,
        description="Without `steps`, the effective sample size that every score must reach. It"
        f" is {LEAST_ESS} if it is left out.",
    )
    start: Annotated[list[Name], AS_LIST] = Field(
        default=["random"],
        min_length=1,
        description='Each chain\'s first plan: "random", a named plan, or a list of those that the'
        " chains take in turn.",
    )
    burn_in: Annotated[int, Field(ge=0, le=MOST_STEPS)] | None = Field(
        default=None,
        description="Steps that each chain runs first and does not store. With `steps`, the default"
        " is 100 for each district. Without, the run chooses it, and a study gives only the least.",
    )
    thin: int = Field(
        default=1,
        ge=1,
        le=MOST_THIN,
        description="Steps that are run for each one stored. Without `steps`, the run chooses it,"
        " and a study gives only the least.",
    )
    stream: Annotated[int, Field(ge=1)] | None = Field(
        default=None,
        description="Gives the stored steps other random numbers, after the same burn-in. A run that"
        " replaces plans which had not converged records it.",
    )
    weights_sql: str | None = Field(default=None, description="The λ, as SQL over the edges.")
    mute: float = Field(
        default=0.0, ge=0, description="A constant that is added to λ, and so softens it."
    )
    nest: Annotated[int, Field(ge=2, le=1000)] | None = Field(
        default=None, description="How many House districts make each Senate district."
    )
    base: Name | None = Field(
        default=None,
        description="The named plan that is the House map. Without one, the state's units are the"
        " House districts.",
    )
    rules: RuleSettings = Field(
        default=RuleSettings(),
        description="What every plan must satisfy, besides contiguity and the tolerance.",
    )
    invalid: Literal["retry", "stay"] = Field(
        default="retry",
        description='A proposal that breaks a rule is drawn again, or with "stay" is a step that'
        " repeats the plan.",
    )
    energy: str | None = Field(
        default=None,
        description="A plan expression J. It multiplies a plan's weight by exp(−J), and rules out"
        " a plan for which it is NULL.",
    )
    scores: Annotated[list[Literal["reock", "convex_hull"]], AS_LIST] = Field(
        default=[],
        description="The two scores that cost time, and so are computed only on request.",
    )
    maximize: GoalOrName | None = Field(
        default=None,
        description="What the search makes as large as it can.",
    )
    minimize: GoalOrName | None = Field(
        default=None,
        description="What the search makes as small as it can.",
    )
    then_maximize: GoalOrName | None = Field(
        default=None,
        description="A second goal, to make as large as possible among the best plans by the first.",
    )
    then_minimize: GoalOrName | None = Field(
        default=None,
        description="A second goal, to make as small as possible among the best plans by the first.",
    )
    strategy: Literal["short-bursts", "tilted", "annealing"] = Field(
        default="short-bursts",
        description="Short bursts go back to the best plan so far after every few steps. A tilted"
        " run takes a worse plan only by chance. Annealing does too, less and less often.",
    )
    burst: int = Field(default=10, ge=1, le=10**6, description="The steps in each short burst.")
    accept_worse: float = Field(
        default=0.1, ge=0, le=1, description="The chance that a tilted run takes a worse plan."
    )
    temperature: Annotated[float, Field(gt=0)] | None = Field(
        default=None,
        description="The first temperature of annealing, in the goal's own units. If it is left"
        " out, it is set from the first steps.",
    )

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.then_maximize and self.then_minimize:
            raise ValueError("a search takes then_maximize or then_minimize, and not both")
        if self.has_steps and self.max_steps and (self.max_steps < self.steps or self.chains < 2):
            raise ValueError("max_steps must be at least steps, and needs two chains or more")
        least = (self.burn_in or 0) + self.thin
        if not self.has_steps and self.max_steps and self.max_steps < least:
            raise ValueError(
                "without steps, max_steps counts burn_in and thin, so it must pass them"
            )
        if self.has_steps and self.effective_samples:
            raise ValueError("effective_samples decides how long the chains run, so remove steps")
        if self.stream and not self.has_steps:
            raise ValueError("without steps the run chooses stream, so give both or neither")
        if (self.effective_samples or 0) > MOST_ESS * self.chains:
            raise ValueError(f"effective_samples can be {MOST_ESS:,} for each chain. Add chains")
        if self.rules.frozen and not self.named_starts():
            raise ValueError("districts can be frozen only as they are in a named `start` plan")
        return self

    @classmethod
    def own_keys(cls) -> list[str]:
        """The keys that a method's model adds to the shared ones."""
        return [key for key in cls.model_fields if key not in EnsembleSettings.model_fields]

    @property
    def has_steps(self) -> bool:
        """Whether `steps` is known. In an ensemble that runs until converged, at first it is not."""
        return "steps" in self.model_fields_set

    @property
    def until_converged(self) -> bool:
        """Whether the run chooses `burn_in`, `thin` and `steps`."""
        return self.effective_samples is not None

    @property
    def goal(self) -> Goal | None:
        """What a search pursues. An ensemble has none."""
        return self.maximize or self.minimize

    @property
    def second_goal(self) -> Goal | None:
        """What breaks a search's ties."""
        return self.then_maximize or self.then_minimize

    def named_starts(self) -> list[str]:
        """The named plans that its chains start from."""
        return [name for name in self.start if name != "random"]

    def named_plans(self) -> list[str]:
        """The named plans that its chains depend on."""
        return [name for name in (self.base, *self.named_starts()) if name]

    def regions(self) -> list[str]:
        """The columns of labels, such as "county", that the method reads."""
        return []

    def recorded(self) -> dict[str, Any]:
        """The settings as plain values for the manifest, with None for a key that does not apply."""
        applies = self.model_fields_set | {"thin", "scores"}
        values = {key: value if key in applies else None for key, value in self}
        if "start" in applies and len(self.start) == 1:
            values["start"] = self.start[0]
        if "rules" in applies:
            values["rules"] = self.rules.model_dump(exclude_defaults=True)
        if self.goal is None:
            return {key: value for key, value in values.items() if key not in SEARCH_ONLY}
        goals = {key: goal for key in GOAL_KEYS if (goal := getattr(self, key))}
        return values | {key: goal.model_dump(exclude_none=True) for key, goal in goals.items()}


class RecordedSettings(EnsembleSettings):
    """Settings as the manifest holds them. It needs no method, so any store can be opened."""

    model_config = ConfigDict(extra="allow")  # a method's own keys

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            key: value
            for key, value in values.items()
            if value is not None or key not in cls.model_fields
        }

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        """A record describes stored plans, whose steps may have passed a lowered `max_steps`."""
        return self

    @model_serializer
    def _as_recorded(self) -> dict[str, Any]:
        return self.recorded()
