"""Runs the definitions in `sql/` over Arrow tables."""

import hashlib
import threading
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

SQL = Path(__file__).parent / "sql"
_local = threading.local()


def connect(**config: Any) -> duckdb.DuckDBPyConnection:
    """A DuckDB in memory that downloads nothing and reads no Python variables."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, **config})
    connection.execute("SET python_enable_replacements = false; SET enable_progress_bar = false")
    return connection


@cache
def definition(name: str) -> str:
    return (SQL / f"{name}.sql").read_text(encoding="utf-8")


def definitions_digest() -> str:
    """Changes with any definition, so that a run then recomputes the scores that it stored."""
    lines = "".join(definition(path.stem) for path in sorted(SQL.glob("*.sql"))).splitlines()
    code = [line for line in lines if not line.lstrip().startswith("--")]
    return hashlib.sha256("".join(code).encode()).hexdigest()


def evaluate(name: str, tables: dict[str, pa.Table], **parameters: Any) -> pa.Table:
    """The rows of `sql/NAME.sql`, in the order of its input's."""
    if not hasattr(_local, "connection"):
        _local.connection = connect(threads=1)  # the other cores have chains of their own
    connection = _local.connection
    for table, rows in tables.items():
        connection.register(table, rows)
    try:
        return connection.sql(definition(name), params=parameters).to_arrow_table()
    finally:
        for table in tables:
            connection.unregister(table)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
