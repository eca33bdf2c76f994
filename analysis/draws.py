"""Defines `Draws`, which reads an ensemble's scores from its shards, chain by chain."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, reduce
from itertools import islice
from operator import or_
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import duckdb
import joblib
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manymaps.analysis.reader import ResultsReader
from manymaps.errors import InputError, suggestion
from manymaps.sampler.target.around import plan_around
from manymaps.scoring.engine import connect
from manymaps.scoring.views import Views
from manymaps.store.scan import BLOCK_ROWS, KEYS, Array, shard_plans
from manymaps.store.shards import read_base

if TYPE_CHECKING:
    from manymaps.sampler.method import Method

T = TypeVar("T")
RANKED_SHARE = "ranked_share"
SUBSAMPLE = 100_000  # plans, for whatever needs every district of each
MOST_VALUES = 20_000_000  # fetched at once
QUANTILES = {
    "low": 0.025,
    "lower_quartile": 0.25,
    "median": 0.5,
    "upper_quartile": 0.75,
    "high": 0.975,
}


class Score(NamedTuple):
    """The name of a score: a column of `plans` or `outcomes`, or one rank of a share.

    A share is an election's vote share, a district score or a district expression. Rank 1 is the
    district of a plan in which it is lowest.
    """

    score: str
    election: str | None = None
    rank: int | None = None

    @property
    def share(self) -> str:
        """The election or the district expression that a ranked score ranks by."""
        return self.election or self.score

    def __str__(self) -> str:
        if self.rank is not None:
            return f"the {self.share} share at rank {self.rank}"
        return self.score if self.election is None else f"{self.score} ({self.election})"


class Series(NamedTuple):
    """The values of one score at every `every`-th stored step of each chain. NULL is NaN."""

    score: Score
    every: int
    chains: list[Array]

    def defined(self) -> Array:
        """Return the values of all chains together, without the NaNs."""
        values = np.concatenate(self.chains)
        return values[~np.isnan(values)]

    def matrix(self) -> Array:
        """Return the values as [chain, step], with every chain cut to the shortest."""
        steps = min(map(len, self.chains))
        return np.array([chain[:steps] for chain in self.chains])


class Draws:
    """A reader of one ensemble's scores, for the plans that were stored when it was made.

    Chains with no plan yet are left out.

    Attributes:
        chains: The numbers of the chains that have plans.
        steps: How many plans each of those chains has.
        plans: How many plans they have in all.
        independent: Whether the plans were imported as independent draws.
        around: The name of a plan, if the plans are branches around it and not a sample.
    """

    def __init__(self, results: ResultsReader, ensemble: str) -> None:
        manifest = results.manifest
        self.results, self.name, self.record = results, ensemble, manifest.ensemble(ensemble)
        self.settings = self.record.settings
        self.state = manifest.states[self.settings.state]
        # Without the others, whose ledgers need not be read.
        self.views = Views(results.out, manifest.model_copy(update={"ensembles": [self.record]}))
        self.ledger = self.views.ledgers[ensemble]
        self.chains = [chain for chain, steps in enumerate(self.ledger.steps()) if steps]
        self.steps = [steps for steps in self.ledger.steps() if steps]
        self.plans = sum(self.steps)
        # Only imported ensembles have this key.
        self.independent = bool(getattr(self.settings, "independent", False))
        self.around = plan_around(self.settings)

    @cached_property
    def method(self) -> "type[Method[Any]] | None":
        """The sampler that drew the plans; None if they were imported, or it is not registered."""
        from manymaps.sampler.methods import METHODS  # numba is slow to import

        return METHODS.get(self.settings.method)

    @staticmethod
    def with_plans(results: ResultsReader, ensemble: str) -> "Draws":
        """Return the draws of an ensemble, and refuse one that has no plans yet."""
        draws = Draws(results, ensemble)
        if not draws.plans:
            raise InputError(f'ensemble "{ensemble}" has no plans yet.', "Run its study.")
        return draws

    @property
    def subsample_every(self) -> int:
        """The spacing of steps at which every district of each plan still fits in memory."""
        most = min(SUBSAMPLE, MOST_VALUES // self.settings.districts)
        return max(1, math.ceil(self.plans / most))

    @cached_property
    def node(self) -> Array:
        """Each unit's position in the shards. Units in one district of a `base` share one."""
        node = read_base(self.results.out, self.record)
        return np.arange(self.state.units) if node is None else node

    def start(self, chain: int) -> str:
        """Return the name of the plan that a chain began from, or "random"."""
        return self.settings.start[chain % len(self.settings.start)]

    @property
    def frozen_start(self) -> str:
        """The name of the start plan whose labels the rule `frozen` uses."""
        return self.settings.named_starts()[0]

    def last_plan(self, chain: int) -> Array:
        """Return a chain's last stored plan, as each unit's district from 0."""
        shard = self.ledger.chains[chain][-1]
        plans = shard_plans(self.results.out / self.record.folder / "assignments", shard.file)
        return plans(np.array([shard.last_step]))[0][self.node] - 1

    def scores(self) -> list[Score]:
        """List the columns of `plans`, and then those of `outcomes` for each election."""

        def names(table: str) -> list[str]:
            columns = self.views.scan(self.record, table).schema.names
            return [name for name in columns if name not in (*KEYS.names, "election")]

        return [Score(name) for name in names("plans")] + [
            Score(name, election)
            for election in self.ledger.elections
            for name in names("outcomes")
        ]

    def ranks(self, shares: Sequence[str] = ()) -> list[Score]:
        """List each rank of each election's share, and of the further `shares`."""
        elections = self.ledger.elections
        return [
            Score(RANKED_SHARE, share, rank) if share in elections else Score(share, None, rank)
            for share in dict.fromkeys([*elections, *shares])
            for rank in range(1, self.settings.districts + 1)
        ]

    def series(self, scores: Sequence[Score], every: int = 1) -> Iterator[Series]:
        """Yield the values of each of the scores that any plan has, in no set order.

        Only a few are in memory at a time. Ranks come from a subsample however small `every` is.
        """
        if not self.plans:
            return
        wanted, size = set(scores), max(1, MOST_VALUES * every // self.plans)
        by_election: dict[str | None, list[Score]] = {}
        for score in self.scores():
            if score in wanted:
                by_election.setdefault(score.election, []).append(score)
        for group in _groups(by_election, size):
            yield from self._defined_series(self._read(group, every), every)
        ranks = [each for each in scores if each.rank]
        every = max(every, self.subsample_every)
        for share in dict.fromkeys(each.share for each in ranks):
            by_rank = self.ranked_shares(share, every).T
            columns = {each: by_rank[(each.rank or 0) - 1] for each in ranks if each.share == share}
            yield from self._defined_series(columns, every)

    def map_series(self, function: Callable[[Series], T], scores: Sequence[Score]) -> Iterator[T]:
        """Apply a function to each series of `series`, on as many cores as memory allows."""
        threads = max(1, min(joblib.cpu_count(), MOST_VALUES // max(self.plans, 1)))
        series = self.series(scores)
        with ThreadPoolExecutor(
            threads
        ) as pool:  # NumPy's sorts and SciPy's transforms free the GIL
            while batch := list(islice(series, threads)):
                yield from pool.map(function, batch)

    def one(self, score: Score, every: int = 1) -> Series:
        """Return the values of one score, and refuse a score that no plan has."""
        for series in self.series([score], every):
            return series
        raise InputError(
            f'no plan of ensemble "{self.name}" has the score {score}.',
            suggestion(str(score), [str(each) for each in self.scores() if each != score]),
        )

    def ranked_shares(self, share: str, every: int) -> Array:
        """Return each plan's district shares in order, as [plan, rank], chain after chain."""
        rows = self.views.scan(self.record, "districts", every)
        return self.rank(rows, share, self._count(every))

    def rank(self, districts: Any, share: str, plans: int = 1) -> Array:
        """Sort the shares of each plan in rows like those of `districts`. NaN comes last."""
        shares = np.empty((plans, self.settings.districts))
        with self.results.reading():
            self._connection.register("scanned", districts)
            rows = self._connection.sql(self.share_sql(share)).to_arrow_reader(BLOCK_ROWS)
            _fill(shares.reshape(1, -1), rows)
        shares.sort()
        return shares

    def split(self, values: Array, every: int) -> list[Array]:
        """Split values for every `every`-th step of the ensemble into an array for each chain."""
        return np.split(values, np.cumsum([steps // every for steps in self.steps])[:-1])

    def party(self, election: str) -> str:
        """Return an election's first party, whose seats and shares its scores count."""
        return next(iter(self.state.settings.elections[election]))

    def share_title(self, share: str) -> str:
        """Return the axis title for a share."""
        return (
            f"Share for {self.party(share)} in {share}" if share in self.ledger.elections else share
        )

    def seats_title(self, election: str) -> str:
        """Return the axis title for the seats won in an election."""
        return f"Seats for {self.party(election)} in {election}, of {self.settings.districts}"

    @cached_property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        return connect(threads=1)  # during a run, the other cores have chains

    def _count(self, every: int) -> int:
        return sum(steps // every for steps in self.steps)

    def share_sql(self, share: str) -> str:
        """Return a query for each district's share, and refuse a share that the ensemble lacks."""
        from manymaps.scoring.expressions.shares import Shares  # numba is slow to import

        columns, elections = self.ledger.columns["districts"], self.state.settings.elections
        return Shares(columns, elections, self.settings.districts).sql(share, "scanned")

    def _read(self, scores: Sequence[Score], every: int) -> dict[Score, Array]:
        """Read some scores of `plans`, or some of `outcomes`."""
        # A step's rows come in the ledger's order of elections.
        wanted = {each.election for each in scores}
        elections = [each for each in (None, *self.ledger.elections) if each in wanted]
        table, where = "plans", None
        if None not in wanted:
            table, where = "outcomes", reduce(or_, (pc.field("election") == e for e in elections))
        names = list(dict.fromkeys(each.score for each in scores))
        columns = np.empty((len(names), self._count(every), len(elections)))
        rows = self.views.scan(self.record, table, every).scanner(names, where).to_reader()
        _fill(columns.reshape(len(names), -1), rows)
        return {
            each: columns[names.index(each.score), :, elections.index(each.election)]
            for each in scores
        }

    def _defined_series(self, columns: dict[Score, Array], every: int) -> Iterator[Series]:
        for score, values in columns.items():
            if not np.isnan(values).all():
                # A copy, so that a caller who keeps one score does not keep all the others.
                yield Series(score, every, self.split(values.copy(), every))


def _fill(columns: Array, rows: pa.RecordBatchReader) -> None:
    """Copy rows into an array of [column, row], a batch at a time. NULL becomes NaN."""
    start = 0
    for batch in rows:
        for column, values in zip(columns, batch.columns, strict=True):
            column[start : start + len(batch)] = values.to_numpy(zero_copy_only=False)
        start += len(batch)
    assert start == columns.shape[1]
    pa.default_memory_pool().release_unused()  # or reading would add to the caller's peak


def _groups(by_election: dict[str | None, list[Score]], size: int) -> Iterator[list[Score]]:
    """Group scores to be read together, at most `size` at a time.

    An election's scores stay together where they fit, since they are derived from the same sums.
    """
    group: list[Score] = []
    for scores in by_election.values():
        for start in range(0, len(scores), size):
            more = scores[start : start + size]
            if group and (group[0].election is None or len(group) + len(more) > size):
                yield group
                group = []
            group += more
    if group:
        yield group


def shares_of(ensembles: Sequence[Draws], shares: Sequence[str]) -> list[list[str]]:
    """List for each ensemble the `shares` that its state has. Refuse one that none has."""
    found: list[list[str]] = [[] for _ in ensembles]
    for share in shares:
        refusals = []
        for draws, own in zip(ensembles, found, strict=True):
            try:
                draws.share_sql(share)
            except InputError as error:
                refusals.append(str(error))
            else:
                own.append(share)
        if refusals and len(refusals) == len(ensembles):
            raise InputError(*dict.fromkeys(refusals))
    return found


def quantiles(values: Array) -> Array:
    """Return the QUANTILES of the values. Each is one of the values, so seats stay whole."""
    if not len(values):
        return np.full(len(QUANTILES), np.nan)
    return np.quantile(values, list(QUANTILES.values()), method="inverted_cdf")


def quantiles_by_rank(shares: Array) -> Array:
    """Return the QUANTILES of ranked shares, given as [plan, rank], as [quantile, rank]."""
    return np.transpose([quantiles(each[~np.isnan(each)]) for each in shares.T])
