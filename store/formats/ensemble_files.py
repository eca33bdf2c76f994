"""Reads other tools' files of ensembles, in BEN, JSONL and pcompress, and writes JSONL."""

import json
import lzma
import warnings
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from manymaps.errors import InputError
from manymaps.jit import Array, kernel

BATCH_CELLS = 2_000_000
CHUNK_BYTES = 1 << 22
# pcompress is big-endian 16-bit words: a unit joins the current district, unless it is one of these.
LATER_DISTRICT, END_OF_PLAN = 0xFFFE, 0xFFFF


def read_plans(path: Path, units: int) -> Iterator[Array]:
    """Read a file's plans in batches of [plan, unit], in its own order and district numbers."""
    readers = {".ben": _ben, ".xben": _ben, ".jsonl": _jsonl, ".chain": _pcompress}
    if (reader := readers.get(path.suffix.lower())) is None:
        raise InputError(f"{path.name} is not an ensemble: those end in {', '.join(readers)}.")
    if not path.is_file():
        raise InputError(f"there is no file {path}.")
    try:
        yield from reader(path, units)
    except InputError:
        raise
    except Exception as error:  # binary-ensemble raises plain ones
        raise InputError(f"{path.name} cannot be read: {error}") from error


def _wrong_length(path: Path, found: object, units: int) -> InputError:
    return InputError(
        f"{path.name} has a plan of {found} units, and the state has {units}.",
        "Import it with the graph that it was drawn on.",
    )


def _ben(path: Path, units: int) -> Iterator[Array]:
    try:
        from binary_ensemble import BenDecoder
    except ImportError as error:
        raise InputError(
            "reading BEN files needs another package.", "pip install binary-ensemble"
        ) from error

    with warnings.catch_warnings(action="ignore"):  # that XBEN is slow to open
        decoder = iter(BenDecoder(path, mode="xben" if path.suffix.lower() == ".xben" else "ben"))
    # One generator, because each new iteration of a decoder starts it again.
    plans = (_as_array(plan) for plan in decoder)
    while batch := list(islice(plans, max(1, BATCH_CELLS // units))):
        if wrong := {len(plan) for plan in batch} - {units}:
            raise _wrong_length(path, wrong.pop(), units)
        yield np.array(batch, np.int32)


def _as_array(plan: list[int]) -> Array:
    try:
        return np.frombuffer(bytearray(plan), np.uint8)  # much the fastest way out of a list
    except ValueError:  # a district's number is over 255
        return np.frombuffer(array("H", plan), np.uint16)


def _jsonl(path: Path, units: int) -> Iterator[Array]:
    schema = pa.schema({"assignment": pa.list_(pa.int32())})
    with pyarrow.json.open_json(
        path,
        pyarrow.json.ReadOptions(block_size=max(CHUNK_BYTES, 16 * units)),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    ) as batches:
        for batch in batches:
            plans = batch["assignment"]
            if plans.null_count or plans.flatten().null_count:
                raise InputError(f'each line of {path.name} must hold a whole "assignment" list.')
            if wrong := set(pc.list_value_length(plans).unique().to_pylist()) - {units}:
                raise _wrong_length(path, wrong.pop(), units)
            yield plans.flatten().to_numpy().reshape(-1, units)


def _pcompress(path: Path, units: int) -> Iterator[Array]:
    plan, rest, district = np.full(units, -1, np.int32), b"", -1
    batch = np.empty((max(1, BATCH_CELLS // units), units), np.int32)
    with lzma.open(path) as file:
        while chunk := file.read(CHUNK_BYTES):
            rest, count = rest + chunk, len(batch)
            while count == len(batch):
                used, count, district = _decode(
                    np.frombuffer(rest, np.uint8), district, plan, batch
                )
                if used < 0:
                    raise _wrong_length(path, f"more than {units}", units)
                if count and (batch[0] < 0).any():
                    raise _wrong_length(path, np.count_nonzero(batch[0] >= 0), units)
                rest = rest[used:]
                yield batch[:count].copy()
    if rest or district >= 0:
        raise InputError(f"{path.name} ends in the middle of a plan.")


@kernel
def _decode(data: Array, district: int, plan: Array, batch: Array) -> tuple[int, int, int]:
    """Decode pcompress words into `batch`.

    Returns the bytes used (-1 for a unit out of range), the plans made, and the current district,
    which is -1 between plans.
    """
    at, count = 0, 0
    while at + 2 <= len(data) and count < len(batch):
        word = 256 * np.int64(data[at]) + data[at + 1]
        if word == END_OF_PLAN:
            for unit in range(len(plan)):
                batch[count, unit] = plan[unit]
            count, district = count + 1, -1
        elif word == LATER_DISTRICT:
            if at + 3 > len(data):
                break
            district, at = max(district, 0) + data[at + 2], at + 1
        elif word < len(plan):
            plan[word] = district = max(district, 0)
        else:
            return -1, count, district
        at += 2
    return at, count, district


def write_jsonl(batches: Iterable[Array], path: Path) -> None:
    """Write batches of [plan, unit] districts as JSON, with a line for each plan."""
    plans = (plan for batch in batches for plan in batch.tolist())
    with path.open("w") as file:
        for sample, plan in enumerate(plans, 1):
            file.write(
                json.dumps({"assignment": plan, "sample": sample}, separators=(",", ":")) + "\n"
            )
