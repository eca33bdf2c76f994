"""Checks that this MLflow can use a database, and creates, upgrades or replaces an SQLite one."""

import hashlib
import logging
import re
import shlex
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote

from filelock import FileLock

from manymaps.errors import InputError
from manymaps.store.backends.locate import folder_at

log = logging.getLogger(__name__)
Condition = Literal["current", "empty", "older", "newer", "damaged"]
FAULTS = {
    "older": "has an older MLflow's schema, or was left half made",
    "newer": "has a newer MLflow's schema",
    "damaged": "is damaged, or was left half made",
}
TABLES = {"experiments", "experiment_tags", "runs", "tags", "params", "metrics", "latest_metrics"}
TIMEOUT = 600  # seconds, for a database to be made or upgraded
_SQLITE = re.compile(r"sqlite(?:\+pysqlite)?:///(.+?)(?:\?(\w+=[^/?]*))?", re.DOTALL)


def sqlite_uri(file: Path, options: dict[str, str] | None = None) -> str:
    """Return a URI that opens `file`, whatever characters its path has, with any SQLAlchemy.

    Before 2.1, SQLAlchemy decodes nothing and ends a path at "?", so SQLite decodes the path. The
    driver is named because MLflow would otherwise make a folder called "file:".
    """
    from sqlalchemy.engine import URL

    query = (options or {}) | {"uri": "true"}
    return URL.create("sqlite+pysqlite", database=file.as_uri(), query=query).render_as_string()


def parse_sqlite_uri(uri: str) -> tuple[Path, dict[str, str]] | None:
    """Return the file and the options that a user's URI names, if it is an SQLite file's."""
    if (match := _SQLITE.fullmatch(uri)) is None or match[1] == ":memory:":
        return None
    options = dict(parse_qsl(match[2] or ""))
    if "uri" in options:  # its path is SQLite's to read
        return None
    # A store that was made with SQLAlchemy 2.0 is at the path as it is written.
    written, decoded = Path(match[1]), Path(unquote(match[1]))
    return (written if written.exists() and not decoded.exists() else decoded).absolute(), options


def condition(uri: str, every_page: bool = False) -> Condition:
    """Say whether a database's schema suits this MLflow. `every_page` looks for damage too.

    MLflow cannot be asked, since it migrates an older database as soon as it opens it.
    """
    import sqlalchemy
    from alembic.migration import MigrationContext

    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    try:
        with engine.connect() as connection:
            if every_page and connection.exec_driver_sql("PRAGMA integrity_check").scalar() != "ok":
                return "damaged"
            tables = set(sqlalchemy.inspect(connection).get_table_names())
            revisions = set(MigrationContext.configure(connection).get_current_heads())
    except UnicodeDecodeError:  # SQLite's error quotes the damage
        return "damaged"
    except sqlalchemy.exc.DatabaseError as error:
        code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            return "damaged"
        raise  # a database that is locked or out of reach may be sound
    if not revisions:
        return "damaged" if tables & TABLES else "empty"
    if revisions == set(_migrations().get_heads()):
        return "current" if tables >= TABLES else "damaged"
    known = {each.revision for each in _migrations().walk_revisions()}
    return "older" if revisions <= known else "newer"


@cache
def _migrations() -> Any:
    from alembic.script import ScriptDirectory

    return ScriptDirectory(str(files("mlflow") / "store" / "db_migrations"))


def refuse_unusable(uri: str, file: Path | None) -> None:
    """Refuse a user's database that this MLflow cannot use, and say what would mend it.

    Only a file's URI is quoted, as another may hold a password.
    """
    if (found := condition(uri)) in ("current", "empty"):
        return
    command = f"mlflow db upgrade {shlex.quote(uri) if file else 'URI'}"
    fixes = {
        "older": f"Back it up and run `{command}`, or use another store.",
        "newer": "Upgrade MLflow, or use another store.",
        "damaged": "Restore it from a backup, or move it away so that a new one is made.",
    }
    raise InputError(f"{file or 'the tracking database'} {FAULTS[found]}.", fixes[found])


def create(file: Path) -> None:
    """Make a database that appears whole or not at all, unless another process does so first."""
    data = _new_database()
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(f".{file.name}.lock"), timeout=TIMEOUT):
        if not file.exists():
            _replace_database(file, data)


def mend(file: Path) -> None:
    """Make OUT's own database usable, keeping a copy of the old. The caller holds OUT's lock."""
    found = condition(sqlite_uri(file), every_page=True) if file.exists() else "empty"
    if found == "current":
        return
    if not file.exists() or file.stat().st_size == 0:
        _replace_database(file, _new_database())
        return
    upgraded = _upgraded(file) if found == "older" else None
    data, old = upgraded or _new_database(), file.read_bytes()
    # Named by its content, so attempts on a full disk do not pile up copies.
    kept = file.with_stem(f"{file.stem}-old-{hashlib.sha256(old).hexdigest()[:8]}")
    folder_at(file.parent).write(kept.name, old)
    _replace_database(file, data, kept)
    log.warning(
        "%s %s. %s The old file is kept as %s.",
        file,
        FAULTS.get(found, FAULTS["damaged"]),
        "It has been upgraded."
        if upgraded
        else "A new one is being filled from the ledgers, without any notes, tags or runs of yours.",
        kept.name,
    )


def _replace_database(file: Path, data: bytes, kept: Path | None = None) -> None:
    """Write a database, and move away any old journals, which SQLite would apply to it."""
    for suffix in ("-journal", "-wal", "-shm"):
        if (journal := Path(f"{file}{suffix}")).exists():
            journal.replace(f"{kept or file.with_stem(f'{file.stem}-old')}{suffix}")
    folder_at(file.parent).write(file.name, data)


@cache
def _new_database() -> bytes:
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "new.db")
        MlflowClient(sqlite_uri(file)).search_experiments()
        return file.read_bytes()


def _upgraded(file: Path) -> bytes | None:
    """Return an upgraded copy, if MLflow can make one. A migration that fails cannot be undone."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.db")
        with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", sqlite_uri(copy)]
        done = subprocess.run(command, capture_output=True, cwd=folder, timeout=TIMEOUT)
        if done.returncode == 0 and condition(sqlite_uri(copy)) == "current":
            return copy.read_bytes()
        return None
