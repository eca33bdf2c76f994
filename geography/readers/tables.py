"""Reads tables of more columns, and joins them to a state's units by id."""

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
class JoinedTable:
    """One file's rows, split into those that match the state's units and the rest."""

    table: UnitTable  # a row for each unit, in the state's order
    unmatched: UnitTable | None = None  # the rows that match no unit, unless the study ignores them


@dataclass(frozen=True)
class JoinedColumns:
    """The columns of a state's own file and of its tables, looked up by name.

    A column is checked in the file that holds it, so that an error names that file.
    """

    sources: list[JoinedTable]

    @property
    def ids(self) -> Array:
        """The id of each unit."""
        return self.sources[0].table.ids

    def source(self, name: str) -> str:
        """Name the first file that has the column `name`."""
        return self._tables_with(name)[0].table.source

    def is_one_column(self, name: str, other: str) -> bool:
        """Tell whether two names, which may differ in case or spacing, find one column."""
        places = [
            [each.table.find(spelling) for each in self.sources] for spelling in (name, other)
        ]
        return places[0] == places[1]

    def labels(self, name: str) -> Array:
        """Return a column of labels as text, with None where there is no value."""
        holding = self._tables_with(name)
        return _agreed_values(name, holding, [each.table.labels(name) for each in holding])

    def counts(self, name: str) -> Array:
        """Return a column of people or votes, refusing to lose any in unmatched rows."""
        holding = self._tables_with(name)
        values = _agreed_values(name, holding, [each.table.counts(name) for each in holding])
        for each in holding:
            if each.unmatched is not None:
                _refuse_lost_counts(each.unmatched, name, values.sum())
        return values

    def _tables_with(self, name: str) -> list[JoinedTable]:
        if holding := [each for each in self.sources if each.table.find(name)]:
            return holding
        tables = [each.table for each in self.sources]
        raise InputError(
            f'there is no column "{name}" in {" or ".join(table.source for table in tables)}.',
            suggestion(name, (str(column) for table in tables for column in table.frame.columns)),
            'To join one, add tables = [{ file = "FILE.csv", id = "COLUMN" }].',
        )


def _agreed_values(name: str, holding: list[JoinedTable], columns: list[Array]) -> Array:
    """Return a column's values, provided that every file that has it agrees on them."""
    first = holding[0].table
    for other, values in zip(holding[1:], columns[1:], strict=True):
        if (differs := values != columns[0]).any():
            raise InputError(
                f'{first.source} and {other.table.source} both have a column "{name}", and differ at'
                f" {listing(first.ids[differs])}.",
                f'Give the table a prefix, such as prefix = "new_", and its column is "new_{name}".',
            )
    return columns[0]


def _refuse_lost_counts(unmatched: UnitTable, name: str, total: float) -> None:
    """Refuse people or votes in rows that match no unit, except in one row of totals."""
    numbers = unmatched.numbers(name)
    starts_with_digit = (
        unmatched.column(name).astype("string").str.match("[0-9]", na=False).to_numpy(bool)
    )
    values = np.nan_to_num(numbers)
    lost = (values != 0) | (np.isnan(numbers) & starts_with_digit)  # such as "1200*"
    is_total = lost.sum() == 1 and np.isclose(values.sum(), total, rtol=1e-9)
    if lost.any() and not is_total:
        amount = f"{values.sum():,.10g}" if values.any() else "some"
        raise InputError(
            f'{unmatched.source} has {amount} of "{name}" in rows that match no unit:'
            f" {listing(unmatched.ids[lost])}.",
            'Share them out among the units, or add other_rows = "ignore" to leave them out.',
        )


def join(units: UnitTable, tables: list[TableFile], folder: Path, log: RepairLog) -> JoinedColumns:
    """Read a state's `tables`, and match their rows to its units."""
    sources = [JoinedTable(units)]
    for settings in tables:
        table = _read_table(folder / settings.file, settings.id)
        ids = as_text(table.column(settings.id))
        rows = row_of_each_unit(ids, units.ids, table.source)
        frame = table.frame.set_axis(ids.fillna("(no id)")).add_prefix(settings.prefix)
        whole = replace(table, frame=frame, decimal=settings.decimal)
        matched = replace(whole, frame=frame.iloc[rows].set_axis(units.frame.index))
        unmatched = whole.rows(np.delete(np.arange(len(frame)), rows))
        if len(unmatched.ids):
            log.add(
                f"Left out the rows of {table.source} that match no unit: {listing(unmatched.ids)}."
            )
        sources.append(JoinedTable(matched, unmatched if settings.other_rows == "refuse" else None))
    return JoinedColumns(sources)


def _read_table(path: Path, id_column: str) -> UnitTable:
    """Read a table. A CSV's header is the widest of its first rows that names the ids."""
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
    candidates = widths[headers] if headers else widths
    return sheet.table(candidates.idxmax())


def with_index_column(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn a named index into a column, since pandas may have saved the ids there."""
    return frame.reset_index(drop=frame.index.name in (None, *frame.columns))
