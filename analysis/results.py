"""`Results`: the way in to everything that OUT holds."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import pandas as pd

from manymaps.errors import InputError, StoreError, suggestion
from manymaps.scoring.engine import connect
from manymaps.scoring.views import Views
from manymaps.store.folder import Folder
from manymaps.store.records import Manifest, read_manifest

if TYPE_CHECKING:
    from manymaps.geography.state import State

Parameters = Sequence[Any] | Mapping[str, Any] | None


class Results:
    """The ensembles in OUT. Each call sees what has been committed by then, even during a run."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.out = Folder.at(out)
        self.views()

    def __repr__(self) -> str:
        return (
            f"<Results in {self.out}: {', '.join(each.name for each in self.manifest.ensembles)}>"
        )

    @property
    def manifest(self) -> Manifest:
        """Settings, input hashes, repairs and library versions."""
        if (manifest := read_manifest(self.out)) is None:
            raise InputError(
                f"{self.out} holds no results.", "Give the folder that `manymaps run` had as --out."
            )
        return manifest

    def views(self) -> Views:
        return Views(self.out, self.manifest)

    def sql(self, query: str, parameters: Parameters = None) -> pd.DataFrame:
        """Run a query over the views. `parameters` fill its `?` or `$name` marks."""
        with self.relation(query, parameters) as rows:
            return rows.df()

    @contextmanager
    def relation(
        self, query: str, parameters: Parameters = None
    ) -> Iterator[duckdb.DuckDBPyRelation]:
        """The query as a DuckDB relation, for results to stream rather than to hold."""
        views = self.views()
        words = set(re.findall(r"\w+", query.lower()))
        try:
            with self._connect(views, words & set(views.makers)) as connection:
                rows = connection.sql(query, params=parameters)
                if rows is None:
                    raise InputError("the SQL is not a query, so it has no rows to give.")
                yield rows
        except (duckdb.Error, OSError) as error:
            # A failed read comes back through DuckDB and Arrow as text.
            if damage := re.search(
                r"[^\n]*\.parquet (is missing\.|cannot be read[^\n]*)", str(error)
            ):
                raise StoreError(damage[0][max(damage[0].find(str(self.out)), 0) :]) from error
            if not isinstance(error, duckdb.ProgrammingError | duckdb.DataError):
                raise
            hint = f"The views are {', '.join(views.makers)}."
            raise InputError(
                str(error), hint * isinstance(error, duckdb.CatalogException)
            ) from error

    def connection(self) -> duckdb.DuckDBPyConnection:
        """A new DuckDB connection with every view, as OUT stands now."""
        return self._connect(self.views(), set())

    def _connect(self, views: Views, wanted: set[str]) -> duckdb.DuckDBPyConnection:
        connection = connect(
            temp_directory=str(Path(tempfile.gettempdir(), f"manymaps-{os.urandom(8).hex()}")),
        )
        for view in wanted or views.makers:
            views.create(connection, view)
        return connection

    def state(self, name: str) -> "State":
        """A state's graph, elections and named plans, as the chains saw them."""
        from manymaps.store.states import read_state

        states = self.manifest.states
        if name not in states:
            raise InputError(f'there is no state "{name}".', suggestion(name, states))
        return read_state(self.out, states[name])
