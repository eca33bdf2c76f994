"""`Folder`, through which OUT is read and written. A file appears whole or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from manymaps.errors import StoreError

PARTIAL = ".partial"


@dataclass(frozen=True)
class Folder:
    """A folder on a disk. `folder / name` is a subfolder, and `s3.Bucket` is the same on S3."""

    root: str

    @property
    def is_local(self) -> bool:
        """Whether the folder is on a disk, and not on S3."""
        return type(self) is Folder

    def __str__(self) -> str:
        return self.root

    def __truediv__(self, name: str) -> "Folder":
        return replace(self, root=f"{self.root}/{name}")

    def has(self, name: str) -> bool:
        """Tell whether a file exists."""
        return Path(self.root, name).exists()

    def names(self) -> list[str]:
        """List the files and folders directly inside, sorted."""
        folder = Path(self.root)
        return sorted(each.name for each in folder.iterdir()) if folder.is_dir() else []

    def sizes(self) -> dict[str, int]:
        """Return the size in bytes of every file at any depth, by its path from here."""
        found = {}
        for parent, _, names in os.walk(self.root):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):  # a partial file, renamed meanwhile
                    found[path.relative_to(self.root).as_posix()] = path.stat().st_size
        return found

    def _open(self, name: str) -> pa.NativeFile:
        return pa.OSFile(f"{self.root}/{name}")

    def read(self, name: str) -> bytes:
        """Read a file. Raise a `StoreError` if it is missing or unreadable."""
        with self._reading(name), self._open(name) as file:
            return file.read()

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Read a Parquet file, or some of its columns, and check its pages' checksums."""
        with self._reading(name), self._open(name) as file:
            parquet = pq.ParquetFile(file, page_checksum_verification=True)
            return parquet.read(columns, use_threads=False)

    def open_table(self, name: str) -> Callable[[str], pa.Array | None]:
        """Open a Parquet file. Return a function that reads a column, or gives None if it has none."""
        with self._reading(name):
            parquet = pq.ParquetFile(self._open(name), page_checksum_verification=True)

        def read_column(column: str) -> pa.Array | None:
            with self._reading(name):
                table = parquet.read([column], use_threads=False)
            return one_array(table[0]) if table.num_columns else None

        return read_column

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise StoreError(f"{self}/{name} is missing.") from error
        except (OSError, pa.ArrowException) as error:
            raise StoreError(f"{self}/{name} cannot be read: {error}") from error

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        """Create or replace a file, all at once."""
        path = Path(self.root, name)
        # No .parquet at its end, or a reader's glob would find it half written.
        partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            raise StoreError(f"{path} cannot be written: {error.strerror}.") from error
        finally:
            with suppress(OSError):
                partial.unlink()

    def write_table(self, name: str, table: pa.Table, **options: Any) -> pa.Buffer:
        """Write a Parquet file, with pyarrow's `options`, and return its bytes."""
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, write_page_checksum=True, **{"compression": "zstd", **options})
        data = sink.getvalue()
        self.write(name, data)
        return data

    def delete(self, name: str) -> None:
        """Delete a file, or a folder with all that it holds. It need not exist."""
        path = Path(self.root, name)
        with suppress(FileNotFoundError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def one_array(column: pa.ChunkedArray) -> pa.Array:
    """Return a table's column as an array, which is not copied if it is in one piece."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def digest(*values: object) -> str:
    """Return a short hash of some plain values, which is the same in every process."""
    return sha256(repr(values).encode()).hexdigest()[:12]


def folder_name(name: str, *identity: object) -> str:
    """Return a name that is safe in any path, recognisable, and unique to `identity`."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}-{digest(name, *identity)}"
