"""OUT, as files that appear whole or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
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
    """A folder on a disk. `store.s3.Bucket` is the same on S3."""

    root: str

    @property
    def is_local(self) -> bool:
        return type(self) is Folder

    def __str__(self) -> str:
        return self.root

    def __truediv__(self, name: str) -> "Folder":
        return replace(self, root=f"{self.root}/{name}")

    def has(self, name: str) -> bool:
        return Path(self.root, name).exists()

    def names(self) -> list[str]:
        folder = Path(self.root)
        return sorted(each.name for each in folder.iterdir()) if folder.is_dir() else []

    def sizes(self) -> dict[str, int]:
        """Of every file at any depth, by its path from here."""
        found = {}
        for parent, _, names in os.walk(self.root):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):  # a partial file, renamed meanwhile
                    found[path.relative_to(self.root).as_posix()] = path.stat().st_size
        return found

    def _open(self, name: str) -> pa.NativeFile:
        return pa.OSFile(f"{self.root}/{name}")

    def read(self, name: str) -> bytes:
        with self._reading(name), self._open(name) as file:
            return file.read()

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        with self._reading(name), self._open(name) as file:
            parquet = pq.ParquetFile(file, page_checksum_verification=True)
            return parquet.read(columns, use_threads=False)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise StoreError(f"{self}/{name} is missing.") from error
        except (OSError, pa.ArrowException) as error:
            raise StoreError(f"{self}/{name} cannot be read: {error}") from error

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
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
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, write_page_checksum=True, **{"compression": "zstd", **options})
        data = sink.getvalue()
        self.write(name, data)
        return data

    def delete(self, name: str) -> None:
        """A file, or a folder with all that it holds."""
        path = Path(self.root, name)
        with suppress(FileNotFoundError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def digest(*values: object) -> str:
    return sha256(repr(values).encode()).hexdigest()[:12]


def folder_name(name: str, *identity: object) -> str:
    """A name that is safe in any path, recognisable, and unique to `identity`."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}-{digest(name, *identity)}"
