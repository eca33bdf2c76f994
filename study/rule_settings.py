"""The `rules` of an ensemble or search, and a search's goal."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from manymaps.geography.settings import AS_LIST, Name, Settings

Count = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Label = Annotated[Name, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


def _groups(value: Any) -> Any:
    is_one_group = isinstance(value, list) and value and not isinstance(value[0], list)
    return [value] if is_one_group else value


class DistrictsOver(Settings):
    tally: Name
    of: Name
    over: Share = 0.5
    at_least: Annotated[int, Field(ge=1)]


class RuleSettings(Settings):
    max_split_counties: Count | None = None
    max_cut_edges: Count | None = None
    min_polsby_popper: Share | None = None
    min_district_polsby_popper: Share | None = None
    districts_over: Annotated[list[DistrictsOver], AS_LIST] = []
    apart: Annotated[
        list[Annotated[list[Label], Field(min_length=2)]], BeforeValidator(_groups)
    ] = []
    frozen: Annotated[list[Label], AS_LIST] = []


class Goal(Settings):
    score: Literal["seats", "districts_over", "cut_edges", "polsby_popper"]
    election: Name | None = None
    party: Name | None = None
    tally: Name | None = None
    of: Name | None = None
    over: Share = 0.5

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
