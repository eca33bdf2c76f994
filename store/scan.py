"""Presents shards, which hold only changes, as tables with a row for every step.

DuckDB hands a query's filter to an Arrow dataset, but does not carry it through an UNNEST. So the
rows are made here, a block at a time, and only for the shards and steps that the filter can match.
"""

from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from numpy.typing import NDArray
from pyarrow import fs

from manymaps.store.backends.folder import Folder
from manymaps.store.shards import run_bounds

BLOCK_ROWS = 400_000
KEYS = pa.schema({"chain": pa.int32(), "step": pa.int64()})
Array = NDArray[Any]
MakeRows = Callable[[Array], dict[str, Any]]  # from some steps of a shard to their rows


class StepRange(NamedTuple):
    """Some successive steps of one chain, and the shard's file that holds them."""

    chain: int
    first_step: int
    last_step: int
    file: str


class StepScan(ds.Dataset):
    """An Arrow dataset of a table of scores, with rows for every step.

    A row of a shard holds until the next row with the same `slot`, which is the column of districts
    or of elections. With `every` above 1, only the steps that are its multiples appear.
    """

    def __init__(
        self,
        folder: Folder,
        parts: Sequence[StepRange],
        columns: dict[str, str],
        slot: str | None,
        width: int,
        every: int = 1,
    ) -> None:
        self._folder, self._parts, self._slot = folder, parts, slot
        self._width, self._every = width, every  # width: rows per step
        stored = {name: kind for name, kind in columns.items() if name not in _STEP_COLUMNS}
        self._schema = pa.schema([*KEYS, *stored.items()])

    @property
    def schema(self) -> pa.Schema:
        """The columns: the chain, the step, and the stored ones."""
        return self._schema

    def scanner(self, columns: list[str] | None = None, filter: Any = None, **_: Any) -> Any:
        """Return what DuckDB reads the wanted columns from, in the rows that pass `filter`."""
        wanted = self._schema.names if columns is None else columns
        schema = pa.schema([self._schema.field(name) for name in wanted])
        batches = self._batches(schema, filter)
        return SimpleNamespace(to_reader=lambda: pa.RecordBatchReader.from_batches(schema, batches))

    def _batches(self, schema: pa.Schema, condition: Any) -> Iterator[pa.RecordBatch]:
        tested = _tested_columns(self._schema, condition)
        needed = [name for name in self._schema.names if name in {*schema.names, *tested}]
        prune = condition if set(tested) & set(KEYS.names) else None
        size = max(1, BLOCK_ROWS // self._width) * self._every
        parts = [
            part for part in _matching_ranges(self._parts, prune, self._schema) if self._steps(part)
        ]
        for part, make_rows in zip(parts, self._open_each(parts, needed), strict=True):
            blocks = [
                part._replace(first_step=step, last_step=min(step + size - 1, part.last_step))
                for step in range(self._steps(part).start, part.last_step + 1, size)
            ]
            for block in _matching_ranges(blocks, prune, self._schema):
                steps = np.arange(block.first_step, block.last_step + 1, self._every)
                rows = make_rows(steps)
                if "chain" in needed:
                    rows["chain"] = np.full(len(steps) * self._width, part.chain, np.int32)
                if "step" in needed:
                    rows["step"] = np.repeat(steps, self._width)
                table = pa.table(rows)
                table = table if condition is None else table.filter(condition)
                yield from table.select(schema.names).cast(schema).to_batches()

    def _steps(self, part: StepRange) -> range:
        """Return the steps of a range that have rows."""
        first = -(-part.first_step // self._every) * self._every
        return range(first, part.last_step + 1, self._every)

    def _open_each(self, parts: Sequence[StepRange], needed: list[str]) -> Iterator[MakeRows]:
        return (self._open(part, needed) for part in parts)

    def _open(self, part: StepRange, needed: list[str]) -> MakeRows:
        values = [name for name in needed if name not in KEYS.names]
        keys = ["first_step"] if self._slot is None else ["first_step", self._slot]
        table = self._folder.read_table(part.file, list(dict.fromkeys(keys + values)))
        table = table.combine_chunks()
        slot = np.zeros(len(table), np.int32)
        if self._slot is not None:
            slot = pc.dictionary_encode(table[self._slot].chunk(0)).indices.to_numpy()
        rows_at = row_finder(table["first_step"].to_numpy(), slot)

        def make_rows(steps: Array) -> dict[str, Any]:
            rows = pa.array(rows_at(steps))
            return {name: table[name].take(rows) for name in values}

        return make_rows


class AssignmentScan(StepScan):
    """An Arrow dataset with a row for every step and unit, which gives the unit's district.

    `node` gives each unit's position in the stored order.
    """

    def __init__(
        self,
        folder: Folder,
        parts: Sequence[StepRange],
        units: pa.Array,
        node: Array,
        every: int = 1,
    ) -> None:
        super().__init__(folder, parts, {}, "district", len(units), every)
        self._units, self._node = units, node
        unit = pa.dictionary(pa.int32(), pa.string())
        self._schema = pa.schema([*KEYS, ("unit", unit), ("district", pa.int32())])

    def _open(self, part: StepRange, needed: list[str]) -> MakeRows:
        plans = shard_plans(self._folder, part.file)
        position = np.arange(len(self._units), dtype=np.int32)

        def make_rows(steps: Array) -> dict[str, Any]:
            return {
                "unit": pa.DictionaryArray.from_arrays(np.tile(position, len(steps)), self._units),
                "district": plans(steps).take(self._node, axis=1).ravel(),
            }

        return make_rows


def shard_plans(folder: Folder, name: str) -> Callable[[Array], Array]:
    """Open a shard, and return a function from its steps to their plans.

    The plans are an array of [step, position], with districts from 1.
    """
    table = folder.read_table(name).combine_chunks()
    district = table["district"].to_numpy()
    rows_at = row_finder(table["first_step"].to_numpy(), district - 1)

    def plans(steps: Array) -> Array:
        rows = rows_at(steps)
        offset, runs = run_bounds(table["lengths"].chunk(0).take(rows))
        start, stop = runs.reshape(-1, 2).T
        row = np.repeat(np.arange(len(rows)), np.diff(offset) // 2)
        order = np.argsort(row // (len(rows) // len(steps)) * int(stop.max()) + start)
        return np.repeat(district[rows[row[order]]], (stop - start)[order]).reshape(len(steps), -1)

    return plans


_STEP_COLUMNS = ("first_step", "last_step")


def row_finder(first_step: Array, slot: Array) -> Callable[[Array], Array]:
    """Return a function from evenly spaced steps to the rows that hold at each, step by step.

    A row holds until the next in its slot. Slots count from 0, and a step's rows are in their order.
    """
    slots, row = int(slot.max()) + 1, np.arange(len(slot), dtype=np.int32)

    def rows_at(steps: Array) -> Array:
        every = steps[1] - steps[0] if len(steps) > 1 else 1
        # The first of the steps that each row is in time for. A spare one takes the later rows.
        since = (first_step - (steps[0] - every + 1)) // every
        np.clip(since, 0, len(steps), out=since)
        latest = np.zeros((len(steps) + 1, slots), np.int32)
        np.maximum.at(latest.ravel(), since * slots + slot, row)
        return np.maximum.accumulate(latest[:-1], axis=0).ravel()

    return rows_at


def _tested_columns(schema: pa.Schema, condition: Any) -> list[str]:
    """List the columns that a filter mentions: those without which it cannot be applied."""
    if condition is None:
        return []
    tested = []
    for name in schema.names:
        try:
            ds.dataset(schema.empty_table().drop_columns(name)).scanner(filter=condition)
        except pa.ArrowInvalid:
            tested.append(name)
    return tested


def may_match(guarantees: Sequence[Any], condition: Any, schema: pa.Schema) -> list[int]:
    """List the places of the guarantees, each true of some rows, that do not rule out a filter."""
    names = [str(i) for i in range(len(guarantees))]
    index = ds.FileSystemDataset.from_paths(
        names, schema, ds.ParquetFileFormat(), fs.LocalFileSystem(), guarantees
    )
    return [int(fragment.path) for fragment in index.get_fragments(condition)]


def _matching_ranges(
    parts: Sequence[StepRange], condition: Any, schema: pa.Schema
) -> Sequence[StepRange]:
    """Keep the ranges whose chain and steps do not rule out the filter. No file is opened."""
    if condition is None or not parts:
        return parts
    chain, step = pc.field("chain"), pc.field("step")
    guarantees = [
        (chain == pa.scalar(part.chain, pa.int32()))
        & (step >= pa.scalar(part.first_step, pa.int64()))
        & (step <= pa.scalar(part.last_step, pa.int64()))
        for part in parts
    ]
    return [parts[i] for i in may_match(guarantees, condition, schema)]
