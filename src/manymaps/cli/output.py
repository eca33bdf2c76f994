"""Prints rows on stdout, as a table, CSV, JSON or Parquet."""

import math
import shutil
import sys
import tempfile

import duckdb
import pandas as pd
import pyarrow.csv
import pyarrow.parquet

from manymaps.errors import InputError
from manymaps.scoring.engine import connect

TABLE_ROWS = 1000
BATCH_ROWS = 100_000
# A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text.
AS_CSV_TEXT = r"""
    CASE WHEN regexp_matches({0}::VARCHAR, '^[=+\-@\t\r]') AND try_cast({0}::VARCHAR AS DOUBLE) IS NULL
    THEN '''' ELSE '' END || {0}::VARCHAR
"""


def print_table(frame: pd.DataFrame, figures: int = 6, null: str = "NULL") -> None:
    """Print aligned columns, with so many significant `figures`, and `null` for a missing value."""
    if frame.empty:
        print("  ".join(frame.columns))
        return
    cells = frame.astype(object).map(_cell, figures=figures, null=null)
    print(cells.to_string(index=False))


def _cell(value: object, figures: int, null: str) -> str:
    if value is None or value is pd.NA or value != value:
        return null
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 10**figures else f"{value:.{figures}g}"
    return str(value)


def print_json(frame: pd.DataFrame) -> None:
    """Print a list of objects. JSON has no NaN and no infinity, so both become null."""
    with connect() as connection:
        _print_json(connection.from_df(frame.replace([math.inf, -math.inf], math.nan)))


def print_relation(rows: duckdb.DuckDBPyRelation, format: str) -> None:
    """Print a query's rows. Every format but a table streams, and so takes any number."""
    if format == "table":
        frame = rows.limit(TABLE_ROWS + 1).df()
        print_table(frame[:TABLE_ROWS])
        if len(frame) > TABLE_ROWS:
            print(
                f"These are the first {TABLE_ROWS:,} rows. --format csv gives all.", file=sys.stderr
            )
    elif format == "json":
        _print_json(rows)
    elif format == "csv":
        _print_csv(rows)
    else:
        if sys.stdout.isatty():
            raise InputError("Parquet is not for a terminal.", "Add > FILE.parquet to the command.")
        reader = rows.to_arrow_reader(BATCH_ROWS)
        # Spooled, so that a query that fails leaves no valid, short file behind.
        with tempfile.TemporaryFile() as spool:
            with pyarrow.parquet.ParquetWriter(spool, reader.schema, compression="zstd") as writer:
                for batch in reader:
                    writer.write(batch)
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout.buffer)


def _print_json(rows: duckdb.DuckDBPyRelation) -> None:
    opening = "["
    objects = rows.set_alias("result_row").select("to_json(result_row)")
    for batch in objects.to_arrow_reader(BATCH_ROWS):
        if len(batch):
            sys.stdout.buffer.write((opening + ",\n".join(batch[0].to_pylist())).encode())
            opening = ",\n"
    sys.stdout.buffer.write(b"[]\n" if opening == "[" else b"]\n")


def _print_csv(rows: duckdb.DuckDBPyRelation) -> None:
    textual = ("varchar", "enum", "list", "array", "struct", "map", "interval", "uuid")
    columns = [
        AS_CSV_TEXT.format(f"#{number}") if kind.id in textual else f"#{number}"
        for number, kind in enumerate(rows.types, 1)
    ]
    names = [f"'{name}" if name.startswith(tuple("=+-@")) else name for name in rows.columns]
    reader = rows.select(", ".join(columns)).to_arrow_reader(BATCH_ROWS)
    schema = reader.schema.empty_table().rename_columns(names).schema
    with pyarrow.csv.CSVWriter(sys.stdout.buffer, schema) as writer:
        for batch in reader:
            writer.write(batch.rename_columns(names))
