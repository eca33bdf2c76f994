"""Reads a CSV file as cells of text, without yet deciding which row is its header."""

import glob
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from manymaps.errors import InputError
from manymaps.geography.columns import UnitTable

TEXT = """header = false, comment = '', quote = '"', escape = '"',
    strict_mode = false, null_padding = true, hive_partitioning = false"""
SNIFF = f"""SELECT Delimiter, len(Columns)
    FROM sniff_csv($file, {TEXT}, all_varchar = true, ignore_errors = true)"""
# Nothing is typed, skipped or taken for a comment, so ids keep their zeros and no row is lost.
# Only the padding of a short row is NULL.
READ = f"""FROM read_csv($file, {TEXT}, delim = $delimiter, skip = 0, nullstr = chr(1),
    auto_detect = false, columns = $columns, parallel = false)"""
SPARE_COLUMNS = 20  # so that a row with too many cells shows


@dataclass(frozen=True)
class Sheet:
    """The cells of a CSV file, as a spreadsheet would show them."""

    cells: pd.DataFrame  # trimmed, missing where blank, and without blank rows or columns
    source: str
    delimiter: str
    fields: pd.Series  # by row: how many the file gives it, blank ones included

    def table(self, header: int) -> UnitTable:
        """Return the rows below row `header` as a table, with that row as its column names."""
        names, rows = self.cells.iloc[header], self.cells.iloc[header + 1 :]
        beyond = rows.iloc[:, np.flatnonzero(names.notna())[-1] + 1 :].notna().any(axis=1)
        # A value split in two shows only in the count, if the last column is blank.
        fields = self.fields.iloc[header + 1 :].set_axis(rows.index)
        beyond |= fields > max([self.fields.iloc[header], *fields.mode()[:1]])
        if beyond.any():
            row = self.delimiter.join(rows[beyond].iloc[0].dropna())
            raise InputError(
                f"{self.source} has a row with more cells than its header: {row}",
                f'Put quotes around a value that contains "{self.delimiter}", or name the column.',
            )
        return UnitTable(rows.set_axis(names.fillna(""), axis=1), self.source, self.delimiter)


def read_sheet(path: Path) -> Sheet:
    """Read every cell of a CSV file as text, detecting its delimiter."""
    if not path.is_file():
        raise InputError(f"there is no file {path}.")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("SET enable_progress_bar = false")
            file = {"file": glob.escape(str(path.absolute()))}
            delimiter, width = connection.execute(SNIFF, file).fetchall()[0]
            columns = {f"c{i}": "VARCHAR" for i in range(width + SPARE_COLUMNS)}
            cells = connection.execute(
                READ, file | {"delimiter": delimiter, "columns": columns}
            ).df()
    except duckdb.Error as error:
        cause = str(error).split("Possible")[0].strip().splitlines()[:3]
        raise InputError(
            f"{path.name} cannot be read as CSV.", *cause, 'Save it as "CSV UTF-8".'
        ) from error
    cells = cells.dropna(how="all", axis=1).astype("string")
    fields = cells.notna().sum(axis=1)
    cells = cells.apply(lambda column: column.str.strip()).replace("", pd.NA)
    cells = cells.dropna(how="all").dropna(how="all", axis=1)
    if cells.empty:
        raise InputError(f"{path.name} is empty.")
    return Sheet(cells.reset_index(drop=True), path.name, delimiter, fields[cells.index])
