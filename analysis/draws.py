"""An ensemble's scores in chain order, gathered from its shards by DuckDB."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import permutations
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from manymaps.errors import InputError, suggestion
from manymaps.scoring.engine import connect, identifier
from manymaps.scoring.views import Views
from manymaps.store.scan import KEYS, Array, shard_plans
from manymaps.store.shards import read_base

if TYPE_CHECKING:
    from manymaps.analysis.results import Results
    from manymaps.sampler.method import Method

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
    """A column of `plans` or `outcomes`, or one rank of a share, counted from the lowest."""

    score: str
    election: str | None = None
    rank: int | None = None

    @property
    def share(self) -> str:
        return self.election or self.score

    def __str__(self) -> str:
        if self.rank is not None:
            return f"the {self.share} share at rank {self.rank}"
        return self.score if self.election is None else f"{self.score} ({self.election})"


class Series(NamedTuple):
    """A score at every `every`-th stored step, chain by chain. NaN stands for NULL."""

    score: Score
    every: int
    chains: list[Array]

    def defined(self) -> Array:
        values = np.concatenate(self.chains)
        return values[~np.isnan(values)]

    def matrix(self) -> Array:
        """As [chain, step], with chains that are ahead cut to the shortest."""
        steps = min(map(len, self.chains))
        return np.array([chain[:steps] for chain in self.chains])


class Draws:
    """One ensemble as it stood when this was made. Chains with no plan yet are left out."""

    def __init__(self, results: "Results", ensemble: str) -> None:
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
        self.rules: dict[str, Any] = self.settings.rules.model_dump(exclude_defaults=True)
        self.independent = bool(self.settings.recorded().get("independent"))  # only imports have it

    @cached_property
    def method(self) -> "type[Method[Any]] | None":
        """The sampler that drew the plans; None if they were imported, or it is not registered."""
        from manymaps.sampler.methods import METHODS  # numba is slow to import

        return METHODS.get(self.settings.method)

    @staticmethod
    def with_plans(results: "Results", ensemble: str) -> "Draws":
        draws = Draws(results, ensemble)
        if not draws.plans:
            raise InputError(f'ensemble "{ensemble}" has no plans yet.', "Run its study.")
        return draws

    @property
    def subsample_every(self) -> int:
        most = min(SUBSAMPLE, MOST_VALUES // self.settings.districts)
        return max(1, -(-self.plans // most))

    @cached_property
    def node(self) -> Array:
        """By unit: its position in the shards, which units in one district of a `base` share."""
        node = read_base(self.results.out, self.record)
        return np.arange(self.state.units) if node is None else node

    @property
    def _starts(self) -> list[str]:
        start = self.settings.start or "random"
        return [start] if isinstance(start, str) else start

    def start(self, chain: int) -> str:
        """The name of the plan that a chain began from, or "random"."""
        return self._starts[chain % len(self._starts)]

    @property
    def frozen_start(self) -> str:
        """The name of the start plan whose labels the rule `frozen` uses."""
        return next(name for name in self._starts if name != "random")

    def last_plan(self, chain: int) -> Array:
        """A chain's last stored plan: each unit's district, from 0."""
        shard = self.ledger.chains[chain][-1]
        plans = shard_plans(self.results.out / self.record.folder / "assignments", shard.file)
        return plans(np.array([shard.last_step]))[0][self.node] - 1

    def scores(self) -> list[Score]:
        def names(table: str) -> list[str]:
            columns = self.views.scan(self.record, table).schema.names
            return [name for name in columns if name not in (*KEYS.names, "election")]

        return [Score(name) for name in names("plans")] + [
            Score(name, election)
            for election in self.ledger.elections
            for name in names("outcomes")
        ]

    def ranks(self, shares: Sequence[str] = ()) -> list[Score]:
        """Each rank of each election's share, and of the further `shares`."""
        elections = self.ledger.elections
        return [
            Score(RANKED_SHARE, share, rank) if share in elections else Score(share, None, rank)
            for share in dict.fromkeys([*elections, *shares])
            for rank in range(1, self.settings.districts + 1)
        ]

    def series(self, scores: Sequence[Score], every: int = 1) -> Iterator[Series]:
        """The scores that any plan has, a few in memory at a time, in no set order.

        Ranks come from a subsample however small `every` is.
        """
        if not self.plans:
            return
        whole = sorted(set(scores) & set(self.scores()), key=lambda each: (each.score, str(each)))
        size = max(1, MOST_VALUES * every // self.plans)
        for table, of_elections in (("plans", False), ("outcomes", True)):
            wanted = [each for each in whole if (each.election is not None) == of_elections]
            for start in range(0, len(wanted), size):
                yield from self._present(
                    self._read(table, wanted[start : start + size], every), every
                )
        ranks, every = [each for each in scores if each.rank], max(every, self.subsample_every)
        for share in dict.fromkeys(each.share for each in ranks):
            by_rank = self.ranked_shares(share, every).T
            columns = {each: by_rank[(each.rank or 0) - 1] for each in ranks if each.share == share}
            yield from self._present(columns, every)

    def one(self, score: Score, every: int = 1) -> Series:
        for series in self.series([score], every):
            return series
        raise InputError(
            f'no plan of ensemble "{self.name}" has the score {score}.',
            suggestion(str(score), [str(each) for each in self.scores() if each != score]),
        )

    def ranked_shares(self, share: str, every: int) -> Array:
        """As [plan, rank], chain after chain."""
        rows = self.views.scan(self.record, "districts", every)
        return self.rank(rows, share)

    def rank(self, districts: Any, share: str) -> Array:
        """The shares in rows like those of `districts`, ascending in each plan; undefined last."""
        column = self._select(districts, self._share_sql(share))[0].to_numpy()
        return np.sort(column.reshape(-1, self.settings.districts))

    def split(self, values: Array, every: int) -> list[Array]:
        """Values for every `every`-th step, by chain."""
        return np.split(values, np.cumsum([steps // every for steps in self.steps])[:-1])

    def shares(self) -> dict[str, tuple[str, list[str]]]:
        """Each election and each "tally/tally", as a numerator and its denominator's terms."""
        elections = {
            name: list(parties.values()) for name, parties in self.state.settings.elections.items()
        }
        tallies = ["population", *self.state.settings.tallies]
        tallies += [column for columns in elections.values() for column in columns]
        ratios = {f"{a}/{b}": (a, [b]) for a, b in permutations(dict.fromkeys(tallies), 2)}
        return ratios | {name: (columns[0], columns) for name, columns in elections.items()}

    def party(self, election: str) -> str:
        """The one that the election's scores speak of."""
        return next(iter(self.state.settings.elections[election]))

    def share_title(self, share: str) -> str:
        return (
            f"Share for {self.party(share)} in {share}" if share in self.ledger.elections else share
        )

    def seats_title(self, election: str) -> str:
        return f"Seats for {self.party(election)} in {election}, of {self.settings.districts}"

    @cached_property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        return connect(threads=1)  # during a run, the other cores have chains

    def _select(self, rows: Any, columns: str, where: str = "true", *parameters: Any) -> pa.Table:
        """SQL expressions over one scan or Arrow table, in the order of its rows."""
        with self.results.reading():
            self._connection.register("scanned", rows)
            query = f"SELECT {columns} FROM scanned WHERE {where}"
            return self._connection.sql(query, params=parameters).to_arrow_table()

    def _share_sql(self, share: str) -> str:
        shares_of([self], [share])
        part, whole = self.shares()[share]
        return f"{identifier(part)} / nullif({' + '.join(map(identifier, whole))}, 0)"

    def _read(self, table: str, scores: Sequence[Score], every: int) -> dict[Score, Array]:
        names = list(dict.fromkeys(each.score for each in scores))
        # A step's rows come in the ledger's order of elections.
        wanted = {each.election for each in scores}
        elections = [each for each in (None, *self.ledger.elections) if each in wanted]
        some = table == "outcomes" and len(elections) < len(self.ledger.elections)
        rows = self._select(
            self.views.scan(self.record, table, every),
            ", ".join(f"{identifier(name)}::DOUBLE AS {identifier(name)}" for name in names),
            *(("list_contains(?, election)", elections) if some else ()),
        )
        columns = {name: rows[name].to_numpy().reshape(-1, len(elections)) for name in names}
        return {each: columns[each.score][:, elections.index(each.election)] for each in scores}

    def _present(self, columns: dict[Score, Array], every: int) -> Iterator[Series]:
        for score, values in columns.items():
            if not np.isnan(values).all():
                yield Series(score, every, self.split(values, every))


def shares_of(ensembles: Sequence[Draws], shares: Sequence[str]) -> list[list[str]]:
    """For each ensemble, the shares that its state has. Some state must have each."""
    known = [draws.shares() for draws in ensembles]
    for share in shares:
        if not any(share in each for each in known):
            raise InputError(
                f'"{share}" is neither an election nor a ratio of two tallies, such as "black/vap".',
                suggestion(share, {name: None for each in known for name in each}),
            )
    return [[share for share in shares if share in each] for each in known]


def quantiles(values: Array) -> Array:
    """QUANTILES, as values that some plan has, so that seats stay whole."""
    if not len(values):
        return np.full(len(QUANTILES), np.nan)
    return np.quantile(values, list(QUANTILES.values()), method="inverted_cdf")
