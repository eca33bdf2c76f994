"""Defines `Results`, which queries, diagnoses, compares and exports a study's ensembles."""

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

from manymaps.analysis.reader import ResultsReader
from manymaps.errors import InputError
from manymaps.scoring.engine import connect
from manymaps.scoring.views import Views

if TYPE_CHECKING:
    from arviz import InferenceData
    from geopandas import GeoDataFrame

    from manymaps.analysis.diagnostics.agreement import Agreement
    from manymaps.analysis.diagnostics.convergence import Diagnosis, Verdict
    from manymaps.analysis.reference_plans import Plans, PlanSource

# The methods import their analyses when called, so that a query loads no slow library.

log = logging.getLogger(__name__)
Parameters = Sequence[Any] | Mapping[str, Any] | None


class Results(ResultsReader):
    """The stored ensembles of a study, as `manymaps.run` and `manymaps.open` return them.

    Each call sees the plans that have been committed by then, so it works during a run too.

    Args:
        out: The study's output folder, OUT: a local path or an `s3://` address.
    """

    def sql(self, query: str, parameters: Parameters = None) -> pd.DataFrame:
        """Run a SQL query over the views, such as `plans`, `districts` and `outcomes`.

        Args:
            query: One SQL query, in DuckDB's dialect.
            parameters: Values for the query's `?` marks as a list, or for its `$name` marks as a
                dictionary.

        Returns:
            The query's rows.
        """
        with self.relation(query, parameters) as rows:
            return rows.df()

    @contextmanager
    def relation(
        self, query: str, parameters: Parameters = None
    ) -> Iterator[duckdb.DuckDBPyRelation]:
        """Open a SQL query as a DuckDB relation, to stream rows that would not fit in memory.

        Use it in a `with` block. The relation is closed when the block ends.

        Args:
            query: One SQL query, in DuckDB's dialect.
            parameters: Values for the query's `?` marks as a list, or for its `$name` marks as a
                dictionary.
        """
        views = self.views()
        words = set(re.findall(r"\w+", query.lower()))
        try:
            with self.reading(), self._connect(views, words & set(views.makers)) as connection:
                rows = connection.sql(query, params=parameters)
                if rows is None:
                    raise InputError("the SQL is not a query, so it has no rows to give.")
                yield rows
        except (duckdb.ProgrammingError, duckdb.DataError, duckdb.IOException) as error:
            lines = [str(error)]
            if isinstance(error, duckdb.CatalogException):
                lines.append(f"The views are {', '.join(views.makers)}.")
            raise InputError(*lines) from error

    def connection(self) -> duckdb.DuckDBPyConnection:
        """Return a new DuckDB connection that has every view, over the plans stored so far.

        Use one connection for each thread.
        """
        return self._connect(self.views(), set())

    def _connect(self, views: Views, wanted: set[str]) -> duckdb.DuckDBPyConnection:
        connection = connect(
            temp_directory=str(Path(tempfile.gettempdir(), f"manymaps-{os.urandom(8).hex()}")),
        )
        for view in wanted or views.makers:
            views.create(connection, view)
        return connection

    def diagnose(self, ensemble: str | None = None, shares: Sequence[str] = ()) -> pd.DataFrame:
        """Measure how well the chains agree on each score.

        Args:
            ensemble: The name of one ensemble. By default, all of them.
            shares: District scores, or district expressions such as `"(black + hisp) / vap"`, by
                which to rank the districts, besides each election's share of the vote.

        Returns:
            A row for each ensemble and score, and for each rank of each share. It has the score's
                R-hat (`rhat`), effective sample sizes (`ess_bulk`, `ess_tail`), Monte Carlo
                standard error (`mcse`), mean, quantiles and autocorrelations, and whether it has
                `converged`.
        """
        from manymaps.analysis.diagnostics.convergence import table

        return table(self.diagnoses(ensemble, shares))

    def diagnoses(
        self, ensemble: str | None = None, shares: Sequence[str] = ()
    ) -> "list[Diagnosis]":
        """Diagnose each ensemble, with its verdict and with what each chain never moved.

        Args:
            ensemble: The name of one ensemble. By default, all of them.
            shares: District scores, or district expressions such as `"(black + hisp) / vap"`, by
                which to rank the districts, besides each election's share of the vote.

        Returns:
            A `Diagnosis` for each ensemble. Its `rows` are those of `diagnose`, its `verdict` is
                that of `verdict`, and its `warnings()` name the units that a chain never moved.
        """
        from manymaps.analysis.diagnostics.convergence import diagnose
        from manymaps.analysis.draws import Draws, shares_of

        every_draws = [Draws(self, name) for name in self.names(ensemble)]
        return list(map(diagnose, every_draws, shares_of(every_draws, shares)))

    def agreements(
        self, ensemble: str | None = None, shares: Sequence[str] = ()
    ) -> "list[Agreement]":
        """Say whether ensembles that have one target agree on the mean of every score.

        Args:
            ensemble: Keeps only the pairs that include this ensemble.
            shares: District scores or district expressions, by which to rank the districts,
                besides each election's share of the vote.

        Returns:
            An `Agreement` for each such pair, which prints as a sentence. It has their names, as
                `first` and `second`, and `agree`, which is None unless both have converged. Its
                `scores` has a row for each score, with `first_mean`, `second_mean`, the `error` of
                their difference, and that difference in errors, `z`.
        """
        from manymaps.analysis.diagnostics.agreement import agreements

        return agreements(self, self.names(ensemble), shares)

    def verdict(self, ensemble: str) -> "Verdict":
        """Say whether an ensemble has converged, at a small part of the cost of `diagnose`.

        Args:
            ensemble: The name of an ensemble.

        Returns:
            A `Verdict`, which prints as a sentence. It has `converged`, the `reason`, and
                `more_steps`: about how many more each chain needs, or None if more would not help.
                `converged` is None for an ensemble around a plan.
        """
        from manymaps.analysis.diagnostics.convergence import verdict

        return verdict(self, ensemble)

    def compare(
        self,
        plan: "PlanSource",
        ensemble: str | None = None,
        state: str | None = None,
        shares: Sequence[str] = (),
    ) -> pd.DataFrame:
        """Find where a plan stands among the sampled plans, score by score.

        Any rule of an ensemble that the plan breaks is logged as a warning.

        Args:
            plan: A plan's name in the study, the path of an assignment file, a Series or a
                dictionary of districts by unit id, or a GerryChain `Partition`.
            ensemble: The name of one ensemble. By default, all those of the plan's state.
            state: Keeps only this state's ensembles. It is needed if the ids in an assignment file
                fit several states.
            shares: For an ensemble around a plan, district scores or district expressions, by
                which to rank the districts, besides each election's share of the vote.

        Returns:
            A row for each ensemble and score. It has the plan's `value`, the shares of sampled
                plans that are `below`, `equal` and `above`, their Monte Carlo errors, the
                ensemble's `median` and central 95% range (`low`, `high`), and the `finding` as a
                sentence. An ensemble that is `around` this very plan also fills `p_value`, which is
                exact and two-sided, and the one-sided `p_low` and `p_high`. It has further rows
                for each `rank` of each share.
        """
        from manymaps.analysis.comparison.by_score import compare, table

        comparisons = compare(self, plan, ensemble, state, shares)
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
        """Write OUT/report.html, one file with the findings, figures, convergence and methods.

        Args:
            plans: The plans to compare, each in any form that `compare` takes.
                By default, every named plan.
            ensemble: The name of one ensemble. By default, all of them.
            shares: District scores, or district expressions such as `"(black + hisp) / vap"`, by
                which to rank the districts, besides each election's share of the vote.
            state: Keeps only this state's ensembles. It is needed if the ids in an assignment file
                fit several states.

        Returns:
            The report's path.
        """
        from manymaps.analysis.report.page import REPORT, render

        self.out.write(REPORT, render(self, plans, ensemble, shares, state).encode())
        return f"{self.out}/{REPORT}"

    def to_arviz(
        self, ensemble: str, shares: Sequence[str] = (), every: int = 1
    ) -> "InferenceData":
        """Return an ensemble's scores as ArviZ `InferenceData`.

        This needs ArviZ, which `pip install "arviz<1"` installs. Chains of unequal length are cut
        to the shortest, as they are for R-hat in `diagnose`.

        Args:
            ensemble: The name of an ensemble.
            shares: Elections, district scores or district expressions, by which to rank each
                plan's districts. They give the variable `ranked_share`, with the further dimensions
                `share` and `rank`. Rank 1 is the lowest share.
            every: Keeps only the steps that are multiples of this, to save memory.

        Returns:
            Data whose `posterior` group has a variable for each score, by `chain` and `draw`. A
                draw's coordinate is its step. Partisan scores also have the dimension `election`. A
                value is NaN where a plan lacks the score, and a score that no plan has is left out.
        """
        from manymaps.analysis.draws import Draws
        from manymaps.analysis.inference_data import inference_data

        return inference_data(Draws.with_plans(self, ensemble), shares, every)

    def geodataframe(
        self,
        ensemble: str | None = None,
        chain: int | None = None,
        step: int | None = None,
        *,
        plan: str | None = None,
        state: str | None = None,
        dissolve: bool = False,
        match_cores: bool = False,
    ) -> "GeoDataFrame":
        """Return one plan as a GeoDataFrame of its units, or of its districts.

        Choose a sampled plan as in `geodataframe("congress", 0, 500)`, or a named plan as in
        `geodataframe(plan="enacted")`. The state must have been given as polygons.

        Args:
            ensemble: The ensemble of a sampled plan. It may be left out if there is only one.
            chain: The chain of a sampled plan, counted from 0. By default, the first.
            step: The step of a sampled plan, counted from 1.
            plan: The name of a plan in the study.
            state: The state of a named plan. It may be left out if there is only one.
            dissolve: Whether to join each district's units into one row, and sum their counts.
            match_cores: Whether to give each district the label of the one that it is matched with in
                the reference plan, which the state's `cores` names.

        Returns:
            A row for each unit, in the order of the input, with its id (`unit`), `district`,
                `population`, tallies and repaired polygon; or a row for each district. The
                coordinates are in the state's equal-area projection, in metres. Without
                `match_cores`, districts keep a named plan's labels. A sampled plan's are numbered
                from 1, or labelled as in its start plan if the ensemble has frozen districts.
        """
        from manymaps.analysis.stored_plans import choose_plan, district_frame, unit_frame

        graph, chosen = choose_plan(self, ensemble, chain, step, plan, state, match_cores)
        return district_frame(graph, chosen) if dissolve else unit_frame(graph, chosen)
