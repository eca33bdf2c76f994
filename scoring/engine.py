"""Runs the definitions in `sql/` over Arrow tables."""

import hashlib
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

SQL = Path(__file__).parent / "sql"
# Not one for each thread: DuckDB's own threads read the views, and lose such state between calls.
_idle_connections: SimpleQueue[duckdb.DuckDBPyConnection] = SimpleQueue()


def connect(**config: Any) -> duckdb.DuckDBPyConnection:
    """A DuckDB in memory that downloads nothing and reads no Python variables."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, **config})
    connection.execute("SET python_enable_replacements = false; SET enable_progress_bar = false")
    return connection


@cache
def definition(name: str) -> str:
    """The text of `sql/NAME.sql`."""
    return (SQL / f"{name}.sql").read_text(encoding="utf-8")


@cache
def definitions_digest() -> str:
    """A digest of all the code that a score's value depends on: the SQL and the compiled formulas.

    A run recomputes the scores that were stored under another digest.
    """
    scoring = Path(__file__).resolve().parent
    sources = [path for path in scoring.rglob("*") if path.suffix in (".py", ".sql")]
    sources += (scoring.with_name("sampler") / "core").glob("*.py")  # where districts are summed
    texts = sorted(path.read_text(encoding="utf-8") for path in sources)
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def evaluate(name: str, tables: dict[str, pa.Table], **parameters: Any) -> pa.Table:
    """The rows of `sql/NAME.sql`, in the order of its input's."""
    return run_sql(definition(name), tables, **parameters)


def run_sql(query: str, tables: dict[str, pa.Table], **parameters: Any) -> pa.Table:
    """The rows of a query of our own over Arrow tables. Several threads may call this at once."""
    try:
        connection = _idle_connections.get_nowait()
    except Empty:
        connection = connect(threads=1)  # the other cores have chains of their own
    for table, rows in tables.items():
        connection.register(table, rows)
    try:
        return connection.sql(query, params=parameters).to_arrow_table()
    finally:
        for table in tables:
            connection.unregister(table)
        _idle_connections.put(connection)


def nullable(values: NDArray[Any]) -> pa.Array:
    """An Arrow column in which NaN has become NULL."""
    missing = np.isnan(values) if values.dtype.kind == "f" else None
    return pa.array(values, mask=missing if missing is not None and missing.any() else None)


def identifier(name: str) -> str:
    """A name, quoted for SQL."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """A text value, quoted for SQL."""
    return "'" + text.replace("'", "''") + "'"
