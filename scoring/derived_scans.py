"""The rows of the views `districts`, `plans` and `outcomes`, derived from sums as they are read."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manymaps.scoring import derived
from manymaps.scoring.derived import Columns, Read, Sums, outcome_column
from manymaps.scoring.plan_rows import PlanRows
from manymaps.store.backends.folder import Folder
from manymaps.store.records import Derivation
from manymaps.store.scan import KEYS, Array, MakeRows, StepRange, StepScan, may_match, row_finder

# Shards with few rows to give, as in a subsample, are derived together up to these limits.
BATCH_SHARDS, BATCH_ROWS = 8, 40_000


class _OpenShard:
    """The plans that a shard has at some of its steps. A file is opened when it is first needed."""

    def __init__(self, folder: Folder, file: str, steps: range) -> None:
        self._open = cache(lambda table: (folder / table).open_table(file))
        self.steps = steps

    def of_plan(self, name: str) -> pa.Array | None:
        """Read a column that is stored by plan."""
        return _taken(self._open("plans"), self._chosen, name)

    def scores(self, tables: list[dict[str, str]]) -> list[Columns] | None:
        """Read tables of columns that are stored by plan. Return None if any column is not."""
        found: list[Columns] = [{} for _ in tables]
        for columns, names in zip(found, tables, strict=True):
            for name, stored in names.items():
                columns[name] = self.of_plan(stored)
                if columns[name] is None:
                    return None
        return found

    @cached_property
    def first_step(self) -> Array:
        """By plan: the step at which the chain came to it."""
        return np.asarray(self.of_plan("first_step"))

    @property
    def sums(self) -> Sums:
        """All that is stored of the plans. Were it cached, the cycle would keep shards in memory."""
        rows, taken = self._rows
        return Sums(rows, partial(_taken, self._open("districts"), taken), self.of_plan)

    def plans_at(self, steps: Array) -> Array:
        """Return the number of the plan at each of these evenly spaced steps."""
        return row_finder(self.first_step, np.zeros(len(self.first_step), np.int32))(steps)

    @cached_property
    def _rows(self) -> tuple[PlanRows, Array | None]:
        """The rows of `districts` that hold at the steps, and their places unless all do."""
        read = self._open("districts")
        first_step, district = np.asarray(read("first_step")), np.asarray(read("district")) - 1
        if self.steps.step == 1:
            return PlanRows.of(first_step, district), None
        return PlanRows.at(first_step, district, _array(self.steps))

    @cached_property
    def _chosen(self) -> Array | None:
        """The rows of `plans` that hold at the steps, or None if all do."""
        if self.steps.step == 1:
            return None
        first_step = np.asarray(self._open("plans")("first_step"))
        return np.unique(np.searchsorted(first_step, _array(self.steps), "right") - 1)


def _array(steps: range) -> Array:
    return np.arange(steps.start, steps.stop, steps.step)


def _taken(read: Read, rows: Array | None, name: str) -> pa.Array | None:
    column = read(name)
    return column if column is None or rows is None else column.take(rows)


class _DerivedScan(StepScan):
    """An Arrow dataset of a view of scores. Its folder holds the two tables of sums."""

    def __init__(
        self,
        folder: Folder,
        parts: Sequence[StepRange],
        columns: dict[str, str],
        derivation: Derivation,
        width: int,
        every: int,
    ) -> None:
        super().__init__(folder, parts, columns, None, width, every)
        self._columns, self._derivation = columns, derivation
        # Scores that were stored under other formulas would disagree with those derived now.
        self._trusts_scores = derivation.formulas == derived.formulas_digest()

    def _open_each(self, parts: Sequence[StepRange], needed: list[str]) -> Iterator[MakeRows]:
        names = [name for name in needed if name not in KEYS.names]
        batch: list[_OpenShard] = []
        for part in parts:
            batch.append(_OpenShard(self._folder, part.file, self._steps(part)))
            rows = sum(len(shard.steps) for shard in batch) * self._width
            if rows >= BATCH_ROWS or len(batch) == BATCH_SHARDS or part == parts[-1]:
                yield from self._open_batch(batch, names)
                batch = []

    def _open_batch(self, shards: list[_OpenShard], names: list[str]) -> Iterator[MakeRows]:
        raise NotImplementedError

    def _by_plan(
        self,
        shards: list[_OpenShard],
        stored: list[dict[str, str]],
        derive: Callable[[Sums], list[Columns]],
    ) -> Iterator[list[Columns]]:
        """Yield some tables of scores for each shard: read if it holds them, and else derived.

        `stored` gives each table's columns, with the names that a shard would hold them under.
        """
        found = [shard.scores(stored) if self._trusts_scores else None for shard in shards]
        lacking = [shard.sums for shard, own in zip(shards, found, strict=True) if own is None]
        tables, start = derive(Sums.joined(lacking)) if lacking else [], 0
        for shard, own in zip(shards, found, strict=True):
            if own is None:
                own = [_sliced(table, start, len(shard.first_step)) for table in tables]
                start += len(shard.first_step)
            yield own


class DistrictScan(_DerivedScan):
    """An Arrow dataset with a row for every step and district."""

    def _open_batch(self, shards: list[_OpenShard], names: list[str]) -> Iterator[MakeRows]:
        scores = [name for name in names if name != "district"]
        sums = Sums.joined([shard.sums for shard in shards])
        columns = derived.districts(sums, self._derivation, scores)
        if "district" in names:
            columns["district"] = pa.array(sums.rows.district.astype(np.int32) + 1)
        start = 0
        for shard in shards:
            rows = shard.sums.rows
            rows_at = row_finder(shard.first_step[rows.begins], rows.district)
            yield partial(_rows, _sliced(columns, start, len(rows.district)), rows_at)
            start += len(rows.district)


class PlanScan(_DerivedScan):
    """An Arrow dataset with a row for every step."""

    def _open_batch(self, shards: list[_OpenShard], names: list[str]) -> Iterator[MakeRows]:
        def derive(sums: Sums) -> list[Columns]:
            return [derived.plans(sums, self._derivation, names)]

        stored = [{name: f"score {name}" for name in names}]
        for shard, (columns,) in zip(shards, self._by_plan(shards, stored, derive), strict=True):
            yield partial(_rows, columns, shard.plans_at)


class OutcomeScan(_DerivedScan):
    """An Arrow dataset with a row for every step and election."""

    def scanner(self, columns: list[str] | None = None, filter: Any = None, **_: Any) -> Any:
        """Return what DuckDB reads from. Elections that `filter` rules out are not derived."""
        votes = list(self._derivation.votes.items())
        if filter is not None:
            guarantees = [pc.field("election") == election for election, _ in votes]
            votes = [votes[i] for i in may_match(guarantees, filter, self.schema)] or votes[:1]
        fewer = self._derivation.model_copy(update={"votes": dict(votes)})
        scan = OutcomeScan(self._folder, self._parts, self._columns, fewer, len(votes), self._every)
        return StepScan.scanner(scan, columns, filter)

    def _open_batch(self, shards: list[_OpenShard], names: list[str]) -> Iterator[MakeRows]:
        scores, elections = [name for name in names if name != "election"], self._derivation.votes

        def derive(sums: Sums) -> list[Columns]:
            return list(derived.outcomes(sums, self._derivation, scores, list(elections)))

        stored = [{name: outcome_column(name, each) for name in scores} for each in elections]
        for shard, by_election in zip(shards, self._by_plan(shards, stored, derive), strict=True):
            plans = len(shard.first_step)
            columns = {
                name: pa.concat_arrays([each[name] for each in by_election]) for name in scores
            }
            if "election" in names:
                number = np.repeat(np.arange(len(elections), dtype=np.int32), plans)
                columns["election"] = pa.DictionaryArray.from_arrays(number, list(elections))
            yield partial(_rows, columns, partial(self._rows_at, shard))

    def _rows_at(self, shard: _OpenShard, steps: Array) -> Array:
        first_rows = np.arange(self._width) * len(shard.first_step)
        return np.add.outer(shard.plans_at(steps), first_rows).ravel()


def _sliced(columns: Columns, start: int, count: int) -> Columns:
    return {name: values.slice(start, count) for name, values in columns.items()}


def _rows(columns: Columns, rows_at: Callable[[Array], Array], steps: Array) -> Columns:
    rows = rows_at(steps)
    return {name: values.take(rows) for name, values in columns.items()}
