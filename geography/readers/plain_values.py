"""Converts the values of frames and graphs to built-in types, which a snapshot can store."""

import datetime
import decimal
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from manymaps.errors import InputError
from manymaps.geography.columns import Opaque, as_text, flattened

READ_AS_TEXT = (decimal.Decimal, uuid.UUID, datetime.date, datetime.time, np.datetime64)


def plain_ids(ids: Any) -> pd.Index:
    """Write ids as the text that a reader would make of them, with None for a missing one."""
    values = pd.Series([plain_value(each) for each in ids], dtype=object)
    if any(isinstance(value, Opaque) for value in values):
        raise InputError(
            "some ids are not numbers, text or tuples of those.", "Give the units such ids."
        )
    return pd.Index(as_text(values), object)


def plain_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Copy a frame's columns and its index's named levels as plain values, in numbered rows."""
    columns = [(str(plain_value(name)), column) for name, column in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in list(frame.columns):
            columns.append((str(name), frame.index.get_level_values(level).to_series()))
    by_position = {i: plain_column(column) for i, (_, column) in enumerate(columns)}
    plain = pd.DataFrame(by_position, pd.RangeIndex(len(frame)))
    plain = flattened(plain.set_axis([name for name, _ in columns], axis=1))
    # What `flattened` spread over columns of their own is no longer needed whole.
    for i, (_, column) in enumerate(plain.items()):
        if column.dtype == object and any(isinstance(value, dict) for value in column):
            plain.isetitem(i, Opaque())
    return plain


def plain_column(column: pd.Series) -> pd.Series:
    """Copy a column as numbers or plain values, in numbered rows."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pd.Series(column.to_numpy(np.float64 if column.dtype.kind == "f" else None))
    return pd.Series([plain_value(value) for value in column], dtype=object)


def plain_value(value: Any) -> Any:
    """Convert a value to built-in types, which print alike in every process, or to `Opaque`."""
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, (float, np.floating)):
        return None if np.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return {str(plain_value(key)): plain_value(each) for key, each in value.items()}
    if isinstance(value, (tuple, list)):
        parts = tuple(plain_value(each) for each in value)
        return Opaque() if any(isinstance(part, (Opaque, dict)) for part in parts) else parts
    if pd.isna(value) is True:
        return None
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, (int, np.integer)):
        return int(value)
    if isinstance(value, (str, *READ_AS_TEXT)):
        return str(value)
    return Opaque()
