"""The models that check a study's `[states.NAME]` table. They describe each key for the manual."""

from itertools import takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from manymaps.errors import suggestion

Name = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
# Lets a key take one value or a list of them.
AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
UnitId = Annotated[Name, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Bridge = Annotated[list[UnitId], Field(min_length=2, max_length=2)]
Election = Annotated[dict[Name, Name], Field(min_length=2, max_length=2)]


class Settings(BaseModel):
    """The base of every table of a study: frozen, strictly typed, and with no unknown keys.

    Settings are checked once, when the study is read, so the rest of the code trusts them.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class PlanFile(Settings):
    """A plan that is read from a file, which gives the district of each unit."""

    file: str = Field(
        description="This is the path of a CSV file, relative to the study file. It has a column"
        " of unit ids and a column of districts, in either order, with or without a"
        " header.",
    )
    id: Name | None = Field(
        default=None,
        description="This names the column of unit ids. It is needed only where two columns could"
        " be the ids.",
    )
    column: Name | None = Field(
        default=None,
        description="This names the column of districts. It is needed only where two columns"
        " could be the districts.",
    )


class TableFile(Settings):
    """A table of more columns for a state's units, which is joined to them by id."""

    file: str = Field(
        description="This is the path of a CSV or Parquet file, relative to the study file. It"
        " needs one row for every unit.",
    )
    id: Name = Field(
        description="This names the table's column of unit ids.",
    )
    prefix: str = Field(
        default="",
        description="This text is put before the names of the table's columns. Use it where two"
        " files have different columns of one name, which is otherwise an error if"
        " that column is used.",
    )
    decimal: Literal[".", ","] | None = Field(
        default=None,
        description="This is the decimal mark of numbers that are stored as text. By default it"
        " is found from the values. It is asked for where a value such as `1.234`, in"
        " a file with semicolons, tabs or pipes, could be thousands or a fraction.",
    )
    other_rows: Literal["refuse", "ignore"] = Field(
        default="refuse",
        description="This says what to do with rows that match no unit. With `refuse` it is an"
        " error if they hold people or votes, unless they are one row of totals. With"
        " `ignore` they are left out.",
    )


def _parties_of(name: str, parts: Any, elections: dict[str, Any]) -> list[str]:
    """The two parties of a mean of elections, in the order that the first of them has."""
    if not (parts and isinstance(parts, list) and all(isinstance(each, str) for each in parts)):
        raise ValueError(f'the mean of election "{name}" must be a list of elections')
    for part in parts:
        if not isinstance(elections.get(part), dict):
            raise ValueError(
                f'election "{name}" averages "{part}", which is not an election above it.'
                f" {suggestion(part, elections)}"
            )
        if set(elections[part]) != set(elections[parts[0]]):
            raise ValueError(
                f'election "{name}" averages "{parts[0]}" and "{part}", whose parties have other names'
            )
    return list(elections[parts[0]])


class StateSettings(Settings):
    """A state: the file of its units, the columns to read from it, and its named plans."""

    file: str = Field(
        description="This is the path of the units, relative to the study file. It may be a"
        " shapefile, a GeoPackage, GeoJSON, TopoJSON, GeoParquet, a GerryChain JSON"
        " graph, neighbour lists in JSON, or a zip or folder that holds one of those.",
    )
    layer: str | None = Field(
        default=None,
        description="This names the layer to read, where `file` holds several. The error that"
        " asks for it lists them.",
    )
    id: Name | None = Field(
        default=None,
        description="This names a column of unique ids, which are read as text. Without it, the"
        " ids are a graph's node ids, the index of a GeoDataFrame in memory, or else"
        " row numbers from 0.",
    )
    population: Name | None = Field(
        default=None,
        description="This names the column that counts each unit's people. A state that is used"
        " only by nested ensembles can leave it out.",
    )
    county: Name | None = Field(
        default=None,
        description="This names the column that gives each unit's county.",
    )
    regions: Annotated[list[Name], AS_LIST] = Field(
        default=[],
        description="These name more columns of labels, such as cities, whose splits are scored."
        " The columns of an"
        " ensemble's `surcharge` are added without being listed here.",
    )
    crs: str | None = Field(
        default=None,
        description="This is the coordinate system of the polygons, such as `EPSG:4326`. It is"
        " needed where the file has none, and it overrides the file's own.",
    )
    tallies: Annotated[list[Name], AS_LIST] = Field(
        default=[],
        description="These name more columns of counts, which are summed by district.",
    )
    elections: dict[Name, Election] = Field(
        default={},
        description="Each election has a name, and gives two parties with their columns of votes."
        " Scores speak of the first party. In place of parties, `{ mean = [...] }` lists earlier"
        " elections to average.",
    )
    composites: dict[Name, list[Name]] = Field(
        default={},
        description="This records the elections that are given as `{ mean = [...] }`, in which each"
        " party has the mean of its votes in the listed elections. A study need not write it.",
    )
    district_scores: dict[Name, str] = Field(
        default={},
        description="Each is a name and a district expression, and becomes a column of `districts`.",
    )
    scores: dict[Name, str] = Field(
        default={},
        description="Each is a name and a plan expression, and becomes a column of `plans`.",
    )
    cores: Name | None = Field(
        default=None,
        description="This names one of `plans` as the reference plan, for the score `core_retention`"
        " and for labelling districts with `--match-cores`.",
    )
    plans: dict[Name, Name | PlanFile] = Field(
        default={},
        description="Each plan has a name, and is either a column of districts or a table whose"
        " key `file` names a plan file.",
    )
    tables: Annotated[list[TableFile], AS_LIST] = Field(
        default=[],
        description="These are files with more columns, which are joined to the units by id.",
    )
    bridges: list[Bridge] | None = Field(
        default=None,
        description="Each bridge is a pair of unit ids, which an edge of no length joins. If the"
        " key is given, only those bridges are added. Without it, each island of a map"
        " of polygons is joined to the nearest unit outside it, in a county that they"
        " share if there is one.",
    )

    @model_validator(mode="before")
    @classmethod
    def _give_composites_columns(cls, given: Any) -> Any:
        """Write each mean of elections as an election with columns of its own."""
        if not isinstance(given, dict) or not isinstance(given.get("elections"), dict):
            return given
        elections: dict[str, Any] = {}
        composites = {}
        for name, election in given["elections"].items():
            if isinstance(election, dict) and list(election) == ["mean"]:
                composites[name] = election["mean"]
                election = {
                    party: f"{name}_{party}"
                    for party in _parties_of(name, election["mean"], elections)
                }
            elections[name] = election
        return given | {"elections": elections, "composites": composites} if composites else given

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        if self.cores is not None and self.cores not in self.plans:
            raise ValueError(
                f"cores names no plan of the state. {suggestion(self.cores, self.plans)}"
            )
        for name, parts in self.composites.items():
            earlier = {
                each: self.elections[each] for each in takewhile(name.__ne__, self.elections)
            }
            if set(_parties_of(name, parts, earlier)) != set(self.elections.get(name, ())):
                raise ValueError(f'write the election "{name}" as {{ mean = [...] }}')
            for column in self.elections[name].values():
                if column.lower() in map(str.lower, self.read_columns()):
                    raise ValueError(
                        f'election "{name}" would make a second column "{column}". Rename it'
                    )
        return self

    def read_columns(self) -> list[str]:
        """List the files' columns that are summed by district: the tallies, then the votes."""
        held = (parties for name, parties in self.elections.items() if name not in self.composites)
        return list(
            dict.fromkeys(
                [*self.tallies, *(column for parties in held for column in parties.values())]
            )
        )

    def files(self) -> list[str]:
        """List the paths of the state's units, tables and plan files, each once."""
        plans = [plan.file for plan in self.plans.values() if isinstance(plan, PlanFile)]
        return list(dict.fromkeys([self.file, *(table.file for table in self.tables), *plans]))
