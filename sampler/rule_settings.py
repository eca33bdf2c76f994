"""The `rules` of an ensemble or a search, and a search's goal, as a study writes them."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from manymaps.geography.settings import AS_LIST, Name, Settings

Count = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Label = Annotated[Name, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


def _as_groups(value: Any) -> Any:
    is_one_group = isinstance(value, list) and value and not isinstance(value[0], list)
    return [value] if is_one_group else value


Groups = Annotated[list[Annotated[list[Label], Field(min_length=2)]], BeforeValidator(_as_groups)]


class DistrictsOver(Settings):
    """A rule that some districts have more than a given share of one tally in another."""

    tally: Name = Field(description="The numerator: one of the state's tallies, or `population`.")
    of: Name = Field(description="The denominator: one of the state's tallies, or `population`.")
    over: Share = Field(default=0.5, description="The share that a district must pass.")
    at_least: int = Field(ge=1, description="How many districts must pass it.")


class RuleSettings(Settings):
    """What every plan must satisfy, besides contiguity and the population tolerance."""

    require: Annotated[list[str], AS_LIST] = Field(
        default=[],
        description="Plan expressions that must all be true, such as `split_city <= 12`. One that"
        " is NULL for a plan counts as false.",
    )
    max_split_counties: Count | None = Field(
        default=None, description="The most counties that may lie in more than one district."
    )
    max_cut_edges: Count | None = Field(
        default=None, description="The most cut edges that a plan may have."
    )
    min_polsby_popper: Share | None = Field(
        default=None, description="The least mean Polsby-Popper score, over the districts."
    )
    min_district_polsby_popper: Share | None = Field(
        default=None, description="The least Polsby-Popper score of any district."
    )
    districts_over: Annotated[list[DistrictsOver], AS_LIST] = Field(
        default=[],
        description="Each entry asks for some districts over a share, such as bvap of vap.",
    )
    apart: Groups = Field(
        default=[],
        description="Lists of unit ids. The units of each list must be in different districts.",
    )
    frozen: Annotated[list[Label], AS_LIST] = Field(
        default=[], description="Districts that stay as the first named `start` plan has them."
    )


class Goal(Settings):
    """What a search maximizes or minimizes. A study may give just the text of its `score`."""

    score: str = Field(
        description='A plan expression; or "seats" or "districts_over", with the keys below.'
    )
    election: Name | None = Field(default=None, description="The election whose seats count.")
    party: Name | None = Field(default=None, description="The party whose seats count.")
    tally: Name | None = Field(default=None, description="The numerator of the districts' share.")
    of: Name | None = Field(default=None, description="The denominator of the districts' share.")
    over: Share = Field(default=0.5, description="The share that a district must pass to count.")

    @model_validator(mode="after")
    def _has_its_own_keys(self) -> Self:
        needed = {"seats": {"election", "party"}, "districts_over": {"tally", "of"}}
        given = {key for key in ("election", "party", "tally", "of") if getattr(self, key)}
        if given != (own := needed.get(self.score, set())):
            raise ValueError(f"{self.score} takes {' and '.join(sorted(own)) or 'no other keys'}")
        return self


GoalOrName = Annotated[
    Goal, BeforeValidator(lambda value: {"score": value} if isinstance(value, str) else value)
]
