"""`Results`: the way in to everything that OUT holds."""

import logging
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
from manymaps.store.backends.locate import folder_at
from manymaps.store.records import Manifest, read_manifest

if TYPE_CHECKING:
    from manymaps.analysis.diagnostics.convergence import Diagnosis, Screening, Verdict
    from manymaps.analysis.reference_plans import Plans, PlanSource
    from manymaps.geography.state import State

log = logging.getLogger(__name__)
Parameters = Sequence[Any] | Mapping[str, Any] | None


class Results:
    """The ensembles in OUT. Each call sees what has been committed by then, even during a run."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.out = folder_at(out)
        self.screenings: dict[str, tuple[object, Screening]] = {}  # see `convergence.screen`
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
            with self.reading(), self._connect(views, words & set(views.makers)) as connection:
                rows = connection.sql(query, params=parameters)
                if rows is None:
                    raise InputError("the SQL is not a query, so it has no rows to give.")
                yield rows
        except (duckdb.ProgrammingError, duckdb.DataError, duckdb.IOException) as error:
            hint = f"The views are {', '.join(views.makers)}."
            raise InputError(
                str(error), hint * isinstance(error, duckdb.CatalogException)
            ) from error

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns a failed read, which comes through DuckDB and Arrow as text, into a StoreError."""
        try:
            yield
        except (duckdb.Error, OSError) as error:
            if damage := re.search(
                r"[^\n]*\.parquet (is missing\.|cannot be read[^\n]*)", str(error)
            ):
                raise StoreError(damage[0][max(damage[0].find(str(self.out)), 0) :]) from error
            raise

    def connection(self) -> duckdb.DuckDBPyConnection:
        """A new DuckDB connection with every view, as OUT stands now. Use one for each thread."""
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

    def names(self, ensemble: str | None = None, state: str | None = None) -> list[str]:
        """Every ensemble's name, or just the one given, or those of one state."""
        manifest = self.manifest
        records = manifest.ensembles if ensemble is None else [manifest.ensemble(ensemble)]
        names = [record.name for record in records if state in (None, record.settings.state)]
        if state is not None and not names:
            which = "no ensemble" if ensemble is None else f'no ensemble "{ensemble}"'
            states = dict.fromkeys(record.settings.state for record in records)
            raise InputError(f'there is {which} of state "{state}".', suggestion(state, states))
        return names

    def diagnose(self, ensemble: str | None = None, shares: Sequence[str] = ()) -> pd.DataFrame:
        """R-hat, effective sample sizes and more: a row for each ensemble and score.

        Each election's ranked shares are among the scores. `shares` adds those of ratios of
        tallies, such as "black/vap".
        """
        from manymaps.analysis.diagnostics.convergence import table

        return table(self.diagnoses(ensemble, shares))

    def diagnoses(
        self, ensemble: str | None = None, shares: Sequence[str] = ()
    ) -> "list[Diagnosis]":
        """For each ensemble, the rows of `diagnose`, its verdict, and each chain's movement."""
        from manymaps.analysis.diagnostics.convergence import diagnose
        from manymaps.analysis.draws import Draws, shares_of

        every_draws = [Draws(self, name) for name in self.names(ensemble)]
        return list(map(diagnose, every_draws, shares_of(every_draws, shares)))

    def verdict(self, ensemble: str) -> "Verdict":
        """Whether the ensemble has converged, and if not, about how many more steps it needs."""
        from manymaps.analysis.diagnostics.convergence import verdict

        return verdict(self, ensemble)

    def compare(
        self, plan: "PlanSource", ensemble: str | None = None, state: str | None = None
    ) -> pd.DataFrame:
        """Where a named plan or an assignment file stands: a row for each ensemble and score.

        `ensemble` or `state` narrows the ensembles, and says whose a file is if its ids fit several.
        """
        from manymaps.analysis.comparison.by_score import compare, table

        comparisons = compare(self, plan, ensemble, state)
        for note in dict.fromkeys(note for each in comparisons for note in each.notes):
            log.warning("%s", note)
        return table(comparisons)

    def report(
        self,
        plans: "Plans | None" = None,
        ensemble: str | None = None,
        shares: Sequence[str] = (),
        state: str | None = None,
    ) -> str:
        """Write OUT/report.html and return its path. It shows `plans`, or else all named plans."""
        from manymaps.analysis.report.page import REPORT, render

        self.out.write(REPORT, render(self, plans, ensemble, shares, state).encode())
        return f"{self.out}/{REPORT}"
