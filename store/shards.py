"""Reads and writes an ensemble's Parquet files: shards of plans and scores, and edge weights.

Importing this does not import numba, so queries start quickly.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from manymaps.store.backends.folder import Folder
from manymaps.store.records import EnsembleRecord

if TYPE_CHECKING:
    from manymaps.sampler.core.changes import Changes


def write_assignments(folder: Folder, name: str, changes: "Changes") -> pa.Buffer:
    """Write a segment's plans, with a row for each district as it is drawn. Return the bytes."""
    from manymaps.store.packing import packed_lengths

    table = pa.table(row_keys(changes) | {"lengths": packed_lengths(changes)})
    return folder.write_table(
        name,
        _with_exact_nullability(table),
        use_dictionary=["district"],
        column_encoding={"first_step": "DELTA_BINARY_PACKED", "lengths": "DELTA_LENGTH_BYTE_ARRAY"},
        write_statistics=["first_step"],
        store_schema=False,
    )


def write_format_1_assignments(folder: Folder, name: str, changes: "Changes") -> pa.Buffer:
    """Write a segment's plans as format 1 did, with lengths as lists, to put back a lost shard."""
    lengths = np.diff(changes.runs, prepend=changes.runs[:1])
    lengths[changes.offset[:-1]] = changes.runs[changes.offset[:-1]]
    kind = pa.list_(pa.field("element", pa.int32(), nullable=False))
    lists = pa.ListArray.from_arrays(changes.offset, lengths, kind)
    encodings = {"first_step": "DELTA_BINARY_PACKED", "lengths.list.element": "BYTE_STREAM_SPLIT"}
    return folder.write_table(
        name,
        pa.table(row_keys(changes) | {"lengths": lists}),
        use_dictionary=["district"],
        column_encoding=encodings,
        write_statistics=["first_step"],
    )


def row_keys(changes: "Changes") -> dict[str, NDArray[Any]]:
    """Return the first two columns of a table that has a row for each change."""
    return {"first_step": changes.first_step, "district": changes.district.astype(np.int32) + 1}


def run_bounds(lengths: pa.Array) -> tuple[NDArray[Any], NDArray[Any]]:
    """Turn stored lengths into the offsets of each row's runs, and the runs' starts and stops."""
    if pa.types.is_list(lengths.type):  # format 1
        offset = lengths.offsets.to_numpy()
        offset = offset - offset[0]
        runs = lengths.flatten().to_numpy(zero_copy_only=False, writable=True)
    else:
        offset, runs = _unpacked(lengths)
    # Taking each row's total from the next row's first length makes one running sum serve all.
    runs[offset[1:-1]] -= np.add.reduceat(runs, offset[:-1], dtype=np.int32)[:-1]
    return offset, np.cumsum(runs, out=runs)


def _unpacked(lengths: pa.BinaryArray) -> tuple[NDArray[Any], NDArray[Any]]:
    """Read what `packed_lengths` made, as the offset of each row's lengths, and the lengths."""
    _, stops, packed = lengths.buffers()
    offset = np.frombuffer(stops, np.int32)[lengths.offset :][: len(lengths) + 1]
    data = np.frombuffer(packed, np.uint8)[offset[0] : offset[-1]]
    is_last = data < 128
    is_last[-1:] = True  # so that even a damaged row has an end
    values = data[is_last].astype(np.int32)
    higher = np.flatnonzero(~is_last)  # the few digits that are not a length's last
    owner = higher - np.arange(len(higher))
    shift, longer = np.full(len(higher), 7, np.int32), np.flatnonzero(~is_last.take(higher + 1))
    shift[longer] *= np.searchsorted(owner, owner[longer], "right") - longer
    np.add.at(values, owner, (data.take(higher) - 128) << shift)
    offset = offset - offset[0]
    return offset - np.searchsorted(higher, offset).astype(np.int32), values


def read_changes(folder: Folder, name: str) -> "Changes":
    """Read the plans that `write_assignments` wrote."""
    from manymaps.sampler.core.changes import Changes

    table = folder.read_table(name)
    offset, runs = run_bounds(table["lengths"].combine_chunks())
    district = (table["district"].to_numpy() - 1).astype(np.uint16)
    return Changes(table["first_step"].to_numpy(), district, offset, runs)


WEIGHTS, BASE, BEST_PLAN = "weights.parquet", "base.parquet", "best.parquet"


def write_weights(folder: Folder, weights: NDArray[Any]) -> None:
    """Write the λ of each edge that an ensemble's chains use."""
    folder.write_table(WEIGHTS, pa.table({"weight": weights}))


def read_weights(folder: Folder) -> NDArray[Any]:
    """Read the λ of each edge that an ensemble's chains use."""
    return folder.read_table(WEIGHTS)["weight"].to_numpy()


def write_base(folder: Folder, node: NDArray[Any]) -> None:
    """Write each unit's House district, for an ensemble on a House map."""
    folder.write_table(BASE, pa.table({"house_position": node.astype(np.int32)}))


def read_base(out: Folder, record: EnsembleRecord) -> NDArray[Any] | None:
    """Read each unit's House district, as a position in the shards; None without a House map."""
    if record.settings.base is None:
        return None
    return (out / record.folder).read_table(BASE)[0].to_numpy()


def write_arrays(folder: Folder, name: str, arrays: dict[str, NDArray[Any]]) -> pa.Buffer:
    """Store one-dimensional arrays of any lengths, as one row of lists."""
    lists = {key: pa.ListArray.from_arrays([0, len(each)], each) for key, each in arrays.items()}
    return folder.write_table(name, pa.table(lists))


def read_arrays(folder: Folder, name: str) -> dict[str, NDArray[Any]]:
    """Read the arrays that `write_arrays` stored."""
    table = folder.read_table(name)
    return {key: np.array(table[key][0].values) for key in table.column_names}


def write_scores(folder: Folder, name: str, table: pa.Table) -> None:
    """Write one table of a shard's sums and scores.

    Integers pack well with no compressor, and only a fraction's first bytes are worth one. Sums
    along the state's border have few values, as a district has one or two stretches of it.
    """
    repeating = [name for name in table.column_names if name.endswith("outer_border")]
    fractions = {field.name for field in table.schema if pa.types.is_floating(field.type)}
    encodings = {
        name: "BYTE_STREAM_SPLIT" if name in fractions else "DELTA_BINARY_PACKED"
        for name in table.column_names
        if name not in repeating
    }
    folder.write_table(
        name,
        _with_exact_nullability(table),
        compression={name: "zstd" if name in fractions else "none" for name in table.column_names},
        use_dictionary=repeating,
        column_encoding=encodings,
        write_statistics=["first_step"],
        store_schema=False,
    )


def _with_exact_nullability(table: pa.Table) -> pa.Table:
    """Mark the columns that have no NULL, as Parquet writes and reads those faster."""
    pairs = zip(table.schema, table.columns, strict=True)
    schema = pa.schema(field.with_nullable(column.null_count > 0) for field, column in pairs)
    return pa.table(table.columns, schema=schema)


def column_types(table: pa.Table) -> dict[str, str]:
    """Return the Arrow type of each column, as a ledger records it."""
    return {
        field.name: "string" if pa.types.is_dictionary(field.type) else str(field.type)
        for field in table.schema
    }
