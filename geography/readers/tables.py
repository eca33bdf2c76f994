"""More columns for a state's units, from tables joined by id."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from manymaps.errors import InputError, listing, suggestion
from manymaps.geography.columns import UnitTable, as_text, flattened, named
from manymaps.geography.readers.csv_cells import read_sheet
from manymaps.geography.readers.matching import row_of_each_unit
from manymaps.geography.readers.snapshots import is_snapshot, read_snapshot
from manymaps.geography.repair.log import RepairLog
from manymaps.geography.settings import TableFile
from manymaps.jit import Array

TITLE_ROWS = 50  # the most that may stand above a header


@dataclass(frozen=True)
class Source:
    table: UnitTable  # a row for each unit, in the state's order
    spare: UnitTable | None = None  # the rows that match no unit, unless the study ignores them


@dataclass(frozen=True)
class JoinedColumns:
    """The columns of a state's own file and of its tables, each checked where it is."""

    sources: list[Source]

    @property
    def ids(self) -> Array:
        return self.sources[0].table.ids

    def source(self, name: str) -> str:
        return self._holders(name)[0].table.source

    def is_one_column(self, name: str, other: str) -> bool:
        """Whether two names, which may differ in case or spacing, find the same column."""
        places = [
            [each.table.find(spelling) for each in self.sources] for spelling in (name, other)
        ]
        return places[0] == places[1]

    def labels(self, name: str) -> Array:
        holders = self._holders(name)
        return _agreed(name, holders, [each.table.labels(name) for each in holders])

    def counts(self, name: str) -> Array:
        holders = self._holders(name)
        values = _agreed(name, holders, [each.table.counts(name) for each in holders])
        for each in holders:
            if each.spare is not None:
                _refuse_lost_counts(each.spare, name, values.sum())
        return values

    def _holders(self, name: str) -> list[Source]:
        if holders := [each for each in self.sources if each.table.find(name)]:
            return holders
        tables = [each.table for each in self.sources]
        raise InputError(
            f'there is no column "{name}" in {" or ".join(table.source for table in tables)}.',
            suggestion(name, (str(column) for table in tables for column in table.frame.columns)),
            'To join one, add tables = [{ file = "FILE.csv", id = "COLUMN" }].',
        )


def _agreed(name: str, holders: list[Source], columns: list[Array]) -> Array:
    first = holders[0].table
    for other, values in zip(holders[1:], columns[1:], strict=True):
        if (differs := values != columns[0]).any():
            raise InputError(
                f'{first.source} and {other.table.source} both have a column "{name}", and differ at'
                f" {listing(first.ids[differs])}.",
                f'Give the table a prefix, such as prefix = "new_", and its column is "new_{name}".',
            )
    return columns[0]


def _refuse_lost_counts(spare: UnitTable, name: str, total: float) -> None:
    numbers = spare.numbers(name)
    marred = spare.column(name).astype("string").str.match("[0-9]", na=False).to_numpy(bool)
    values = np.nan_to_num(numbers)
    lost = (values != 0) | (np.isnan(numbers) & marred)  # such as "1200*"
    is_total = lost.sum() == 1 and np.isclose(values.sum(), total, rtol=1e-9)
    if lost.any() and not is_total:
        amount = f"{values.sum():,.10g}" if values.any() else "some"
        raise InputError(
            f'{spare.source} has {amount} of "{name}" in rows that match no unit:'
            f" {listing(spare.ids[lost])}.",
            'Share them out among the units, or add other_rows = "ignore" to leave them out.',
        )


def join(units: UnitTable, tables: list[TableFile], folder: Path, log: RepairLog) -> JoinedColumns:
    sources = [Source(units)]
    for settings in tables:
        table = _read_table(folder / settings.file, settings.id)
        ids = as_text(table.column(settings.id))
        rows = row_of_each_unit(ids, units.ids, table.source)
        frame = table.frame.set_axis(ids.fillna("(no id)")).add_prefix(settings.prefix)
        spare = replace(table, frame=frame, decimal=settings.decimal)
        matched = replace(spare, frame=frame.iloc[rows].set_axis(units.frame.index))
        spare = spare.rows(np.delete(np.arange(len(frame)), rows))
        if len(spare.ids):
            log.add(
                f"Left out the rows of {table.source} that match no unit: {listing(spare.ids)}."
            )
        sources.append(Source(matched, spare if settings.other_rows == "refuse" else None))
    return JoinedColumns(sources)


def _read_table(path: Path, id_column: str) -> UnitTable:
    if is_snapshot(path):
        return read_snapshot(path).table(path.name)
    if path.suffix.lower() == ".parquet":
        try:
            return UnitTable(flattened(with_index_column(pd.read_parquet(path))), path.name)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{path.name} cannot be read as Parquet: {error}") from error
    sheet = read_sheet(path)
    top = sheet.cells[:TITLE_ROWS]
    headers = [row for row in top.index if named(id_column, top.loc[row].dropna())]
    widths = top.notna().sum(axis=1)
    return sheet.table((widths[headers] if headers else widths).idxmax())


def with_index_column(frame: pd.DataFrame) -> pd.DataFrame:
    """pandas may have saved the ids as the index."""
    return frame.reset_index(drop=frame.index.name in (None, *frame.columns))
