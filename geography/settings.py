"""A `[states.NAME]` table of a study."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

Name = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
# Lets a key take one value or a list of them.
AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
UnitId = Annotated[Name, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Bridge = Annotated[list[UnitId], Field(min_length=2, max_length=2)]


class Settings(BaseModel):
    """Checked once, at the edge. The code inside trusts them."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class PlanFile(Settings):
    file: str
    id: Name | None = None
    column: Name | None = None


class TableFile(Settings):
    file: str
    id: Name
    prefix: str = ""
    decimal: Literal[".", ","] | None = None
    other_rows: Literal["refuse", "ignore"] = "refuse"


class StateSettings(Settings):
    file: str
    layer: str | None = None
    id: Name | None = None
    population: Name | None = None  # nested ensembles need none
    county: Name | None = None
    regions: Annotated[list[Name], AS_LIST] = []  # a study adds those of its surcharges
    crs: str | None = None
    tallies: Annotated[list[Name], AS_LIST] = []
    elections: dict[Name, Annotated[dict[Name, Name], Field(min_length=2, max_length=2)]] = {}
    plans: dict[Name, Name | PlanFile] = {}
    tables: Annotated[list[TableFile], AS_LIST] = []
    bridges: list[Bridge] | None = None  # None: each island to its nearest unit

    def summed_columns(self) -> list[str]:
        """Tallies, then votes, each once."""
        votes = [column for parties in self.elections.values() for column in parties.values()]
        return list(dict.fromkeys([*self.tallies, *votes]))

    def files(self) -> list[str]:
        plans = [plan.file for plan in self.plans.values() if isinstance(plan, PlanFile)]
        return list(dict.fromkeys([self.file, *(table.file for table in self.tables), *plans]))
