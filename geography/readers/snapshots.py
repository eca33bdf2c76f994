"""The snapshot: a temporary file that holds units, a table or a plan that was given in memory.

A snapshot is a zip of three Parquet tables and a JSON header. Unlike a CSV it says which column
holds the ids and which values are missing, so its reader has nothing to guess. It holds no time
stamp, so the same data gives the same bytes.
"""

import io
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from manymaps.errors import InputError
from manymaps.geography.columns import Opaque, UnitTable, as_text
from manymaps.jit import Array

SUFFIX = ".snapshot"
EXACT_INTEGERS = 2**53  # the largest that a float holds exactly


@dataclass(frozen=True)
class Snapshot:
    """The contents of a snapshot file."""

    frame: (
        pd.DataFrame
    )  # the user's columns; its index is the ids, or a RangeIndex if there are none
    by_unit: dict[str, Array] = field(default_factory=dict)  # measures, and polygons as WKB
    by_edge: dict[str, Array] = field(
        default_factory=dict
    )  # a graph's ends `a` and `b`, and measures
    crs: str | None = None  # of the polygons

    @property
    def has_ids(self) -> bool:
        """Whether the rows have ids of their own, and not just numbers."""
        return not isinstance(self.frame.index, pd.RangeIndex)

    def table(self, source: str) -> UnitTable:
        """Return the user's columns as a table that messages call `source`."""
        return UnitTable(self.frame, source, from_memory=True)

    def to_bytes(self) -> bytes:
        """Return the contents of the file. The frame holds numbers, text, None and `Opaque`."""
        # Columns are stored by position, as their names may repeat.
        arrays = [_to_arrow(column) for _, column in self.frame.items()]
        columns = {str(i): array for i, array in enumerate(arrays) if array is not None}
        columns["id"] = _to_arrow(self.frame.index.to_series())
        header = {"names": list(self.frame.columns), "has_ids": self.has_ids, "crs": self.crs}
        members = {
            "header.json": json.dumps(header).encode(),
            "columns.parquet": _parquet(pa.table(columns)),
            "units.parquet": _parquet(pa.table(self.by_unit)),
            "edges.parquet": _parquet(pa.table(self.by_edge)),
        }
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, contents in members.items():
                archive.writestr(zipfile.ZipInfo(name), contents)
        return buffer.getvalue()


def is_snapshot(path: Path) -> bool:
    """Tell whether a file is a snapshot, by its name."""
    return path.suffix == SUFFIX


def read_snapshot(path: Path) -> Snapshot:
    """Read a file that holds what `Snapshot.to_bytes` returned."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header.json"))
            columns, units, edges = (
                pq.read_table(pa.BufferReader(archive.read(f"{name}.parquet")))
                for name in ("columns", "units", "edges")
            )
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path.name} cannot be read as a copy of data in memory: {error}",
            "Give the data itself in the study.",
        ) from error
    stored = columns.to_pandas(integer_object_nulls=True)
    frame = pd.DataFrame(
        {i: stored.get(str(i), Opaque()) for i in range(len(header["names"]))}, stored.index
    ).set_axis(header["names"], axis=1)
    if header["has_ids"]:
        frame.index = pd.Index(stored["id"].to_numpy(object), object)
    return Snapshot(frame, _arrays(units), _arrays(edges), header["crs"])


def _to_arrow(column: pd.Series) -> pa.Array | None:
    """Convert a column to numbers if that is exact, or else to text. An opaque one gives None."""
    if column.dtype != object:
        return pa.array(column.to_numpy(), from_pandas=True)
    values = column.dropna()
    types = set(map(type, values))
    if Opaque in types:
        return None
    is_numeric = types <= {int, float} and all(
        abs(value) <= EXACT_INTEGERS for value in values if type(value) is int
    )
    if is_numeric or types == {bool}:
        return pa.array(column.tolist(), from_pandas=True)
    return pa.array(as_text(column).tolist(), pa.large_string(), from_pandas=True)


def _parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def _arrays(table: pa.Table) -> dict[str, Array]:
    return {name: table[name].to_numpy() for name in table.column_names}
