"""OUT, as files that appear whole or not at all."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from manymaps.errors import InputError, StoreError


@dataclass(frozen=True)
class Folder:
    filesystem: fs.FileSystem
    root: str

    @staticmethod
    def at(out: str | os.PathLike[str]) -> "Folder":
        if "://" in str(out):
            raise InputError(f"OUT must be a folder, and {out} is not.")
        return Folder(fs.LocalFileSystem(), Path(out).expanduser().resolve().as_posix())

    def __str__(self) -> str:
        return self.root

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, f"{self.root}/{name}")

    def has(self, name: str) -> bool:
        return self.filesystem.get_file_info(f"{self.root}/{name}").type != fs.FileType.NotFound

    def names(self) -> list[str]:
        found = self.filesystem.get_file_info(fs.FileSelector(self.root, allow_not_found=True))
        return sorted(each.base_name for each in found)

    def read(self, name: str) -> bytes:
        with self._reading(name), self.filesystem.open_input_stream(f"{self.root}/{name}") as file:
            return file.read()

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        with self._reading(name), self.filesystem.open_input_file(f"{self.root}/{name}") as file:
            parquet = pq.ParquetFile(file, page_checksum_verification=True)
            return parquet.read(columns, use_threads=False)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise StoreError(f"{self}/{name} is missing.") from error
        except (OSError, pa.ArrowInvalid) as error:
            raise StoreError(f"{self}/{name} cannot be read: {error}") from error

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        path = Path(self.root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        # No .parquet at its end, or a reader's glob would find it half written.
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def write_table(self, name: str, table: pa.Table, **options: Any) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, write_page_checksum=True, **{"compression": "zstd", **options})
        data = sink.getvalue()
        self.write(name, data)
        return data

    def delete(self, name: str) -> None:
        path = f"{self.root}/{name}"
        with suppress(FileNotFoundError):
            if self.filesystem.get_file_info(path).type == fs.FileType.Directory:
                self.filesystem.delete_dir(path)
            else:
                self.filesystem.delete_file(path)


def digest(*values: object) -> str:
    return sha256(repr(values).encode()).hexdigest()[:12]


def folder_name(name: str, *identity: object) -> str:
    """A name that is safe in any path, recognisable, and unique to `identity`."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}-{digest(name, *identity)}"
