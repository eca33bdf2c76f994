"""The models that check a study's `[states.NAME]` table. They describe each key for the manual."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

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
        description="These name more columns of labels, such as cities. The columns of an"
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
        " Scores speak of the first party.",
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

    def summed_columns(self) -> list[str]:
        """List the columns that are summed by district: the tallies, then the votes, each once."""
        votes = [column for parties in self.elections.values() for column in parties.values()]
        return list(dict.fromkeys([*self.tallies, *votes]))

    def files(self) -> list[str]:
        """List the paths of the state's units, tables and plan files, each once."""
        plans = [plan.file for plan in self.plans.values() if isinstance(plan, PlanFile)]
        return list(dict.fromkeys([self.file, *(table.file for table in self.tables), *plans]))
